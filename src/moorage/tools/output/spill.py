"""Files for what the model cannot be shown whole. A thread's own directory is readable from inside its sandbox."""

import os
import zlib
from contextlib import suppress
from pathlib import Path

from moorage.tools.output import room

MAX_FILE_BYTES = 128 << 20
PIECE_BYTES = 1 << 20

_DELETED = "their file was deleted meanwhile"


class Spill:
    """One thread's saved outputs, in a folder that its forks share. Saving and discarding block."""

    def __init__(self, home: Path, lineage: str, thread_id: str = "") -> None:
        self.home = home
        self._path = home / room.DIRECTORY / lineage  # a fork's history names its ancestors' files
        self.prefix = f"{self._path}/{zlib.crc32(thread_id.encode()) & 0xFFFF:04x}"
        """How the paths of this thread's own files begin."""

    def directory(self) -> Path:
        self._path.mkdir(0o700, parents=True, exist_ok=True)
        return self._path

    def save(self, data: bytes, suffix: str) -> str:
        """Writes a new file, and returns its path. Raises OSError, and then leaves no part of it."""
        file = SpillFile(self, suffix)
        try:
            file.write(data)
        except OSError:
            file.delete()
            raise
        return file.path

    def exists(self) -> bool:
        return self._path.exists()

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            self._path.rmdir()

    def discard(self) -> None:
        with suppress(OSError), os.scandir(self._path) as entries:
            for entry in entries:
                with suppress(OSError):
                    os.unlink(entry)
        self.remove_if_empty()


class SpillFile:
    """One saved output. Its file is made at the first write, and is closed between writes so that deleting frees it."""

    def __init__(self, spill: Spill, suffix: str = "txt") -> None:
        self._spill = spill
        self.path = f"{spill.prefix}{os.urandom(4).hex()}.{suffix}"
        self.size = 0
        self.why_stopped: str | None = None
        """Why it takes no more."""

    def append(self, data: bytes) -> None:
        """Adds as much as the limit and the disk allow."""
        if self.why_stopped:
            return
        fitting = memoryview(data)[: MAX_FILE_BYTES - self.size]
        try:
            self.write(fitting)
        except OSError as error:
            self.why_stopped = _DELETED if isinstance(error, FileNotFoundError) else error.strerror or str(error)
            if not isinstance(error, room.NoRoomError):  # as under a quota, where it has taken the last byte
                self.delete()
        else:
            if len(fitting) < len(data):
                self.why_stopped = f"a saved output has at most {MAX_FILE_BYTES >> 20} MiB"

    def write(self, data: bytes | memoryview) -> None:
        """Adds all of it. Raises OSError."""
        for start in range(0, len(data) or 1, PIECE_BYTES):
            piece = memoryview(data)[start : start + PIECE_BYTES]
            room.admit(self._spill.home, self.path, self._spill.prefix, self.size, len(piece))
            if not self.size:
                self._spill.directory()
            flags = os.O_WRONLY | os.O_APPEND | (0 if self.size else os.O_CREAT)
            with open(os.open(self.path, flags, 0o600), "wb") as file:
                file.write(piece)
            self.size += len(piece)

    def confirm(self) -> None:
        """Finds out whether the file has had to make room since it was written."""
        if self.size and not os.path.exists(self.path):
            self.size, self.why_stopped = 0, _DELETED

    def delete(self) -> None:
        self.size = 0
        with suppress(OSError):
            os.unlink(self.path)
