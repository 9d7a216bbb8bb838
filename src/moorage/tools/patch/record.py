"""The record of a patch that is being written, from which another process can settle it after a kill.

It is a file in the home, which confined commands cannot reach, and whoever works on the patch holds its lock. A
cluster's node keeps a copy among the patch's files, for a node that takes the thread over. A command can reach that
copy, so each line is signed with the store's secret.
"""

import fcntl
import hmac
import os
import stat
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from moorage.tools.patch import disk
from moorage.wire.codec import encode

_POLL_SECONDS = 0.02
_MOST_BYTES = 32 << 20
_FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


class Entry(Struct, frozen=True):
    """One file of a patch."""

    path: bytes
    name: str
    before: str | None
    """The fingerprint of what was there."""
    is_written: bool
    is_moved_from_next: bool
    has_tree: bool = False
    """Whether a whole directory gives way to a file, or a file to one."""


class Begun(Struct, frozen=True, tag=True):
    """Nothing has been written yet."""

    owner: str
    entries: tuple[Entry, ...]
    new_directories: tuple[bytes, ...]
    summary: str
    copy_in: bytes | None = None
    """The directory that has the record's copy."""


class Drafted(Struct, frozen=True, tag=True):
    """The new content lies beside each file, and no file has been replaced yet."""

    stamps: tuple[str | None, ...]


class Swapped(Struct, frozen=True, tag=True):
    """Every file has been replaced, so the patch stands."""


class Settled(Struct, frozen=True, tag=True):
    """Recovery has done all that it can."""

    faults: dict[int, str]
    """What is wrong with the entries that it could not put right."""


Stage = Begun | Drafted | Swapped | Settled
S = TypeVar("S", Begun, Drafted, Swapped, Settled)


class Records(NamedTuple):
    """Where a thread's patches are recorded."""

    directory: Path
    secret: bytes
    owner: str
    """What the names of its records start with."""
    is_copied: bool = False


class BusyError(Exception):
    """A living process is working on the patch."""


def copy_name(token: str) -> str:
    return f".moorage-{token}.record"


class Record(ExitStack):
    """The stages that one patch has reached, and the open files that hold them. With no `records` it has no file."""

    def __init__(self, records: Records | None, token: str) -> None:
        super().__init__()
        self._records, self.token = records, token
        self._stages: list[Stage] = []
        self._size = 0
        self._files: list[int] = []
        self.has_copy = False

    def stage(self, kind: type[S]) -> S | None:
        return next((each for each in self._stages if isinstance(each, kind)), None)

    def begin(self, begun: Begun) -> None:
        """Makes the record's file. Raises OSError."""
        if self._records:
            self._make_own(begun.owner)
        self.add(begun)

    def make_copy(self, directory: int) -> None:
        """Puts a copy of a record that has just begun into a directory, and keeps it up to date. Raises OSError."""
        copy = self._held(os.open(copy_name(self.token), os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory))
        self.has_copy = True
        _lock(copy, 1)
        _write(copy, self._line(0, encode(self._stages[0])), 0)
        self._files.append(copy)

    def add(self, stage: Stage) -> None:
        """Notes that a stage is reached. Raises OSError."""
        line = self._line(len(self._stages), encode(stage))
        try:
            for file in self._files:
                _write(file, line, self._size)
        except OSError:
            for file in self._files:
                os.ftruncate(file, self._size)
            raise
        self._stages.append(stage)
        self._size += len(line)

    def take_over(self, own: Path | None, directories: Iterable[bytes], patience: float) -> None:
        """Locks and reads this machine's record, or else a copy in one of these directories.

        Raises BusyError if either is still locked after `patience` seconds, and OSError.
        """
        lines: list[bytes] = []
        if own:
            with suppress(FileNotFoundError):
                self._files = [self._held(os.open(own, os.O_RDWR | _FLAGS))]
                lines = self._adopt(self._read(self._files[0], patience))
        if self.stage(Settled):
            return
        if begun := self.stage(Begun):
            directories = [begun.copy_in] if begun.copy_in else []
        copied = next(filter(None, (self._read_copy(each, patience) for each in directories)), [])
        self.has_copy = bool(copied)
        if len(copied) > len(lines):
            # The copy goes with the other temporary files, and the outcome has to outlast it.
            self._adopt(copied)
            if not self._files and (begun := self.stage(Begun)):
                self._make_own(begun.owner)
            _write(self._files[0], b"".join(copied), 0)

    def _make_own(self, owner: str) -> None:
        assert self._records
        path, flags = self._records.directory / f"{owner}.{self.token}", os.O_RDWR | os.O_CREAT | _FLAGS
        try:
            file = os.open(path, flags, 0o600)
        except FileNotFoundError:
            path.parent.mkdir(0o700, exist_ok=True)
            file = os.open(path, flags, 0o600)
        self._files = [self._held(file)]
        _lock(file, 10)  # a sweep may be looking at it

    def _read_copy(self, path: bytes, patience: float) -> list[bytes]:
        name = copy_name(self.token)
        try:
            directory = self._held(disk.open_directory(os.fsdecode(path)))
            if not stat.S_ISREG(os.stat(name, dir_fd=directory, follow_symlinks=False).st_mode):
                return []
            if not (lines := self._read(self._held(os.open(name, os.O_RDWR | _FLAGS, dir_fd=directory)), patience)):
                os.unlink(name, dir_fd=directory)
            return lines
        except OSError:
            return []
        except BusyError:
            if patience:  # the thread goes on from the files as they are, so the frozen node must not restore them
                os.unlink(name, dir_fd=directory)
            raise

    def _read(self, file: int, patience: float) -> list[bytes]:
        """The lines up to the first that is torn or forged."""
        _lock(file, patience)
        lines: list[bytes] = []
        for line in os.pread(file, min(os.fstat(file).st_size, _MOST_BYTES), 0).split(b"\n", 4)[:-1]:
            signed = self._line(len(lines), line.partition(b" ")[2])
            if not hmac.compare_digest(signed, line + b"\n"):
                break
            lines.append(signed)
        return lines

    def _adopt(self, lines: list[bytes]) -> list[bytes]:
        self._stages = [msgspec.json.decode(line.partition(b" ")[2], type=Stage) for line in lines]
        self._size = sum(map(len, lines))
        return lines

    def _line(self, number: int, body: bytes) -> bytes:
        secret = self._records.secret if self._records else b""
        signature = hmac.digest(secret, f"patch {self.token} {number} ".encode() + body, "sha256")
        return signature.hex().encode() + b" " + body + b"\n"

    def _held(self, descriptor: int) -> int:
        self.callback(os.close, descriptor)
        return descriptor


def _lock(file: int, patience: float) -> None:
    for _ in range(int(patience / _POLL_SECONDS) + 1):
        try:
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(_POLL_SECONDS if patience else 0)
    raise BusyError


def _write(file: int, data: bytes, at: int) -> None:
    while data:
        count = os.pwrite(file, data, at)
        data, at = data[count:], at + count
