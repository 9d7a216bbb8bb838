"""How much room the home's disk has, and what in the home takes it."""

import os
import stat
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from moorage.home import find_home

RESERVE_BYTES = 256 << 20
"""What saved output leaves to the store. The largest message fits, in its write-ahead log and in its file."""

PRUNING = "`moorage threads prune` deletes old threads, by age or size, and gives their room back."
STORE = "threads.db"

_FULL_BYTES = 1 << 20
_BYTES_PER_INODE = 256 << 10
_ERROR_SECONDS = 0.3
_FILES_AT_A_TIME = 200
_MOST_NAMED = 5
_MANY_FILES = 256
_BLOCK_BYTES = 4096
_DISPENSABLE = {
    "spill": "saved output",
    "tmp": "threads' temporary files",
    "package-caches": "commands' downloads",
    "logs": "servers' logs",
}


class Room(NamedTuple):
    """The bytes that a disk has free, and how many of them are kept for the store."""

    free: int
    reserve: int

    @property
    def is_full(self) -> bool:
        return self.free < _FULL_BYTES

    @property
    def is_low(self) -> bool:
        """Whether most of the reserve is gone, so that even logs have to do without."""
        return self.free < self.reserve // 4


class Usage(NamedTuple):
    """What the entries of a directory take."""

    sizes: dict[str, int]
    """The bytes of each entry by its name, which for a folder ends in a slash."""
    counts: dict[str, int]
    """How many files each has."""
    unfinished: set[str]
    """The folders that there was no time to count to the end."""


def room_at(path: str | Path) -> Room:
    """Raises OSError. A disk that is running out of inodes counts as running out of bytes."""
    disk = os.statvfs(path)
    if not disk.f_blocks:  # it has no size to tell, as a ramfs
        return Room(1 << 60, RESERVE_BYTES)
    free, size = disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize
    if disk.f_files:
        free, size = min(free, disk.f_favail * _BYTES_PER_INODE), min(size, disk.f_files * _BYTES_PER_INODE)
    return Room(free, min(RESERVE_BYTES, size // 2))


def is_full(path: str | Path) -> bool:
    try:
        return room_at(path).is_full
    except OSError:
        return False


def why_full(directory: str | Path) -> str:
    """If the directory is the home and its disk is full, gives sentences on what fills it, each after a space."""
    if str(directory) != find_home() or not is_full(directory):
        return ""
    return f" The disk of {directory} is full.{what_fills(directory)}"


def what_fills(home: str | Path) -> str:
    """Gives sentences on what fills the home and how to make room, each after a space. It blocks for a moment."""
    usage = measure(home, _ERROR_SECONDS)
    return f" {describe(usage)} {advice(usage)}"


def measure(directory: str | Path, seconds: float) -> Usage:
    """Adds up each entry, and blocks meanwhile. They take turns, so that one vast folder does not hide the others."""
    deadline, seen = time.monotonic() + seconds, set[int]()
    walks = deque((entry.name + "/" * _is_folder(entry), _sizes_below(entry, seen)) for entry in _entries(directory))
    sizes, counts = ({name: 0 for name, _ in walks} for _ in range(2))
    while walks and time.monotonic() < deadline:
        name, walk = walks.popleft()
        sizes[name] += sum(found := list(islice(walk, _FILES_AT_A_TIME)))
        counts[name] += len(found)
        if len(found) == _FILES_AT_A_TIME:
            walks.append((name, walk))
    return Usage(sizes, counts, {name for name, _ in walks})


def describe(usage: Usage) -> str:
    """Words the home's size and its largest entries."""
    parts = [_entry_in_words(usage, name) for name in _largest(usage)]
    total = f"{'over ' * bool(usage.unfinished)}{in_units(sum(usage.sizes.values()))}"
    return f"The home takes {total}{': ' * bool(parts)}{', '.join(parts)}."


def advice(usage: Usage) -> str:
    """Says how to make room, naming those of the largest entries that can go."""
    large = [name for name in _largest(usage) if _weight(usage, name) >= _FULL_BYTES or name in usage.unfinished]
    spare = [f"{name} ({_DISPENSABLE[name[:-1]]})" for name in large if name[:-1] in _DISPENSABLE]
    fixes = [f"Deleting what is in {' or '.join(spare)} makes room, and loses no thread."] if spare else []
    if any(name.startswith(STORE) for name in large):
        fixes.append(f"{PRUNING} It needs some 200 KiB to begin.")
    return " ".join(fixes) or "Make room on that disk, or move the home to a larger one and set MOORAGE_HOME."


def in_units(size: int) -> str:
    if size >= 1 << 30:
        return f"{size / (1 << 30):.1f} GiB"
    return f"{size >> 20} MiB" if size >= 1 << 20 else f"{size >> 10} KiB"


def _largest(usage: Usage) -> list[str]:
    names = sorted(usage.sizes, key=lambda name: _weight(usage, name), reverse=True)
    return [name for name in names[:_MOST_NAMED] if _weight(usage, name)]


def _weight(usage: Usage, name: str) -> int:
    """Many empty files fill a disk too, by taking its inodes."""
    return max(usage.sizes[name], (usage.counts[name] - 1) * _BLOCK_BYTES, 0)


def _entry_in_words(usage: Usage, name: str) -> str:
    files = f" in {usage.counts[name]} files" if usage.counts[name] >= _MANY_FILES else ""
    return f"{name} {'over ' * (name in usage.unfinished)}{in_units(usage.sizes[name])}{files}"


def _sizes_below(top: os.DirEntry[str], seen: set[int]) -> Iterator[int]:
    """Yields what each file takes. It follows no link, and counts a file with several names once."""
    pending = [iter([top])]
    while pending:
        if (entry := next(pending[-1], None)) is None:
            pending.pop()
            continue
        with suppress(OSError):
            found = entry.stat(follow_symlinks=False)
            if stat.S_ISDIR(found.st_mode):
                pending.append(_entries(entry.path))
            elif found.st_nlink > 1:
                if found.st_ino in seen:
                    continue
                seen.add(found.st_ino)
            yield found.st_blocks * 512


def _entries(directory: str | Path) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(directory) as entries:
        yield from entries


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False)
