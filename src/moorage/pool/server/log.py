"""A server's log file, which all its processes share."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from moorage.domain.secrets import redact
from moorage.files.disk import room_at

FILE_BYTES = 1 << 20
BYTES_PER_SECOND = 64 * 1024
LONGEST_LINE = 16 * 1024
KEPT_FILES = 200
KEEP_SECONDS = 30 * 24 * 3600
_PREFIX_BYTES = 40


class ServerLog:
    """Appends to a server's log with secrets hidden. A flood is left out, and a full disk fails no server."""

    def __init__(self, path: str, secrets: Callable[[], list[str]]) -> None:
        self.path, self._secrets = path, secrets
        self._second, self._room, self._left_out = 0, 0, 0

    def write(self, source: str, lines: Sequence[str]) -> None:
        if (second := int(time.time())) != self._second:
            self._second, self._room = second, BYTES_PER_SECOND
        kept = []
        for line in lines:
            # Whole or not at all: half a secret would not be recognised as one.
            line = line if len(line) <= LONGEST_LINE else f"[a line of {len(line)} characters is left out]"
            self._room -= len(line) + _PREFIX_BYTES
            if self._room < 0:
                break
            kept.append(line)
        if kept:
            gap = [f"[{self._left_out} lines came too fast, and are left out]"] if self._left_out else []
            self._left_out = 0
            self._append(source, "\n".join([*gap, *kept]))
        self._left_out += len(lines) - len(kept)

    def _append(self, source: str, text: str) -> None:
        secrets = [line for secret in self._secrets() for line in secret.splitlines()]
        prefix = f"{time.strftime('%Y-%m-%d %H:%M:%S')} [{source}] "
        data = "".join(f"{prefix}{line}\n" for line in redact(text, secrets).split("\n")).encode(errors="replace")
        with suppress(OSError):
            directory = os.path.dirname(self.path)
            if room_at(os.path.dirname(directory)).is_low:  # the rest is the store's
                return
            if not os.path.exists(self.path):
                os.makedirs(directory, 0o700, exist_ok=True)
                prune(directory)
            elif os.path.getsize(self.path) + len(data) > FILE_BYTES:
                os.replace(self.path, self.path + ".1")
            with open(self.path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(data)


def prune(directory: str) -> None:
    """Deletes the logs that are old or too many, and leaves room for one more."""
    with suppress(OSError):
        newest_first = sorted(os.scandir(directory), key=lambda entry: -entry.stat().st_mtime)
        for rank, entry in enumerate(newest_first, 1):
            if entry.is_file() and (rank >= KEPT_FILES or entry.stat().st_mtime < time.time() - KEEP_SECONDS):
                os.unlink(entry.path)
