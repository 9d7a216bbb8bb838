"""Internal. moorage's home directory, and the files by which clients and the daemon find each other.

The relay imports this, so it imports only what a bare interpreter has at hand.
"""

import _socket
import fcntl
import os
import sys

from moorage.domain.errors import DaemonError

_PACKAGES = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
SOCKET = "daemon.sock"
LOCK = "daemon.lock"
RECORD = "daemon.json"
LOG = "daemon.log"

MALLOC_SETTINGS = {"MALLOC_ARENA_MAX": "1"}
"""For the daemon alone. glibc would give each of its threads a heap, though Python runs only one at a time."""

_LONGEST_SOCKET_PATH = 100


def find_home() -> str:
    """Returns the absolute path of moorage's home, which need not exist yet."""
    return os.path.abspath(os.path.expanduser(os.environ.get("MOORAGE_HOME") or "~/.moorage"))


def server_log(home: str, name: str) -> str:
    return f"{server_folder(home, 'logs', name)}.log"


def server_folder(home: str, kind: str, name: str) -> str:
    """Returns the path of one server below the home's folder `kind`. Any name makes a safe path."""
    plain = "".join(
        each if each.isascii() and (each.isalnum() or each in "-_") else f"%{ord(each):02X}" for each in name
    )
    return os.path.join(home, kind, plain[:200] or "%")


def check_owner(home: str) -> None:
    """Raises DaemonError if another user owns the home.

    That user could put a socket there, and be sent this client's environment.
    """
    if os.stat(home).st_uid != os.geteuid():
        raise DaemonError(f"{home} belongs to another user. Set MOORAGE_HOME to a directory of your own.")


def prepare_home(home: str) -> None:
    """Creates the home if need be, and makes it private. Raises DaemonError."""
    try:
        os.makedirs(home, 0o700, exist_ok=True)
        check_owner(home)
        if os.stat(home).st_mode & 0o777 != 0o700:
            os.chmod(home, 0o700)
    except OSError as error:
        message = f"Cannot use {home} as moorage's home: {error.strerror}. Set MOORAGE_HOME to a writable directory."
        raise DaemonError(message) from None


def try_lock(path: str) -> int | None:
    """Locks a file, and returns a descriptor that holds the lock until closed, or None if another process has it."""
    fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        return None
    return fd


def attach_socket(sock: _socket.socket, home: str, *, listen: bool) -> None:
    """Binds or connects to the daemon's socket.

    A socket's path is limited to about 100 bytes, so a long one is reached from inside the home.
    """
    attach = sock.bind if listen else sock.connect
    path = os.path.join(home, SOCKET)
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        attach(path)
        return
    if not listen and os.path.isdir("/proc/self/fd"):  # the SDK connects, whose host has threads that mind a chdir
        directory = os.open(home, getattr(os, "O_PATH", os.O_RDONLY))
        try:
            attach(f"/proc/self/fd/{directory}/{SOCKET}")
        finally:
            os.close(directory)
        return
    here = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
    try:
        os.chdir(home)
        attach(SOCKET)
    finally:
        os.fchdir(here)
        os.close(here)


def mount_namespace() -> str:
    """Returns the name of this process's mount namespace, or "" on a system that does not tell."""
    try:
        return os.readlink("/proc/self/ns/mnt")
    except OSError:
        return ""


def oom_counter() -> str:
    """Returns the file that counts the processes that the kernel has ended for lack of memory, or "" if none does.

    That of this process's control group is preferred, since the machine's also counts those of other containers.
    """
    places = []
    for line in _text_of("/proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            places.append(f"/sys/fs/cgroup{group}/memory.events")
        elif "memory" in controllers.split(","):
            places += [f"/sys/fs/cgroup/memory{each}/memory.oom_control" for each in (group, "")]
    return next((path for path in [*places, "/proc/vmstat"] if "\noom_kill " in _text_of(path)), "")


def oom_kills(counter: str) -> int:
    """Reads the file that `oom_counter` has named."""
    return int(_text_of(counter).partition("\noom_kill ")[2].partition("\n")[0] or 0)


def has_ended(pid: int) -> bool:
    """Tells whether a process is gone or going. It needs /proc."""
    return not _text_of(f"/proc/{pid}/cmdline")


def _text_of(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def bare_python(module: str) -> list[str]:
    """Returns the command that runs `module.main` without site packages, in a third of the usual memory and time."""
    code = f"import sys; sys.path.append({_PACKAGES!a}); from {module} import main; main()"
    return [sys.executable, "-IS", "-Xutf8", "-c", code]


def python_path() -> list[str]:
    return [os.path.abspath(each) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]


def foreign_python_path() -> list[str]:
    """Returns the directories in PYTHONPATH, or none if moorage itself is installed in one of them."""
    return [] if _PACKAGES in (named := python_path()) else named


def library_path() -> dict[str, str]:
    """Returns the variables that an otherwise empty environment needs, as some Pythons cannot start without them."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
