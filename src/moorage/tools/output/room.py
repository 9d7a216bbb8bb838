"""Keeping saved output within its total, and out of the room that the store needs. Everything here blocks.

Adding up the files is slow, so a sweep leaves an allowance: the bytes that may be written before the next one. It is
kept in a file, since several processes may save in one home.
"""

import errno
import os
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from moorage.files.disk import room_at

DIRECTORY = "spill"
ALLOWANCE = ".spill-allowance"
MAX_TOTAL_BYTES = 1 << 30
KEEP_SECONDS = 7 * 24 * 3600
FRESH_SECONDS = 3600
"""For so long, no other thread's output takes a file's place."""

_SWEEPS_PER_TOTAL = 16
_SMALL_BYTES = 1 << 20
_IN_VAIN_SECONDS = 10
_RECORD = struct.Struct("<qd")
_recording = threading.Lock()


class NoRoomError(OSError):
    """The disk has no room to spare for saved output."""


class _File(NamedTuple):
    changed: float
    size: int
    path: str


def admit(home: Path, path: str, own_prefix: str, size: int, more: int) -> None:
    """Makes room for `more` bytes in the file at `path`, which has `size`. Raises OSError, such as NoRoomError.

    A file takes at most half of what the disk has above its reserve, so that one flood leaves room for other outputs.
    The paths of the same thread's files begin with `own_prefix`.
    """

    def lacking() -> int:
        room = room_at(home)
        return room.reserve + size + 2 * more - room.free

    allowance, in_vain_at = _charge(home, more)
    is_short = lacking() > 0
    if allowance < 0 or (is_short and abs(time.time() - in_vain_at) > _IN_VAIN_SECONDS):
        step = MAX_TOTAL_BYTES // _SWEEPS_PER_TOTAL
        share = room_at(home).reserve // 4 if is_short else MAX_TOTAL_BYTES // 4
        _note(home, step, time.time())  # so that other writers do not sweep meanwhile
        files = _unexpired(home)
        left = MAX_TOTAL_BYTES - more - sum(file.size for file in files)
        # More goes than must, or each next file would need a sweep too.
        wanted = max(step - left if left < 0 else 0, lacking() + share if is_short else 0)
        left += _delete(_expendable([file for file in files if file.path != path], own_prefix, share), wanted)
        is_short = lacking() > 0
        _note(home, max(left, step), time.time() if is_short else 0)
    if is_short:
        raise NoRoomError(errno.ENOSPC, "the disk of moorage's home is nearly full")


def prune(home: Path) -> None:
    """Deletes the files that are too old, and those over the total that are no longer fresh."""
    files = _unexpired(home)
    left = MAX_TOTAL_BYTES - sum(file.size for file in files)
    left += _delete(_stale(files), -left)
    if files:
        _note(home, left, 0)


def give_way(home: Path, wanted: int) -> int:
    """Frees `wanted` bytes for the store, fresh output last, and returns how many it could."""
    return _delete(_expendable(_unexpired(home), "", 0), wanted)


def _expendable(files: list[_File], own_prefix: str, share: int) -> Iterator[_File]:
    """Yields what may go, in order: any thread's stale files, then this one's fresh files while it has over `share`."""
    stale = set()
    for file in _stale(files):
        stale.add(file)
        yield file
    own = [file for file in files if file.path.startswith(own_prefix) and file not in stale]
    held = sum(file.size for file in own)
    for file in sorted(own, key=lambda file: (file.size < _SMALL_BYTES, file.changed)):
        if held <= share:
            return
        held -= file.size
        yield file


def _stale(files: list[_File]) -> Iterator[_File]:
    fresh_from = time.time() - FRESH_SECONDS
    yield from sorted((file for file in files if file.changed < fresh_from), key=lambda file: file.changed)


def _delete(files: Iterator[_File], wanted: int) -> int:
    freed = 0
    while freed < wanted and (file := next(files, None)):
        with suppress(OSError):
            os.unlink(file.path)
            freed += file.size
    return freed


def _unexpired(home: Path) -> list[_File]:
    """Deletes the files and the empty folders that are too old, and lists the rest. Others may be doing the same."""
    files, oldest = [], time.time() - KEEP_SECONDS
    for folder in _entries(home / DIRECTORY):
        is_empty = True
        for entry in () if folder.is_symlink() else _entries(folder):
            is_empty = False
            with suppress(OSError):
                if (found := entry.stat(follow_symlinks=False)).st_mtime < oldest:
                    os.unlink(entry)
                else:
                    files.append(_File(found.st_mtime, found.st_size, entry.path))
        with suppress(OSError):
            if is_empty and folder.stat().st_mtime < oldest:  # a newer one may be mounted in a sandbox
                os.rmdir(folder)
    return files


def _entries(directory: os.PathLike[str]) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(directory) as entries:
        yield from entries


def _charge(home: Path, size: int) -> tuple[int, float]:
    """Takes `size` off the allowance. Returns what is left, and when a sweep last failed to make room on the disk."""
    with _recording, suppress(OSError, struct.error), open(home / ALLOWANCE, "r+b", buffering=0) as file:
        allowance, in_vain_at = _RECORD.unpack(file.read(_RECORD.size))
        os.pwrite(file.fileno(), _RECORD.pack(allowance - size, in_vain_at), 0)
        return allowance - size, in_vain_at
    return -1, 0


def _note(home: Path, allowance: int, in_vain_at: float) -> None:
    with _recording, suppress(OSError), open(os.open(home / ALLOWANCE, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(_RECORD.pack(allowance, in_vain_at))
