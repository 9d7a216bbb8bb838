"""Writing several files so that all of them change or none does."""

import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from msgspec import Struct

from moorage.tools.patch import disk
from moorage.tools.patch.disk import Snapshot
from moorage.tools.patch.operations import PatchError
from moorage.tools.patch.record import Begun, Drafted, Entry, Record, Records, Swapped
from moorage.tools.patch.site import Site, Spares, stamp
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
    mode: int | None = None
    """The new one's type and permissions, if they are not those. A symbolic link's `data` is its target."""
    tree: Mapping[str, tuple[int, bytes]] | None = None
    """Makes the new one a directory, with the mode and data of each file below it."""

    @property
    def has_tree(self) -> bool:
        return self.tree is not None or bool(self.before and stat.S_ISDIR(self.before.mode))


class StaleError(PatchError):
    """A file has changed since the patch was checked."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} changed after the patch was checked. Read it again and send a new patch.")
        self.name = name


def commit(
    steps: Sequence[Step], new_directories: Sequence[str], umask: int, records: Records | None, token: str, summary: str
) -> None:
    """Carries out all the steps, or undoes those it began. Raises PatchError.

    The patch is recorded under `token` in `records`, so that it can be settled if this process is killed.
    """
    for step in steps:
        if disk.read(step.path, step.name, or_tree=step.has_tree) != step.before:
            raise StaleError(step.name)
    missing = [path for path in new_directories if not os.path.lexists(path)]
    copy_in = None
    if records and records.is_copied:  # where another node will look for it
        copy_in = os.path.dirname(min((step.path for step in steps), key=valid_text))
        while copy_in in missing:
            copy_in = os.path.dirname(copy_in)
    begun = Begun(
        records.owner if records else "",
        tuple(map(_entry, steps)),
        tuple(map(os.fsencode, missing)),
        valid_text(summary),
        os.fsencode(copy_in) if copy_in else None,
    )
    with Record(records, token) as record:
        with _recording():
            record.begin(begun)
        _Transaction(record, Site(record, begun), missing, umask).run(steps, copy_in)


def _entry(step: Step) -> Entry:
    before = disk.fingerprint(step.before.data, step.before.mode) if step.before else None
    is_moved = step.like is not None and step.like is not step.before
    return Entry(os.fsencode(step.path), valid_text(step.name), before, step.data is not None, is_moved, step.has_tree)


@contextmanager
def _recording() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PatchError(f"It cannot be recorded in moorage's home: {error.strerror}. Check that disk.") from error


class _Transaction:
    """Writes the steps, and records each stage before the next begins.

    Content goes to a new file that is renamed into place, which is why no hard link is ever written through.
    """

    def __init__(self, record: Record, site: Site, new_directories: Sequence[str], umask: int) -> None:
        self._record, self._site = record, site
        self._new_directories = frozenset(new_directories)
        self._umask = umask

    def run(self, steps: Sequence[Step], copy_in: str | None) -> None:
        reached = 0
        try:
            if copy_in:
                with disk.explained("write in", valid_text(copy_in)):
                    self._record.make_copy(self._site.directory(copy_in))
            # What is slow or likely to fail, such as filling the disk, is over before any file is replaced.
            stamps = []
            for number, step in enumerate(steps):
                with disk.explained("write", step.name):
                    stamps.append(self._draft(step, self._site.spares(number)))
            with _recording():
                self._record.add(Drafted(tuple(stamps)))
            for number, step in enumerate(steps):
                with disk.explained("write", step.name):
                    directory, entry = self._directory(step), os.path.basename(step.path)
                    if disk.read_in(directory, entry, step.name, or_tree=step.has_tree) != step.before:
                        raise StaleError(step.name)
                    reached += 1
                    self._swap(step, self._site.spares(number))
            with _recording():
                self._record.add(Swapped())
        except BaseException as error:
            if faults := self._site.roll_back(reached):
                raise PatchError(f"{error} Undoing the patch failed too: {'; '.join(faults.values())}.") from error
            raise
        self._site.tidy(range(len(steps)))

    def _directory(self, step: Step) -> int:
        return self._site.directory(os.path.dirname(step.path), self._make_directory)

    def _make_directory(self, parent: int, path: str) -> None:
        if path not in self._new_directories:
            raise StaleError(valid_text(path))
        self._make_any_directory(parent, path)

    def _make_any_directory(self, parent: int, path: str) -> None:
        entry = os.path.basename(path)
        os.mkdir(entry, 0o700, dir_fd=parent)
        made = os.open(entry, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
        try:
            _set_mode(made, 0o777 & ~self._umask | os.fstat(made).st_mode & stat.S_ISGID)
        finally:
            os.close(made)

    def _draft(self, step: Step, spares: Spares) -> str | None:
        """Writes the new content beside the file, and returns its stamp."""
        directory = self._directory(step)
        if step.data is None:
            return None
        if step.tree is None:
            status = self._create(directory, spares.draft, step.mode, step.data, step.like)
            return stamp(disk.fingerprint(step.data, status.st_mode), status)
        top = os.path.join(os.path.dirname(step.path), spares.draft)
        for path, (mode, data) in step.tree.items():
            parent, entry = os.path.split(os.path.join(top, path))
            self._create(self._site.directory(parent, self._make_any_directory), entry, mode, data, None)
        made = disk.read_in(directory, spares.draft, step.name, or_tree=True)
        assert made
        return stamp(disk.fingerprint(made.data, made.mode), os.lstat(spares.draft, dir_fd=directory))

    def _create(
        self, directory: int, entry: str, mode: int | None, data: bytes, like: Snapshot | None
    ) -> os.stat_result:
        if mode and stat.S_ISLNK(mode):
            os.symlink(data, entry, dir_fd=directory)
            return os.lstat(entry, dir_fd=directory)
        with open(os.open(entry, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory), "wb") as file:
            file.write(data)
            file.flush()
            if like:
                _inherit(file.fileno(), like)
            if mode or not like:
                _set_mode(file.fileno(), stat.S_IMODE(mode) if mode else 0o666 & ~self._umask)
            os.fsync(file.fileno())
            return os.fstat(file.fileno())

    def _swap(self, step: Step, spares: Spares) -> None:
        directory, entry = self._directory(step), os.path.basename(step.path)
        # With a second link as the backup, readers never find the file missing.
        if step.before and (step.data is None or step.has_tree or not _linked(directory, entry, spares.link)):
            os.rename(entry, spares.away, src_dir_fd=directory, dst_dir_fd=directory)
        if step.data is not None:
            os.rename(spares.draft, entry, src_dir_fd=directory, dst_dir_fd=directory)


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
