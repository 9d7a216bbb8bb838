"""Files for what the model cannot be shown whole. A thread's own directory is readable from inside its sandbox."""

import os
import time
from contextlib import suppress
from io import BufferedWriter, FileIO
from pathlib import Path

DIRECTORY = "spill"
MAX_FILE_BYTES = 128 << 20
MAX_TOTAL_BYTES = 1 << 30
KEEP_SECONDS = 7 * 24 * 3600


class Spill:
    """The folder of one thread's saved outputs, which its forks share."""

    def __init__(self, home: Path, lineage: str) -> None:
        self._path = home / DIRECTORY / lineage  # a fork's history names its ancestors' files

    def directory(self) -> Path:
        self._path.mkdir(0o700, parents=True, exist_ok=True)
        return self._path

    def new_file(self, suffix: str = "txt") -> FileIO:
        """Opens a new file, after making room for it. Raises OSError."""
        prune(self._path.parent)
        return (self.directory() / f"{os.urandom(4).hex()}.{suffix}").open("xb", buffering=0)

    def save(self, data: bytes, suffix: str) -> str:
        """Writes a new file, and returns its path. Raises OSError."""
        with BufferedWriter(self.new_file(suffix)) as file:  # a bare write may stop short
            file.write(data)
        return str(file.name)

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            self._path.rmdir()

    def discard(self) -> None:
        with suppress(OSError):
            for path in self._path.iterdir():
                path.unlink()
        self.remove_if_empty()


def prune(root: Path) -> None:
    """Deletes the files that are too old or over the total. Other processes may be doing the same."""
    files, total, oldest = [], 0, time.time() - KEEP_SECONDS
    for directory in _entries(root):
        entries = [] if directory.is_symlink() else _entries(directory)
        for entry in entries:
            with suppress(OSError):
                files.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
        with suppress(OSError):
            if not entries and directory.stat().st_mtime < oldest:  # a newer one may be mounted in a sandbox
                os.rmdir(directory)
    for changed, size, path in sorted(files, reverse=True):
        total += size
        if total > MAX_TOTAL_BYTES or changed < oldest:
            with suppress(OSError):
                os.unlink(path)


def _entries(directory: os.PathLike[str]) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(directory))
    except OSError:
        return []
