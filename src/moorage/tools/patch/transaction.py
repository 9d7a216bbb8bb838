"""Writing several files so that all of them change or none does."""

import os
import stat
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress

from msgspec import Struct

from moorage.tools.patch import disk
from moorage.tools.patch.disk import Snapshot
from moorage.tools.patch.operations import PatchError
from moorage.wire.codec import valid_text


class Step(Struct, frozen=True):
    """The writing or removal of one file."""

    path: str
    """A real path."""
    name: str
    """What errors call it."""
    before: Snapshot | None
    data: bytes | None
    """None removes the file."""
    like: Snapshot | None = None
    """The file whose mode, owner and attributes the new one takes."""


def stale(name: str) -> PatchError:
    """Makes the error for a file that has changed since the patch was checked."""
    return PatchError(f"{name} changed after the patch was checked. Read it again and send a new patch.")


def commit(steps: Sequence[Step], new_directories: Collection[str], umask: int) -> None:
    """Carries out all the steps, or undoes those it began. Raises PatchError."""
    for step in steps:
        if disk.read(step.path, step.name) != step.before:
            raise stale(step.name)
    with ExitStack() as descriptors:
        _Transaction(descriptors, new_directories, umask).run(steps)


class _Transaction:
    """Writes the steps, and knows how to undo each.

    Content goes to a new file that is renamed into place, which is why no hard link is ever written through.
    """

    def __init__(self, descriptors: ExitStack, new_directories: Collection[str], umask: int) -> None:
        self._descriptors = descriptors
        self._new_directories = new_directories
        self._umask = umask
        self._open: dict[str, int] = {}
        self._undo: list[tuple[str, Callable[[], None]]] = []
        self._backups: list[tuple[int, str]] = []

    def run(self, steps: Sequence[Step]) -> None:
        try:
            # What is slow or likely to fail, such as filling the disk, is over before any file is replaced.
            drafts = []
            for step in steps:
                with disk.explained("write", step.name):
                    drafts.append(self._draft(step))
            for step, draft in zip(steps, drafts, strict=True):
                with disk.explained("write", step.name):
                    self._swap(step, draft)
        except BaseException as error:
            if left := self._roll_back():
                raise PatchError(f"{error} Undoing the patch failed too, so check: {'; '.join(left)}.") from error
            raise
        for directory, backup in self._backups:
            with suppress(OSError):
                os.unlink(backup, dir_fd=directory)

    def _roll_back(self) -> list[str]:
        left = []
        for what, undo in reversed(self._undo):
            try:
                undo()
            except OSError:
                left.append(what)
        return left

    def _directory(self, step: Step) -> int:
        path = os.path.dirname(step.path)
        if path not in self._open:
            self._open[path] = disk.open_directory(path, self._make_directory)
            self._descriptors.callback(os.close, self._open[path])
        return self._open[path]

    def _make_directory(self, parent: int, path: str) -> None:
        if path not in self._new_directories:
            raise stale(valid_text(path))
        entry = os.path.basename(path)
        held = os.dup(parent)
        self._descriptors.callback(os.close, held)
        os.mkdir(entry, 0o700, dir_fd=held)
        self._undo.append((valid_text(path), lambda: os.rmdir(entry, dir_fd=held)))
        made = os.open(entry, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=held)
        try:
            _set_mode(made, 0o777 & ~self._umask | os.fstat(made).st_mode & stat.S_ISGID)
        finally:
            os.close(made)

    def _draft(self, step: Step) -> str | None:
        directory = self._directory(step)
        if step.data is None:
            return None
        draft = _spare_name()
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory), "wb") as file:
            self._undo.append((f"{draft} beside {step.name}", lambda: _discard(directory, draft)))
            file.write(step.data)
            file.flush()
            if step.like:
                _inherit(file.fileno(), step.like)
            else:
                _set_mode(file.fileno(), 0o666 & ~self._umask)
            os.fsync(file.fileno())
        return draft

    def _swap(self, step: Step, draft: str | None) -> None:
        directory, entry = self._directory(step), os.path.basename(step.path)
        if disk.read_in(directory, entry, step.name) != step.before:
            raise stale(step.name)

        def rename(old: str, new: str) -> None:
            os.rename(old, new, src_dir_fd=directory, dst_dir_fd=directory)

        if step.before:
            backup = _spare_name()

            def restore() -> None:
                rename(backup, entry)
                # Renaming one link of a file onto another leaves both.
                _discard(directory, backup)

            # With a second link as the backup, readers never find the file missing.
            if draft is None or not _linked(directory, entry, backup):
                rename(entry, backup)
            self._undo.append((f"{step.name}, whose old content is in {backup} beside it", restore))
            self._backups.append((directory, backup))
        if draft:
            rename(draft, entry)
            if not step.before:
                self._undo.append((step.name, lambda: _discard(directory, entry)))


def _spare_name() -> str:
    return f".moorage-{os.urandom(8).hex()}"


def _discard(directory: int, entry: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(entry, dir_fd=directory)


def _linked(directory: int, entry: str, link: str) -> bool:
    try:
        os.link(entry, link, src_dir_fd=directory, dst_dir_fd=directory, follow_symlinks=False)
    except OSError:
        return False
    return True


def _set_mode(descriptor: int, mode: int) -> None:
    # FAT and some network mounts have no modes, and refuse to set one.
    with suppress(PermissionError):
        os.fchmod(descriptor, mode)


def _inherit(descriptor: int, like: Snapshot) -> None:
    mode = stat.S_IMODE(like.mode)
    for owner, group, privilege in ((-1, like.group, stat.S_ISGID), (like.owner, -1, stat.S_ISUID)):
        try:
            os.fchown(descriptor, owner, group)
        except OSError:
            mode &= ~privilege
    if hasattr(os, "setxattr"):
        for name, value in like.attributes:
            with suppress(OSError):
                os.setxattr(descriptor, name, value)
    _set_mode(descriptor, mode)
