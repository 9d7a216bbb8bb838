"""The directories that confined commands and edits have lately been able to write, in any process of one home."""

import asyncio
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, json

from moorage.domain.errors import ConfigError
from moorage.files.atomic import rewrite

KEPT_DAYS = 7
"""Not for good, or one thread in the user's home directory would cost all later ones their login."""


class WritableFolders:
    """Knows the last day on which each directory was writable. Its file carries that over a restart."""

    def __init__(self, home: Path) -> None:
        self._path = home / "writable.json"
        self._own: dict[str, int] = {}
        """What this process has noted, which holds even if the file cannot be written."""

    async def note(self, paths: Iterable[str]) -> None:
        today = _today()
        if new := {path: today for path in paths if self._own.get(path) != today}:
            self._own = self._own | new
            await asyncio.to_thread(self._save)

    def recent(self) -> dict[str, int]:
        """Gives each directory with its day. It blocks."""
        days = {}
        with suppress(OSError, DecodeError, UnicodeError):
            kept = json.decode(self._path.read_bytes(), type=list[tuple[bytes, int]])
            days = {os.fsdecode(path): day for path, day in kept if day >= _today() - KEPT_DAYS}
        return days | {path: max(day, days.get(path, 0)) for path, day in self._own.items()}

    def _save(self) -> None:
        with suppress(ConfigError):  # as bytes, since a path need not be valid text
            rewrite(self._path, lambda: json.encode([(os.fsencode(path), day) for path, day in self.recent().items()]))


def _today() -> int:
    return int(time.time() // 86_400)
