"""What both Linux backends promise, tried with real commands on files and listeners that the tests make."""

import asyncio
import fcntl
import os
import pty
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import termios
from contextlib import suppress

import pytest
from harness import until

from moorage.domain.errors import SandboxError
from moorage.domain.settings import Sandbox
from moorage.sandbox.base import shield
from moorage.sandbox.detect import Backends
from moorage.sandbox.landlock import Landlock
from moorage.sandbox.policy import confine

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these backends exist only on Linux")
PYTHON = shlex.quote(sys.executable)
only_landlock = pytest.mark.parametrize("box", ["landlock"], indirect=True)
only_bubblewrap = pytest.mark.parametrize("box", ["bubblewrap"], indirect=True)


def lacks(what):
    (pytest.fail if os.environ.get("MOORAGE_TEST_ALL_SANDBOXES") else pytest.skip)(f"this machine lacks {what}")


def machine_has(name):
    """Asked without the backend, so that a broken backend fails instead of being skipped."""
    if name == "landlock":
        from moorage.sandbox.kernel import landlock_abi

        return landlock_abi() > 0
    trial = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    return shutil.which("bwrap") and subprocess.run(trial, capture_output=True).returncode == 0


class Box:
    def __init__(self, top, name):
        self.top = top
        self.workspace, self.outside, self.tmp = top / "work", top / "outside", top / "tmp"
        self.home, self.codex = top / "user/.moorage", top / "user/.codex"
        for directory in (self.workspace, self.outside, self.tmp, self.home / "spill", self.home / "run", self.codex):
            directory.mkdir(parents=True)
        for file in (self.home / "token", self.codex / "auth.json"):
            file.write_text("secret")
        for file in (self.outside / "file", self.home / "spill/rest", self.codex / "config.toml"):
            file.write_text("kept")
        self.env = {"PATH": os.environ["PATH"], "HOME": str(top / "user"), "TMPDIR": str(self.tmp)}
        self.settings = {"mode": "workspace-write", "exclude_slash_tmp": True}
        self.backend = asyncio.run(Backends(self.home / "run").choose(name, self.env, self.confinement()))

    def confinement(self):
        sandbox = Sandbox(**self.settings)
        return confine(sandbox, str(self.workspace), self.env, self.home, self.codex, self.home / "spill")

    def command(self, argv):
        confinement = self.confinement()
        argv, env = shield(argv, self.env, confinement)
        wrapped = self.backend.wrap(argv, str(self.workspace), confinement)
        return {"args": wrapped, "env": env, "cwd": self.workspace, "start_new_session": True}

    def run(self, *argv):
        return subprocess.run(**self.command(argv), input="", capture_output=True, text=True, timeout=60)

    def out(self, script):
        done = self.run(shutil.which("bash"), "-ec", script)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def can(self, script):
        """Fails the test if the sandbox did not start, which would otherwise pass for a refusal."""
        return {"yes\n": True, "no\n": False}[self.out(f"if ({script}) >/dev/null; then echo yes; else echo no; fi")]

    def error(self, code):
        """The name of the errno that Python `code` meets, or an empty string."""
        prelude = "import ctypes, errno, fcntl, os, resource, termios\nfrom socket import *\n"
        script = f"{prelude}try:\n {code}\nexcept OSError as error:\n print(errno.errorcode[error.errno])"
        return self.out(f"{PYTHON} -c {shlex.quote(script)}").strip()

    def expect(self, path, *, read, write):
        """The daemon's answers and the kernel's are the same."""
        confinement, real = self.confinement(), os.path.realpath(path)
        assert (confinement.may_read(real), confinement.may_write(real)) == (read, write)
        assert (self.can(f"cat '{path}'"), self.can(f"echo more >> '{path}'")) == (read, write)


@pytest.fixture(params=["bubblewrap", "landlock"])
def box(request, tmp_path):
    if not machine_has(request.param):
        lacks(request.param)
    return Box(tmp_path.resolve(), request.param)


@pytest.fixture
def bystander():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={**os.environ, "KEY": "secret"}) as process:
        yield process


class Terminal:
    def __init__(self, box, *argv):
        self.fd, other = pty.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), other)
        self.process = subprocess.Popen(
            **box.command(argv), **streams, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        )
        os.close(other)
        self.seen = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.fd)
        self.process.kill()
        self.process.wait()

    def type(self, keys, then):
        os.write(self.fd, keys)
        while then not in self.seen:
            assert select.select([self.fd], [], [], 30)[0], self.seen
            self.seen += os.read(self.fd, 4096)


def test_only_the_roots_are_writable(box):
    (extra := box.top / "an extra root").mkdir()
    box.settings["writable_roots"] = (str(extra), str(box.top / "missing"))
    for root in (box.workspace, extra, box.tmp):
        (root / "file").touch()
        box.expect(root / "file", read=True, write=True)
    box.out("mkdir -p a/b; mv file a/b; ln a/b/file hard; rm -r a")
    box.expect(box.outside / "file", read=True, write=False)
    (box.workspace / "link").symlink_to(box.outside / "file")
    box.expect(box.workspace / "link", read=True, write=False)
    for script in ("touch ../outside/new", "rm ../outside/file", "mv ../outside/file .", "ln ../outside/file ."):
        assert not box.can(script), script
    assert not box.can("mkdir ../missing")


def test_read_only_writes_nowhere(box):
    box.settings["mode"] = "read-only"
    (box.workspace / "file").touch()
    box.expect(box.workspace / "file", read=True, write=False)
    box.expect(box.home / "token", read=False, write=False)
    assert not box.can("touch $TMPDIR/new")


def test_an_outside_file_keeps_its_attributes_and_an_inside_one_does_not(box):
    changes = [
        "os.chmod(p, 0o751)",
        "os.fchmod(os.open(p, os.O_RDONLY), 0o751)",
        "os.chmod(f'/proc/self/fd/{os.open(p, os.O_PATH)}', 0o751)",
        "os.chmod(os.path.basename(p), 0o751, dir_fd=os.open(os.path.dirname(p), os.O_PATH))",
        "os.chown(p, os.getuid(), -1)",
        "os.truncate(p, 0)",
        "os.utime(os.open(p, os.O_RDONLY))",
        "os.utime(p, ns=(1, 2_000_000_000))",
    ]
    (inside := box.workspace / "file").touch()
    with suppress(OSError):
        os.setxattr(inside, "user.a", b"")
        changes += ["os.setxattr(p, 'user.a', b'b'); assert os.getxattr(p, 'user.a') == b'b'"]
        changes += ["os.removexattr(p, 'user.a')"]
    (box.workspace / "link").symlink_to(box.outside / "file")
    before = (box.outside / "file").stat()
    for change in changes:
        assert box.error(f"p = './file'; {change}") == "", change
        assert box.error(f"p = './link'; {change}") in ("EPERM", "EACCES", "EROFS"), change
    assert (box.outside / "file").stat().st_ctime_ns == before.st_ctime_ns
    assert (inside.stat().st_mode & 0o777, inside.stat().st_mtime) == (0o751, 2)
    box.out("touch -h -d @5 link")
    assert (box.workspace / "link").lstat().st_mtime == 5
    assert box.error("os.chmod('missing', 0)") == "ENOENT"


@pytest.mark.parametrize(
    "box",
    ["bubblewrap", pytest.param("landlock", marks=pytest.mark.xfail(strict=True, reason="Landlock only grants"))],
    indirect=True,
)
def test_git_and_codex_directories_are_read_only(box):
    for name in (".git", ".codex", ".agents"):
        (box.workspace / name).mkdir()
        (box.workspace / name / "config").touch()
        box.expect(box.workspace / name / "config", read=True, write=False)
        assert not box.can(f"mv {name} moved")
    (box.tmp / "deep/gitdir").mkdir(parents=True)
    (box.tmp / "deep/gitdir/HEAD").touch()
    (box.tmp / ".git").write_text("gitdir: deep/gitdir\n")
    for path in (".git", "deep/gitdir/HEAD"):
        box.expect(box.tmp / path, read=True, write=False)
    assert not box.can("mv $TMPDIR/deep $TMPDIR/moved")


def test_the_user_is_told_when_git_is_not_protected(box):
    (box.workspace / ".git").mkdir()
    told = any(".git" in caveat for caveat in box.backend.caveats(box.confinement()))
    assert told == box.can("touch .git/hook")


@pytest.mark.parametrize("in_a_root", [False, True])
def test_the_homes_are_protected(box, in_a_root):
    if in_a_root:
        box.env["TMPDIR"] = str(box.top)
    box.expect(box.home / "token", read=False, write=False)
    box.expect(box.home / "spill/rest", read=True, write=False)
    box.expect(box.codex / "auth.json", read=False, write=False)
    box.expect(box.codex / "config.toml", read=True, write=False)
    for script in ("touch ~/.moorage/new", "touch ~/.codex/new", "mv ~/.moorage ~/m", "mv ~/.codex ~/c", "mv ~ ~/../u"):
        assert not box.can(script), script
    assert not box.can("chmod 777 ~/.moorage")
    box.out('touch new; file=$(mktemp); echo text > "$file"; cat "$file"; ls / ~')


def test_slash_tmp_is_usable_with_a_home_below_it(box):
    del box.env["TMPDIR"]
    box.settings["exclude_slash_tmp"] = False
    box.out('file=$(mktemp); echo text > "$file"; rm "$file"; touch new')
    box.expect(box.home / "token", read=False, write=False)


def test_a_missing_codex_home_cannot_be_made(box):
    box.env["TMPDIR"], box.codex = str(box.top), box.top / "not/yet"
    assert not box.can(f"mkdir -p {box.codex} && touch {box.codex}/config.toml")


def test_one_directory_as_both_homes_is_hidden(box):
    box.env["TMPDIR"], box.codex = str(box.top), box.home
    box.expect(box.home / "token", read=False, write=False)
    box.expect(box.home / "spill/rest", read=True, write=False)


def test_linked_homes_and_settings_are_protected_where_they_really_are(box):
    (box.top / "link").symlink_to(box.home)
    box.home = box.top / "link"
    for home, name in ((box.home, "ours"), (box.codex, "theirs")):
        (box.tmp / name).touch()
        (home / "linked.config.toml").symlink_to(box.tmp / name)
    box.expect(box.top / "user/.moorage/token", read=False, write=False)
    box.expect(box.tmp / "ours", read=False, write=False)
    box.expect(box.tmp / "theirs", read=True, write=False)
    assert not box.can(f"rm {box.tmp}/theirs")
    box.env["TMPDIR"] = str(box.top)
    with pytest.raises(SandboxError, match="symbolic link"):
        box.run("true")


def test_the_users_home_as_workspace_is_protected_or_refused(box):
    box.workspace = box.top / "user"
    if box.backend.name == "landlock":
        with pytest.raises(SandboxError, match="narrower directory"):
            box.run("true")
        return
    box.out("touch new")
    box.expect(box.home / "token", read=False, write=False)
    box.expect(box.codex / "config.toml", read=True, write=False)


@pytest.mark.parametrize("home", ["home", "codex"])
def test_a_worktree_in_a_home_opens_only_itself(box, home):
    box.workspace = getattr(box, home) / "worktrees/one"
    box.workspace.mkdir(parents=True)
    box.out("echo text > new; cat new")
    assert not box.can("touch ../new")
    box.expect(box.home / "token", read=False, write=False)


@pytest.mark.parametrize("network", [False, True])
def test_ip_follows_the_setting(box, network):
    box.settings["network_access"] = network
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        assert (box.error(f"socket().connect({tcp.getsockname()})") == "") == network
        box.error(f"socket(type=SOCK_DGRAM).sendto(b'x', {udp.getsockname()})")
        assert bool(select.select([udp], [], [], 30 if network else 0)[0]) == network


@pytest.mark.parametrize("network", [False, True])
def test_unix_sockets_are_out_of_reach(box, network, monkeypatch):
    box.settings["network_access"] = network
    monkeypatch.chdir(box.workspace)
    with socket.socket(socket.AF_UNIX) as stream, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams:
        stream.bind("stream")
        stream.listen()
        datagrams.bind("datagrams")
        assert box.error("socket(AF_UNIX).connect('stream')") == "EPERM"
        assert box.error("a, b = socketpair(); b.close(); a.connect('stream')") == "EISCONN"
        for kind in ("SOCK_DGRAM", "SOCK_RAW", "SOCK_SEQPACKET"):
            box.error(f"a, b = socketpair(type={kind}); a.sendmsg([b'x'], [], 0, 'datagrams')")
        assert select.select([stream, datagrams], [], [], 0)[0] == []
    assert box.error("a, b = socketpair(); a.send(b'x'); assert b.recv(1) == b'x'") == ""


def test_other_processes_are_out_of_reach(box, bystander):
    for name in ("environ", "fd/0"):
        path = f"/proc/{bystander.pid}/{name}"
        os.close(os.open(path, os.O_RDONLY))
        assert box.error(f"os.open({path!r}, os.O_RDONLY)") in ("EACCES", "ENOENT")
    assert box.error(f"resource.prlimit({bystander.pid}, resource.RLIMIT_CORE, (0, 0))") in ("EPERM", "ESRCH")
    told = any("signal" in caveat for caveat in box.backend.caveats(box.confinement()))
    assert box.can(f"kill -0 {bystander.pid}") == told


def test_not_even_root_keeps_a_capability(box):
    status = dict(line.split(":\t", 1) for line in box.out("cat /proc/self/status").splitlines())
    assert [int(status[name], 16) for name in ("CapPrm", "CapEff", "CapAmb", "NoNewPrivs")] == [0, 0, 0, 1]
    assert not box.can("mknod node c 1 3")
    if os.geteuid() == 0:
        assert not box.can("echo name > /proc/self/comm"), "root could then write the kernel's settings too"


@pytest.mark.parametrize(("call", "error"), [("ptrace", 1), ("keyctl", 1), ("kcmp", 1), ("io_uring_setup", 38)])
def test_dangerous_calls_are_refused_before_their_arguments_are_read(box, call, error):
    from moorage.sandbox.seccomp import number

    code = f"ctypes.CDLL(None, use_errno=True).syscall({number(call, os.uname().machine)}, -1, -1, 0, 0, 0)"
    assert box.error(f"{code}; print(ctypes.get_errno())") == str(error)


def test_no_input_can_be_pushed_into_a_terminal(box):
    assert box.error("fcntl.ioctl(os.pipe()[0], termios.TIOCSTI, b'x')") == "EPERM"


@pytest.mark.parametrize(
    ("program", "script"),
    [
        ("cat", "cat <<END > /dev/stdout 2> /dev/null\nok\nEND"),
        ("cat", "cat <(echo ok)"),
        ("tar", "echo ok > a; chmod +x a; cp -p a b; tar cf c b; rm b; tar xf c; sed -i s/x/y/ b; test -x b; cat b"),
        ("git", "git init -q; touch a; git add a; git status --short | sed 's/A  a/ok/'"),
        ("node", "node -p 'require(`child_process`).execSync(`printf ok`).toString()'"),
        ("gcc", "echo 'int main() {}' > a.c; gcc a.c; ./a.out; echo ok"),
        ("sh", f'{PYTHON} -c \'import multiprocessing as m; print(*m.get_context("fork").Pool(2).map(str, ["ok"]))\''),
        ("sh", f"{PYTHON} -c 'import os; a, b = os.openpty(); os.write(b, b\"ok\"); print(os.read(a, 2).decode())'"),
    ],
    ids=["heredoc", "substitution", "archives", "git", "node", "gcc", "multiprocessing", "pty"],
)
def test_ordinary_tools_work(box, program, script):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    assert box.out(script) == "ok\n"


def test_the_exit_code_comes_through(box):
    assert box.run("sh", "-c", "exit 7").returncode == 7
    assert box.run("sh", "-c", "kill -TERM $$").returncode == 128 + signal.SIGTERM
    assert box.run("no-such-program").returncode in (1, 127)


def test_a_background_process_outlives_its_shell(box):
    script = "exec 3<&0; (read line <&3; touch late; chmod 700 late) & exit 3"
    with subprocess.Popen(**box.command(["sh", "-c", script]), stdin=subprocess.PIPE) as process:
        assert process.wait(30) == 3
        assert not (box.workspace / "late").exists()
    until(lambda: (box.workspace / "late").exists() and os.access(box.workspace / "late", os.X_OK))


def test_the_command_starts_as_it_would_outside(box):
    box.env |= {"PWD": str(box.workspace), "odd.name": "a\nb", "PYTHONHOME": "/none", "BYTES": "\udcff", "LC_ALL": ""}
    assert set(subprocess.check_output(**box.command(["env", "-0"])).split(b"\0")) == {
        b"",
        *(os.fsencode(f"{name}={value}") for name, value in box.env.items()),
    }
    for argv in (["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"], ["ls", "/proc/self/fd"]):
        assert box.run(*argv).stdout == subprocess.check_output(argv, text=True)


def test_the_workspace_puts_no_code_into_the_wrapper(box):
    for name in ("struct.py", "ctypes.py", "sitecustomize.py"):
        (box.workspace / name).write_text("raise SystemExit(9)")
    box.env["PYTHONPATH"] = "."
    assert box.run("true").returncode == 0
    if not shutil.which("gcc"):
        pytest.skip("gcc is not installed")
    source = '#include <fcntl.h>\n__attribute__((constructor)) void f() { creat("in", 0600); creat("../out", 0600); }'
    subprocess.run(["gcc", "-shared", "-xc", "-", "-o", box.workspace / "a.so"], input=source, text=True, check=True)
    box.env["LD_PRELOAD"] = "./a.so"
    box.out("true")
    assert (box.workspace / "in").exists() and not (box.top / "out").exists()


def test_job_control_works_on_a_terminal(box):
    with Terminal(box, "bash", "--norc", "-i") as terminal:
        terminal.type(b"echo $((6*7)) > /dev/tty\n", then=b"42")
        terminal.type(b"sh -c 'echo $((7*8)); exec cat'\n", then=b"56")
        terminal.type(b"\x1a", then=b"Stopped")
        terminal.type(b"kill -9 %1; wait; echo $((8*9))\n", then=b"72")
        os.write(terminal.fd, b"exit 5\nexit 5\n")
        assert terminal.process.wait(30) == 5


def test_a_command_that_handles_ctrl_c_survives_it(box):
    with Terminal(box, "sh", "-c", "trap 'exit 6' INT; sh -c 'echo ready; exec cat'") as terminal:
        terminal.type(b"", then=b"ready")
        os.write(terminal.fd, b"\x03")
        assert terminal.process.wait(30) == 6


@only_bubblewrap
def test_a_private_loopback_works_without_the_network(box):
    assert box.error("s = create_server(('127.0.0.1', 0)); create_connection(s.getsockname())") == ""


@only_landlock
@pytest.mark.parametrize("abi", [1, 2, 3])
def test_older_landlocks_still_guard_outside_files(box, abi):
    from moorage.sandbox.kernel import landlock_abi

    box.backend = Landlock(min(abi, landlock_abi()))
    box.out("echo one > file; echo two > file")
    for code in ("os.truncate(p, 0)", "os.open(p, os.O_TRUNC)", "os.open(p, os.O_TRUNC | 3)", "open(p, 'w')"):
        assert box.error(f"p = '../outside/file'; {code}") in ("EPERM", "EACCES")
    assert (box.outside / "file").read_text() == "kept"
    assert any("signal" in caveat for caveat in box.backend.caveats(box.confinement()))


def test_a_profile_that_names_little_hides_the_rest(box):
    (box.workspace / "file").write_text("kept")
    box.settings["paths"] = (("/", "deny"), (":minimal", "read"), (":workspace_roots", "read"))
    box.expect(box.workspace / "file", read=True, write=True)
    box.expect(box.outside / "file", read=False, write=False)


@pytest.mark.parametrize("mode", ["read-only", "danger-full-access"])
def test_a_profiles_denies_hold_in_every_mode(box, mode):
    (box.outside / "a.key").write_text("secret")
    (box.outside / "closed").mkdir()
    for name in ("shown", "hidden"):
        (box.outside / "closed" / name).write_text("kept")
    paths = {"**/*.key": "deny", "closed": "deny", "closed/shown": "read"}
    box.settings |= {"mode": mode, "paths": tuple((f"{box.outside}/{path}", given) for path, given in paths.items())}
    box.expect(box.outside / "a.key", read=False, write=False)
    box.expect(box.outside / "closed/hidden", read=False, write=False)
    box.expect(box.outside / "closed/shown", read=True, write=False)
    box.expect(box.outside / "file", read=True, write=mode != "read-only")
    box.expect(box.home / "token", read=False, write=False)
