"""What routine work needs of the sandbox: a temporary directory, package caches, and a start that does not fail."""

import shlex
import shutil
import socket
import sys
import threading
from contextlib import suppress

import pytest
from harness import outputs, until

from moorage.testing import call, say

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")
PYTHON = shlex.quote(sys.executable)
WRITE = {"type": "workspaceWrite"}
FORKSERVER = "import multiprocessing as m; print(*m.get_context('forkserver').Pool(1).map(str, ['served']))"


def seen(world, app, thread, *lines, **params):
    app.turn(thread, *(call("exec_command", {"cmd": line}) for line in lines), say("Done."), **params)
    return outputs(world.model.requests[-1])[-len(lines) :]


def test_read_only_has_a_temporary_directory_for_each_thread(world):
    app = world.app()
    one, other = (app.thread(sandbox="read-only", approvalPolicy="never") for _ in range(2))
    lines = ("echo kept > $TMPDIR/note; touch made", "cat $TMPDIR/note", "realpath $TMPDIR", "echo $UV_CACHE_DIR")
    _, note, place, cache = seen(world, app, one, *lines)
    folder = place.split()[-1]
    assert "kept" in note and folder in cache and not (world.workspace / "made").exists()
    assert "kept" not in seen(world, app, other, f"cat {folder}/note $TMPDIR/note")[0]
    alone = {"command": ["sh", "-c", "echo own > $TMPDIR/a; cat $TMPDIR/*"], "sandboxPolicy": {"type": "readOnly"}}
    assert app.call("command/exec", **alone)["stdout"] == "own\n"
    app.unload(other)
    app.call("thread/delete", threadId=one)
    until(lambda: not list((world.home / "tmp").iterdir()))


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
def test_unix_sockets_work_only_in_the_temporary_directory(world, monkeypatch, backend):
    from moorage.sandbox.kernel import landlock_abi

    if landlock_abi() < 9:
        pytest.skip("this kernel cannot confine unix sockets by path")
    world.configure(f'sandbox_backend = "{backend}"')
    monkeypatch.chdir(world.workspace)
    app, name = world.app(), f"\0{world.root}"[:100]
    thread = app.thread(approvalPolicy="never")
    code = f"""
import os, socket
def works(act, address):
    try:
        return act(socket.socket(socket.AF_UNIX), address) or True
    except PermissionError:
        return False
os.symlink(os.path.abspath("listening"), os.environ["TMPDIR"] + "/link")
print([works(socket.socket.connect, each) for each in ("listening", {name!r})], works(socket.socket.bind, "new"))
os.chdir(os.environ["TMPDIR"])
print(works(socket.socket.connect, "link"), works(socket.socket.bind, "own"))
"""
    with socket.socket(socket.AF_UNIX) as by_path, socket.socket(socket.AF_UNIX) as abstract:
        for listener, address in ((by_path, "listening"), (abstract, name)):
            listener.bind(address)
            listener.listen()
        if backend == "bubblewrap":  # whose own network namespace has no such name at all
            code = code.replace("PermissionError", "(PermissionError, ConnectionRefusedError)")
            assert "served" in seen(world, app, thread, f"{PYTHON} -c {shlex.quote(FORKSERVER)}")[0]
        assert "[False, False] False\nFalse True" in seen(world, app, thread, f"{PYTHON} -c {shlex.quote(code)}")[0]


def test_a_project_has_caches_that_only_its_confined_commands_use(world):
    (own := world.root / ".cache/pip").mkdir(parents=True)
    app = world.app()
    fill = f"mkdir -p $PIP_CACHE_DIR && echo wheel > $PIP_CACHE_DIR/kept; touch {own}/planted"
    read = 'echo "[$PIP_CACHE_DIR]"; cat "$PIP_CACHE_DIR/kept"'
    seen(world, app, app.thread(), fill)
    assert "wheel" in seen(world, app, app.thread(), read)[0] and not list(own.iterdir())
    assert "wheel" not in seen(world, app, app.thread(cwd=str(world.outside)), read)[0]
    assert "[]" in seen(world, app, app.thread(sandbox="danger-full-access"), read)[0]
    policy = {"type": "workspaceWrite", "writableRoots": [str(own)], "excludeSlashTmp": True}
    assert "[]" in seen(world, app, app.thread(), read, sandboxPolicy=policy)[0]


def test_a_protected_folder_that_comes_and_goes_fails_no_command(world):
    folder, is_over = world.workspace / ".codex", threading.Event()

    def flicker():
        while not is_over.wait(0.0005):
            with suppress(OSError):
                folder.rmdir() if folder.exists() else folder.mkdir()

    app = world.app()
    (flickering := threading.Thread(target=flicker)).start()
    try:
        seen(world, app, app.thread(), *(f"echo {n} >> ran" for n in range(20)))
        for n in range(20, 30):
            assert not app.call("command/exec", command=["sh", "-c", f"echo {n} >> ran"], sandboxPolicy=WRITE)["stderr"]
    finally:
        is_over.set()
        flickering.join()
    assert (world.workspace / "ran").read_text().split() == [str(n) for n in range(30)]


def test_an_empty_folder_stays_protected_from_a_command_that_only_says_it_vanished(world):
    (folder := world.workspace / ".codex").mkdir()
    app = world.app()
    line = f"touch .codex/made 2>/dev/null; echo 'bwrap: {folder}' >&2; exit 1"
    ended = app.call("command/exec", command=["sh", "-c", line], sandboxPolicy=WRITE)
    assert (ended["exitCode"], ended["stderr"]) == (1, f"bwrap: {folder}\n") and not list(folder.iterdir())
