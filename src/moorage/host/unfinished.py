"""Copies of what open items have streamed, so that a crash does not take the output so far with it."""

from __future__ import annotations

import asyncio
import logging
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from moorage.runtime.tasks import Tasks
from moorage.wire.codec import encode

if TYPE_CHECKING:
    from moorage.host.thread.journal import Journal

_KEPT_CHARACTERS = 64 * 1024
_FIRST_SECONDS = 0.25
"""An item that ends sooner costs nothing."""
_REST_SECONDS = 0.75

log = logging.getLogger(__name__)


class Unfinished:
    """Keeps a file for each thread that is streaming, at most about a second behind. It is not synced."""

    def __init__(self, home: Path) -> None:
        self._directory = home / "unfinished"
        self._due: dict[str, Journal] = {}
        self._with_file: set[str] = set()
        self._tasks = Tasks()
        self._is_saving = False

    def note(self, journal: Journal) -> None:
        """Takes note that an item has streamed or ended."""
        if not journal.state.is_ephemeral and (journal.is_streaming or journal.state.id in self._with_file):
            self._due[journal.state.id] = journal
            if not self._is_saving:
                self._is_saving = True
                self._tasks.start(self._save())

    async def read(self, thread_id: str) -> dict[str, str]:
        """Gives what a thread's last owner had streamed, by the ids of the items."""
        try:
            data = await asyncio.to_thread(self._path(thread_id).read_bytes)
            self._with_file.add(thread_id)
            return msgspec.json.decode(data, type=dict[str, str])
        except (OSError, ValueError):
            return {}

    def discard(self, thread_id: str) -> None:
        self._due.pop(thread_id, None)
        self._with_file.discard(thread_id)
        self._write({thread_id: {}})

    async def close(self) -> None:
        await self._tasks.close()
        self._write(self._take_due())

    async def _save(self) -> None:
        try:
            while self._due:
                await asyncio.sleep(_FIRST_SECONDS)
                if texts := self._take_due():
                    await asyncio.to_thread(self._write, texts)
                    await asyncio.sleep(_REST_SECONDS)
        finally:
            self._is_saving = False

    def _take_due(self) -> dict[str, dict[str, str]]:
        due, self._due = self._due, {}
        texts = {key: journal.streamed_tails(_KEPT_CHARACTERS) for key, journal in due.items()}
        texts = {key: each for key, each in texts.items() if each or key in self._with_file}
        self._with_file = self._with_file.difference(texts) | {key for key, each in texts.items() if each}
        return texts

    def _write(self, texts: dict[str, dict[str, str]]) -> None:
        for thread_id, streamed in texts.items():
            path = self._path(thread_id)
            draft = path.with_suffix(".new")
            try:
                if streamed:
                    self._directory.mkdir(mode=0o700, exist_ok=True)
                    draft.write_bytes(encode(streamed))
                    draft.replace(path)
                else:
                    path.unlink(missing_ok=True)
            except OSError as error:
                log.debug("cannot write %s: %s", path, error.strerror)
            with suppress(OSError):
                draft.unlink()

    def _path(self, thread_id: str) -> Path:
        return self._directory / f"{thread_id}.json"
