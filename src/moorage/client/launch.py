"""Starting the daemon. The relay imports this, so it imports only what a bare interpreter has at hand."""

import _socket
import fcntl
import os
import sys

from moorage import home as files
from moorage.client import bare_json
from moorage.domain.errors import MORE_MEMORY, DaemonError

# All that the daemon keeps of its starter's environment: enough to run Python, and no secrets.
_KEPT = "HOME LANG LC_ALL LC_CTYPE LD_LIBRARY_PATH PATH PYTHONHOME PYTHONPATH PYTHONUSERBASE TMPDIR TZ"


def start_in_background(home: str, *, is_wrapper: bool = False) -> bool:
    """Starts a daemon, unless one or another starter has the lock, and says whether it did.

    It forks twice, as some clients kill all that they started. A wrapper's PYTHONPATH is left out, since that is meant
    for the server that it wraps, and may be for another Python.
    """
    if (fds := _claim(home)) is None:
        return False
    try:
        if (child := os.fork()) == 0:
            try:
                os.setsid()
                if os.fork() == 0:
                    if is_wrapper and files.foreign_python_path():
                        del os.environ["PYTHONPATH"]
                    _detach(home, fds)
                    _become_daemon(home, fds, "background")
            finally:
                os._exit(0)
        os.waitpid(child, 0)
    except ChildProcessError:
        pass  # the client ignores SIGCHLD
    finally:
        for fd in fds:
            os.close(fd)
    return True


def run_in_foreground(home: str, *more: str) -> None:
    """Replaces this process with the daemon, which sheds its environment. Returns only if a daemon has the lock."""
    if (fds := _claim(home)) is not None:
        _become_daemon(home, fds, "foreground", *more)


def is_running(home: str) -> bool:
    """Says whether a daemon, or one that is being started, has the home's lock."""
    try:
        lock = files.try_lock(os.path.join(home, files.LOCK))
    except FileNotFoundError:
        return False
    if lock is not None:
        os.close(lock)
    return lock is None


def read_record(home: str) -> dict[str, object]:
    """Returns what the running daemon has written of itself, or nothing."""
    try:
        with open(os.path.join(home, files.RECORD), errors="replace") as file:
            record = bare_json.loads(file.read())
    except OSError:
        return {}
    return record if isinstance(record, dict) else {}


def daemon_pid(home: str) -> int | None:
    """Returns the pid of the daemon, also while it starts or stops, if it has noted one and is still there."""
    try:
        with open(os.path.join(home, files.LOCK)) as lock:
            pid = int(str(read_record(home).get("pid") or lock.read().removeprefix("pid")))
        os.kill(pid, 0)
    except (OSError, ValueError):
        return None
    return pid


def cause_of_death(home: str) -> str:
    """If the kernel seems to have ended the home's daemon, gives sentences that say so, each followed by a space."""
    try:
        with open(os.path.join(home, files.RECORD), "rb") as file:  # a daemon that stops on purpose removes it
            record = bare_json.loads(file.read().decode())
        if files.oom_kills(record["oom_counter"]) > record["oom_kills"] and files.has_ended(record["pid"]):
            return f"The daemon probably ran out of memory: the kernel has ended a process for that. {MORE_MEMORY}. "
    except (OSError, ValueError, LookupError, TypeError):
        pass
    return ""


def _note_death(home: str) -> None:
    if cause := cause_of_death(home):
        try:
            with open(os.open(os.path.join(home, files.LOG), os.O_WRONLY | os.O_APPEND), "w") as log:
                log.write(f"{cause.rstrip()}\n")
        except OSError:
            return


def _claim(home: str) -> list[int] | None:
    """Takes the lock and makes the listening socket. Returns their descriptors, or None if the lock is taken."""
    files.prepare_home(home)
    lock = None
    try:
        if (lock := files.try_lock(os.path.join(home, files.LOCK))) is None:
            return None
        _note_death(home)
        for name in (files.SOCKET, files.RECORD):
            if os.path.lexists(os.path.join(home, name)):
                os.unlink(os.path.join(home, name))
        listener = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        files.attach_socket(listener, home, listen=True)
        os.chmod(os.path.join(home, files.SOCKET), 0o600)
        listener.listen(1024)
    except OSError as error:
        if lock is not None:
            os.close(lock)  # the SDK's host lives on, and would shut out every other starter
        from moorage.files.disk import why_full  # a relay does without

        fix = why_full(home) or " Set MOORAGE_HOME to a local disk, or add --no-daemon."
        raise DaemonError(f"Cannot make the daemon's socket in {home}: {error}.{fix}") from None
    return [_above_stdio(lock), _above_stdio(listener.detach())]


def _above_stdio(fd: int) -> int:
    """Moves a descriptor to 3 or above. A starter may have no stdio at all, and then a new one takes its place."""
    moved = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)
    os.close(fd)
    return moved


def _detach(home: str, fds: list[int]) -> None:
    log = _above_stdio(os.open(os.path.join(home, files.LOG), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600))
    nothing = _above_stdio(os.open(os.devnull, os.O_RDONLY))
    for target, fd in enumerate((nothing, log, log)):
        os.dup2(fd, target)
    low, high = sorted(fds)
    for start, end in ((3, low), (low + 1, high), (high + 1, min(os.sysconf("SC_OPEN_MAX"), 1 << 20))):
        os.closerange(start, end)


def _become_daemon(home: str, fds: list[int], *words: str) -> None:
    """Replaces this process with the daemon, which inherits `fds`.

    A relay from before an upgrade starts the new daemon, so the words after the mode must stay optional.
    """
    env = {name: os.environ[name] for name in _KEPT.split() if os.environ.get(name)} | {"MOORAGE_HOME": home}
    env |= files.MALLOC_SETTINGS
    if "PYTHONPATH" in env:
        env["PYTHONPATH"] = os.pathsep.join(files.python_path())
    for fd in fds:
        os.set_inheritable(fd, True)
    try:  # noqa: SIM105 - a bare interpreter has no contextlib
        os.pwrite(fds[0], b"pid %-10d\n" % os.getpid(), 0)
    except OSError:
        pass  # on a full disk, the daemon tells its clients more
    os.chdir("/")
    code = "from moorage.daemon.main import main; main()"
    os.execve(
        sys.executable, [sys.executable, "-P", "-Xutf8", "-Xno_debug_ranges", "-c", code, *map(str, fds), *words], env
    )
