"""File access for patches, which follows no symbolic link that was swapped in after a path was checked."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256

from msgspec import Struct

from moorage.tools.patch.operations import MAX_FILE_BYTES, MIB, PatchError

# O_PATH passes through a directory that may be searched but not listed.
_DIRECTORY = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW

MakeDirectory = Callable[[int, str], None]


class Snapshot(Struct, frozen=True):
    """A regular file or a symbolic link, as it was when read. For a directory, `data` is a digest of all below it."""

    data: bytes
    mode: int
    owner: int
    group: int
    writable: bool = True
    attributes: tuple[tuple[str, bytes], ...] = ()

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)


def fingerprint(data: bytes, mode: int) -> str:
    return f"{sha256(data).hexdigest()} {mode:o}"


def digest(path: str, data: bytes | None) -> str:
    """A short digest of what a path holds, for a thread's log."""
    found = sha256(os.fsencode(path))
    if data is not None:
        found.update(b"\0")
        found.update(data)
    return found.hexdigest()[:16]


def open_directory(path: str, make: MakeDirectory | None = None) -> int:
    """A descriptor reached with no link followed. `make` is given each missing directory's parent and path."""
    current = os.open("/", _DIRECTORY)
    reached = ""
    try:
        for part in filter(None, path.split("/")):
            reached += "/" + part
            try:
                child = os.open(part, _DIRECTORY, dir_fd=current)
            except FileNotFoundError:
                if make is None:
                    raise
                make(current, reached)
                child = os.open(part, _DIRECTORY, dir_fd=current)
            os.close(current)
            current = child
    except BaseException:
        os.close(current)
        raise
    return current


def resolve(path: str, follow: bool, name: str) -> str:
    """Gives the real path. Without `follow`, a link at its end stays."""
    try:
        with explained("read", name):
            if follow:
                return os.path.realpath(path)
            return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    except (ValueError, RecursionError):
        raise PatchError(f"The path of {name} has an illegal character or too many links. Use another.") from None


def read(path: str, name: str, *, or_tree: bool = False) -> Snapshot | None:
    """What is at a real path, if anything. `name` is what errors call it."""
    with explained("read", name):
        try:
            directory = open_directory(os.path.dirname(path))
        except FileNotFoundError:
            return None
        try:
            return read_in(directory, os.path.basename(path), name, or_tree=or_tree)
        finally:
            os.close(directory)


def read_in(directory: int, entry: str, name: str, *, or_tree: bool = False) -> Snapshot | None:
    try:
        status = os.stat(entry, dir_fd=directory, follow_symlinks=False)
    except FileNotFoundError:
        return None
    if stat.S_ISLNK(status.st_mode):
        return Snapshot(os.fsencode(os.readlink(entry, dir_fd=directory)), status.st_mode, status.st_uid, status.st_gid)
    if or_tree and stat.S_ISDIR(status.st_mode):
        listing = sorted((path, it.st_mode, it.st_size, it.st_mtime_ns) for path, it in below(directory, entry))
        return Snapshot(sha256(ascii(listing).encode()).digest(), status.st_mode, status.st_uid, status.st_gid)
    # Checked before opening, which can set a device going, and again after, in case of a swap.
    _check(status, name)
    with open(
        os.open(entry, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=directory), "rb"
    ) as file:
        status = os.fstat(file.fileno())
        _check(status, name)
        data = file.read(status.st_size + 1)
        # This also keeps out /proc, whose files claim to be empty and would show the daemon's own environment.
        if data is None or len(data) != status.st_size:
            raise PatchError(f"{name} is being written, or is not an ordinary file. Try again when it is at rest.")
        writable = os.access(entry, os.W_OK, dir_fd=directory)
        return Snapshot(data, status.st_mode, status.st_uid, status.st_gid, writable, _attributes(file.fileno()))


def below(directory: int, entry: str) -> Iterator[tuple[str, os.stat_result]]:
    """Everything below a directory, by its path from there, with no link followed."""

    def fail(error: OSError) -> None:
        raise error

    for parent, directories, files, descriptor in os.fwalk(entry, onerror=fail, dir_fd=directory):
        for each in directories + files:
            yield f"{parent}/{each}"[len(entry) + 1 :], os.stat(each, dir_fd=descriptor, follow_symlinks=False)


def _check(status: os.stat_result, name: str) -> None:
    if not stat.S_ISREG(status.st_mode):
        what = "a directory" if stat.S_ISDIR(status.st_mode) else "a pipe, socket or device"
        raise PatchError(f"{name} is {what}, and this tool handles only files. Use a command.")
    if status.st_size > MAX_FILE_BYTES:
        raise PatchError(f"{name} is larger than {MAX_FILE_BYTES // MIB} MiB, too large for this tool. Use a command.")


def _attributes(descriptor: int) -> tuple[tuple[str, bytes], ...]:
    if hasattr(os, "listxattr"):
        with suppress(OSError):
            # Capabilities and integrity hashes were granted to the old content.
            names = [n for n in os.listxattr(descriptor) if n == "security.selinux" or not n.startswith("security.")]
            return tuple((name, os.getxattr(descriptor, name)) for name in sorted(names))
    return ()


def missing_parents(path: str, name: str) -> list[str]:
    """The directories above a real path that do not exist, outermost first."""
    missing: list[str] = []
    with explained("read", name):
        while True:
            path = os.path.dirname(path)
            try:
                os.close(open_directory(path))
                return missing[::-1]
            except FileNotFoundError:
                missing.append(path)


@contextmanager
def explained(verb: str, name: str) -> Iterator[None]:
    """Turns an OSError into a PatchError that names the file."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOTDIR, errno.ELOOP):
            cause = "part of its path is a file, a loop of links, or a directory since swapped for a link"
        else:
            cause = error.strerror or str(error)
        raise PatchError(f"Cannot {verb} {name}: {cause}. Put that right or use another path.") from error
