"""Runs a sandbox, and writes git's data on behalf of the command in it, from a bare interpreter.

    writer ── bwrap ── command

Git makes its locks right beside `config`, so no mount can let it work and also keep a new `commondir` out. The git
directory therefore stays read-only. Seccomp shows the writer each call that changes a file, and the writer carries out
those on git's data. Every other call goes on to the kernel, where the sandbox rules as ever. So a command that
misleads the writer about a path gains nothing: the writer acts only on names that it has checked.

Arguments: the git directories, the deepest first, "--", the sandbox's command line
"""

import _signal  # type: ignore[import-not-found]
import _socket
import ctypes
import errno
import os
import re
import select
import stat
import struct
import sys
from contextlib import ExitStack, suppress

from moorage.sandbox import kernel, seccomp
from moorage.sandbox.git import index, names

# What each call does, and whether a directory's descriptor precedes each of its paths.
_CALLS = {
    "open": ("open", False),
    "openat": ("open", True),
    "mkdir": ("mkdir", False),
    "mkdirat": ("mkdir", True),
    "unlink": ("unlink", False),
    "unlinkat": ("unlink", True),
    "rmdir": ("rmdir", False),
    "rename": ("rename", False),
    "renameat": ("rename", True),
    "renameat2": ("rename with flags", True),
    "chmod": ("chmod", False),
    "fchmodat": ("chmod", True),
}
_BY_NUMBER = {seccomp.number(name, kernel.MACHINE): form for name, form in _CALLS.items()}
_RECEIVE, _SEND, _SEND_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_GO_ON, _AS_THE_RESULT = 1, 2
_AT_FDCWD, _AT_REMOVEDIR = -100, 0x200
_OPEN_FLAGS = os.O_ACCMODE | os.O_CREAT | os.O_EXCL | os.O_TRUNC | os.O_APPEND
_PATH_MAX = 4096
_LONGEST_FILE = 1 << 29
_CANNOT_CONFINE = 125
# The terminal and the keeper send these to the command too, and it decides what comes of them.
_LEFT_TO_THE_COMMAND = (_signal.SIGINT, _signal.SIGQUIT, _signal.SIGTERM, _signal.SIGHUP)


class _NotDataError(Exception):
    """A call is not about git's data, so the kernel decides."""


def main() -> None:
    end = sys.argv.index("--", 1)
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _LEFT_TO_THE_COMMAND)
    try:
        directories = {path: _open_exactly(path) for path in sys.argv[1:end]}
        ours, theirs = _socket.socketpair()
        if not (command := os.fork()):
            _start(sys.argv[end + 1 :], theirs, mask)
        theirs.close()
        kernel.drop_privileges()
        listeners = [struct.unpack("i", data)[0] for _, _, data in ours.recvmsg(1, _socket.CMSG_SPACE(4))[1]]
        if listeners:
            _serve(listeners[0], directories, os.pidfd_open(command))
        code = os.waitstatus_to_exitcode(os.waitpid(command, 0)[1])
        # What the line leaves in the background has no access, but its calls must still be answered.
        if listeners and not os.fork():
            os.closerange(0, 3)
            _serve(listeners[0], {})
    except OSError as error:
        os.write(2, os.fsencode(f"moorage: git's data could not be opened: {error}\n"))
        code = _CANNOT_CONFINE
    os._exit(code if code >= 0 else 128 - code)


def _open_exactly(directory: str) -> int:
    fd = os.open(directory, os.O_PATH | os.O_DIRECTORY)
    if os.readlink(f"/proc/self/fd/{fd}") != directory:
        raise OSError(f"{directory} has moved")
    return fd


def _start(argv: list[str], writer: _socket.socket, mask: set[int]) -> None:
    env = kernel.own_environment()
    kernel.forbid_new_privileges()
    program = seccomp.watching(kernel.MACHINE, tuple(_CALLS))
    # Without this flag, a signal would make the command repeat a call that the writer has carried out.
    listener = kernel.install_filter(program, seccomp.WAIT_FOR_THE_ANSWER)
    writer.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener))])
    os.close(listener)
    for number in (_signal.SIGINT, _signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
    os.execve(argv[0], argv, env)


def _serve(listener: int, directories: dict[str, int], *until: int) -> None:
    """Serves calls until no process is left to make one, or a descriptor of `until` is readable."""
    poller = select.poll()
    for fd in (listener, *until):
        poller.register(fd, select.POLLIN)
    while all(fd == listener and not events & select.POLLHUP for fd, events in poller.poll()):
        _answer(listener, directories)


def _answer(listener: int, directories: dict[str, int]) -> None:
    """Serves one waiting call."""
    request = ctypes.create_string_buffer(80)
    try:
        kernel.call("ioctl", listener, _RECEIVE, request)
    except OSError:
        return  # the caller was interrupted
    ident, pid, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", request.raw)
    error = flags = 0
    with ExitStack() as opened:
        try:
            if result := _Call(pid, arguments, directories, opened).carry_out(*_BY_NUMBER[number]):
                parcel = struct.pack("QIIII", ident, _AS_THE_RESULT, result[0], 0, result[1])
                kernel.call("ioctl", listener, _SEND_DESCRIPTOR, parcel)
                return
        except _NotDataError:
            flags = _GO_ON
        except OSError as failure:
            error = failure.errno or errno.EPERM
    with suppress(OSError):
        kernel.call("ioctl", listener, _SEND, struct.pack("QqiI", ident, 0, -error, flags))


class _Call:
    """One call of the command's, whose arguments are taken from the left."""

    def __init__(self, pid: int, arguments: list[int], directories: dict[str, int], opened: ExitStack) -> None:
        self._pid, self._arguments, self._directories, self._opened = pid, arguments, directories, opened

    def carry_out(self, action: str, is_at: bool) -> tuple[int, int] | None:
        """For an `open`, returns the descriptor and its flags. Raises _NotDataError, or the call's own OSError."""
        top, parts = self._path(is_at)
        _require(_is_of_git(self._pid))
        if action == "unlink" and is_at and self._arguments[0] & _AT_REMOVEDIR:
            action = "rmdir"
        if action == "open":
            return self._open(top, parts, *self._arguments[:2])
        if action.startswith("rename"):
            target = self._path(is_at)
            _require(action == "rename" or not self._arguments[0] & 0xFFFFFFFF)
            self._rename(top, parts, *target)
        elif action == "chmod":
            self._chmod(top, parts, self._arguments[0])
        elif action == "mkdir":
            _require(names.is_data_folder(parts))
            os.mkdir(parts[-1], self._arguments[0] & 0o777 | 0o700, dir_fd=self._parent(top, parts))
        else:
            parent = self._parent(top, parts)
            os.lstat(parts[-1], dir_fd=parent)  # git clears files that are not there, and minds only other errors
            _require(_may_remove(parts))
            (os.rmdir if action == "rmdir" else os.unlink)(parts[-1], dir_fd=parent)
        return None

    def _open(self, top: int, parts: list[str], flags: int, mode: int) -> tuple[int, int]:
        _require(_may_remove(parts) and parts != ["index"] and not flags & (os.O_PATH | os.O_DIRECTORY))
        fd = self._keep(parts[-1], flags & _OPEN_FLAGS | os.O_NONBLOCK, self._parent(top, parts), mode & 0o666)
        _require(stat.S_ISREG(os.fstat(fd).st_mode))
        return fd, flags & os.O_CLOEXEC

    def _rename(self, top: int, parts: list[str], new_top: int, new_parts: list[str]) -> None:
        _require(_may_remove(parts) and names.is_data_file(new_parts))
        parent, name = self._parent(top, parts), parts[-1]
        found = os.lstat(name, dir_fd=parent)
        _require(stat.S_ISREG(found.st_mode))
        new_parent, new_name = self._parent(new_top, new_parts), new_parts[-1]
        own = next(iter(self._directories.values()))
        if new_parts[0] in ("HEAD", "refs", "reftable") and os.access("index.lock", os.F_OK, dir_fd=own):
            # `git commit -a` moves the branch before it puts its index in place.
            self._refuse_new_submodules(self._read("index.lock", own), own, is_finished=False)
        if new_parts == ["HEAD"]:
            _require(names.is_head(content := self._read(name, parent)))
            self._put(content, found, new_name, new_parent)
        elif new_parts == ["index"]:
            self._refuse_new_submodules(content := self._read(name, parent), new_top)
            self._put(content, found, new_name, new_parent)
        elif not (names.is_stored(new_parts) and os.access(new_name, os.F_OK, dir_fd=new_parent)):
            os.rename(name, new_name, src_dir_fd=parent, dst_dir_fd=new_parent)
            return
        os.unlink(name, dir_fd=parent)

    def _refuse_new_submodules(self, content: bytes, top: int, *, is_finished: bool = True) -> None:
        config = self._read("config", [*self._directories.values()][-1], follows=True)
        hash_size = 32 if re.search(rb"(?im)^\s*objectformat\s*=\s*sha256", config) else 20
        if (wanted := index.submodules(content, hash_size)) == set() or not (wanted or is_finished):
            return
        present = self._read("index", top) if os.access("index", os.F_OK, dir_fd=top) else None
        if (known := set() if present is None else index.submodules(present, hash_size)) is None:
            return  # the user has chosen a kind of index that cannot be judged
        # No confined command can make the directory of a submodule, so the user has set that one up.
        if wanted is None or not all(
            b".." not in path and os.access(b"modules/%s/HEAD" % path, os.F_OK, dir_fd=top) for path in wanted - known
        ):
            what = "change the kind of index" if wanted is None else "record a nested repository as a submodule"
            os.write(2, f"moorage: a confined command cannot {what}: {os.strerror(errno.EPERM)}\n".encode())
            raise OSError(errno.EPERM, "")

    def _read(self, name: str, parent: int, *, follows: bool = False) -> bytes:
        flags = os.O_RDONLY | os.O_NONBLOCK | (0 if follows else os.O_NOFOLLOW)
        self._opened.callback(os.close, fd := os.open(name, flags, dir_fd=parent))
        if (size := os.fstat(fd).st_size) > _LONGEST_FILE:
            raise OSError(errno.EFBIG, "")
        return os.read(fd, size)

    def _put(self, content: bytes, found: os.stat_result, name: str, parent: int) -> None:
        """Replaces a file with a copy of what was checked, since the command may still have its own file open."""
        draft = f"draft.{os.urandom(4).hex()}"
        copy = self._keep(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, parent)
        try:
            os.fchmod(copy, found.st_mode & 0o666 | 0o600)
            if os.write(copy, content) < len(content):
                raise OSError(errno.ENOSPC, "")
            os.utime(copy, ns=(found.st_atime_ns, found.st_mtime_ns))  # git compares the index's time with its files'
            os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
        except OSError:
            os.unlink(draft, dir_fd=parent)
            raise

    def _chmod(self, top: int, parts: list[str], mode: int) -> None:
        """Serves core.sharedRepository. The owner keeps enough for git to know the directory as a repository."""
        _require(names.is_data_file(parts) or names.is_data_folder(parts))
        fd = self._keep(parts[-1], os.O_RDONLY | os.O_NONBLOCK, self._parent(top, parts))
        os.fchmod(fd, mode & 0o2777 | 0o700 if stat.S_ISDIR(os.fstat(fd).st_mode) else mode & 0o666 | 0o400)

    def _path(self, is_at: bool) -> tuple[int, list[str]]:
        """Takes the next path, and returns its git directory and the names below that."""
        base = ctypes.c_int(self._arguments.pop(0)).value if is_at else _AT_FDCWD
        try:
            with open(f"/proc/{self._pid}/mem", "rb", buffering=0) as memory:
                path = os.fsdecode(os.pread(memory.fileno(), _PATH_MAX, self._arguments.pop(0)).partition(b"\0")[0])
            if not path.startswith("/"):
                start = os.readlink(f"/proc/{self._pid}/" + ("cwd" if base == _AT_FDCWD else f"fd/{base}"))
                path = f"{start}/{path}"
            folder, name = os.path.split(path.rstrip("/"))
            path = os.path.normpath(os.path.join(os.path.realpath(folder), name))
        except (OSError, OverflowError, RecursionError):
            raise _NotDataError from None
        for directory, fd in self._directories.items():
            if path.startswith(directory + "/"):
                return fd, path[len(directory) + 1 :].split("/")
        raise _NotDataError

    def _parent(self, top: int, parts: list[str]) -> int:
        for name in parts[:-1]:
            top = self._keep(name, os.O_PATH | os.O_DIRECTORY, top)
        return top

    def _keep(self, name: str, flags: int, parent: int, mode: int = 0o600) -> int:
        """Opens a file until the call is answered, and follows no link."""
        self._opened.callback(os.close, fd := os.open(name, flags | os.O_NOFOLLOW, mode, dir_fd=parent))
        return fd


def _may_remove(parts: list[str]) -> bool:
    return names.is_data_file(parts) and parts != ["HEAD"] and not names.is_stored(parts)


def _is_of_git(pid: int) -> bool:
    """Whether a process is git or was started by it. This keeps a stray `rm` in the same line from the history."""
    with suppress(OSError):
        while pid not in (0, os.getpid()):
            if os.path.basename(os.readlink(f"/proc/{pid}/exe")) == "git":
                return True
            with open(f"/proc/{pid}/stat", "rb") as file:
                pid = int(file.read().rpartition(b")")[2].split()[1])
    return False


def _require(condition: bool) -> None:
    if not condition:
        raise _NotDataError
