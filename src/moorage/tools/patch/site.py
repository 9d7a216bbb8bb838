"""The files of a recorded patch, and the temporary files beside them: undoing the patch, and tidying up after it.

Any step can be repeated after a kill. A temporary file is trusted only if it has the fingerprint in the record.
"""

import errno
import os
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from moorage.tools.patch import disk
from moorage.tools.patch.operations import PatchError
from moorage.tools.patch.record import Begun, Drafted, Entry, Record, Swapped, copy_name

_OTHER = "other"
_UNREACHABLE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Spares(NamedTuple):
    """The names of the temporary files beside one file."""

    draft: str
    link: str
    """A second link to the old file."""
    away: str
    """The old file itself, if it is deleted or can have no second link."""


class Site:
    """Reaches a patch's files with no link followed, and keeps their directories open as long as the record."""

    def __init__(self, record: Record, begun: Begun) -> None:
        self._record, self._begun = record, begun
        self._open: dict[str, int] = {}

    def spares(self, number: int) -> Spares:
        return Spares(*(f"{self._stem(number)}.{end}" for end in Spares._fields))

    def directory(self, path: str, make: disk.MakeDirectory | None = None) -> int:
        if path not in self._open:
            self._open[path] = disk.open_directory(path, make)
            self._record.callback(os.close, self._open[path])
        return self._open[path]

    def roll_back(self, count: int, *, may_restore: bool = True) -> dict[int, str]:
        """Restores those of the first `count` files that are as the patch left them, and tidies up.

        Returns what is wrong with each entry that could not be put right.
        """
        faults: dict[int, str] = {}
        kept = set()
        for number in reversed(range(count if self._record.stage(Drafted) else 0)):
            entry = self._begun.entries[number]
            try:
                if why := self._restore(number, may_restore, count):
                    faults[number] = f"{entry.name} still has the patch, since {why}"
            except OSError as error:
                if error.errno not in _UNREACHABLE:
                    kept.add(number)
                    faults[number] = f"{entry.name} could not be restored ({error.strerror})"
                    if entry.before:
                        faults[number] += f", and its old content is beside it in {self._stem(number)}.*"
        faults = self.tidy(number for number in range(len(self._begun.entries)) if number not in kept) | faults
        for path in map(os.fsdecode, reversed(self._begun.new_directories)):
            with suppress(OSError):  # it was never made, or something else is in it
                os.rmdir(os.path.basename(path), dir_fd=self.directory(os.path.dirname(path)))
        return faults

    def tidy(self, numbers: Iterable[int]) -> dict[int, str]:
        """Removes the temporary files of these entries, and then the record's copy. Returns what stays."""
        faults = {}
        for number in numbers:
            entry = self._begun.entries[number]
            for name in self.spares(number):
                try:
                    directory = self._place(entry)[0]
                    if entry.has_tree and stat.S_ISDIR(os.lstat(name, dir_fd=directory).st_mode):
                        shutil.rmtree(name, dir_fd=directory)
                    else:
                        os.unlink(name, dir_fd=directory)
                except OSError as error:
                    if error.errno not in _UNREACHABLE and self._exists(entry, name):
                        faults[number] = f"{name} beside {entry.name} could not be removed ({error.strerror})"
        if self._begun.copy_in:
            with suppress(OSError):
                os.unlink(copy_name(self._record.token), dir_fd=self.directory(os.fsdecode(self._begun.copy_in)))
        return faults

    def changed(self) -> list[int]:
        """The entries that are not as a settled patch should have left them."""
        entries, drafted = self._begun.entries, self._record.stage(Drafted)
        if drafted and self._record.stage(Swapped):
            wanted = [stamp and stamp.rpartition(" ")[0] for stamp in drafted.stamps]
        else:
            wanted = [entry.before for entry in entries]
        return [number for number, entry in enumerate(entries) if self._fingerprint(entry) != wanted[number]]

    def _restore(self, number: int, may_restore: bool, count: int) -> str | None:
        """Restores a file unless it has changed since. Says why not if it is left as the patch made it."""
        entries, spares, drafted = self._begun.entries, self.spares(number), self._record.stage(Drafted)
        entry = entries[number]
        directory, name = self._place(entry)
        if (now := self._fingerprint(entry)) == entry.before or not drafted:
            return None
        if now is None:
            is_patchs = self._exists(entry, spares.away) and (not entry.is_written or self._exists(entry, spares.draft))
        else:
            is_patchs = stamp(now, os.stat(name, dir_fd=directory, follow_symlinks=False)) == drafted.stamps[number]
        if not is_patchs:
            return None
        if not may_restore:
            return "the copy of the patch's record is gone"
        source = entries[number + 1] if entry.is_moved_from_next and number + 1 < count else None
        if source and self._fingerprint(source) != source.before:
            return f"{source.name}, from which it was moved, is not as it was"
        if entry.before is None:
            os.unlink(name, dir_fd=directory)
            return None
        for backup in (spares.link, spares.away):
            if self._fingerprint(entry, backup) == entry.before:
                if entry.has_tree and now:  # neither can be renamed over the other
                    os.rename(name, spares.draft, src_dir_fd=directory, dst_dir_fd=directory)
                os.rename(backup, name, src_dir_fd=directory, dst_dir_fd=directory)
                return None
        return "the copy of its old content is gone or has changed"

    def _stem(self, number: int) -> str:
        return f".moorage-{self._record.token}-{number}"

    def _place(self, entry: Entry) -> tuple[int, str]:
        directory, name = os.path.split(os.fsdecode(entry.path))
        return self.directory(directory), name

    def _exists(self, entry: Entry, name: str) -> bool:
        with suppress(OSError):
            return bool(os.stat(name, dir_fd=self._place(entry)[0], follow_symlinks=False))
        return False

    def _fingerprint(self, entry: Entry, beside: str | None = None) -> str | None:
        try:
            directory, name = self._place(entry)
            found = disk.read_in(directory, beside or name, entry.name, or_tree=entry.has_tree)
        except FileNotFoundError:
            return None
        except (OSError, PatchError):
            return _OTHER
        return disk.fingerprint(found.data, found.mode) if found else None


def stamp(fingerprint: str, status: os.stat_result) -> str:
    """Tells a file that the patch wrote from one that was given the same content later."""
    return f"{fingerprint} {status.st_mtime_ns}"
