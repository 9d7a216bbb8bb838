"""Taking an output on the event loop as it comes, while a system thread saves it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from moorage.tools.output.excerpt import Excerpt
from moorage.tools.output.spill import Spill, SpillFile

PATIENCE = 10
NO_MEMORY = "moorage ran out of memory"

_BATCH_BYTES = 256 << 10
_BACKLOG_BYTES = 4 << 20
# A thread of its own, so that a slow disk holds up no other work. Each recording has at most two batches in its queue.
_saver = ThreadPoolExecutor(1)


class Recording:
    """The excerpt of an output that is still coming, and the file that has the whole of it."""

    def __init__(self, budget: int, spill: Spill, on_caught_up: Callable[[], None]) -> None:
        """`on_caught_up` is called when it is no longer behind."""
        self._excerpt, self._file, self._on_caught_up = Excerpt(budget), SpillFile(spill), on_caught_up
        self._backlog: list[bytes] = []
        self._backlog_size = 0
        self._saving: asyncio.Future[None] | None = None
        self._has_begun = False
        self._why_stopped: str | None = None

    @property
    def is_stopped(self) -> bool:
        """Whether the file takes no more."""
        return bool(self._why_stopped or self._file.why_stopped)

    @property
    def is_behind(self) -> bool:
        """Whether the source should wait for the disk. It never has to for output that is dropped."""
        return self._backlog_size >= _BACKLOG_BYTES

    def add(self, data: bytes, *, is_shown: bool = True) -> None:
        try:
            to_save = self._excerpt.add(data) if is_shown else self._excerpt.skip(data)
        except MemoryError:
            self._file.why_stopped = NO_MEMORY
            return
        if to_save and not self.is_stopped:
            self._backlog.append(to_save)
            self._backlog_size += len(to_save)
            if self._backlog_size >= _BATCH_BYTES and not self._saving:
                self._save_backlog()

    def stop(self, why: str) -> None:
        """Saves nothing beyond what it has been given so far."""
        self._why_stopped = self._why_stopped or why

    async def finish(self) -> str:
        """Gives the text for the model, once the file that it names is complete."""
        if self._backlog or self._has_begun:
            if last := self._save_backlog():
                await asyncio.wait([last], timeout=PATIENCE)
            if last and not last.done():
                self._file.why_stopped = "the disk of moorage's home is too slow"
        self._file.why_stopped = self._file.why_stopped or self._why_stopped
        return self._excerpt.finish(self._file)

    def discard(self) -> None:
        """Gives up an output that nobody will be told of."""
        self._file.why_stopped = "it was discarded"
        self._backlog, self._backlog_size = [], 0
        if self._has_begun:
            self._has_begun = False
            with suppress(RuntimeError):
                _saver.submit(self._file.delete)

    def _save_backlog(self) -> asyncio.Future[None] | None:
        batch, self._backlog, self._backlog_size = self._backlog, [], 0
        try:
            self._saving = asyncio.get_running_loop().run_in_executor(_saver, self._write, batch)
        except RuntimeError:  # its thread could not start
            self._file.why_stopped = NO_MEMORY
            return None
        self._has_begun = True
        self._saving.add_done_callback(self._saved)
        return self._saving

    def _write(self, batch: list[bytes]) -> None:
        try:
            if batch:
                self._file.append(b"".join(batch))
            self._file.confirm()
        except MemoryError:
            self._file.why_stopped = NO_MEMORY

    def _saved(self, saving: asyncio.Future[None]) -> None:
        if saving is self._saving:
            self._saving = None
            if self._backlog_size >= _BATCH_BYTES:
                self._save_backlog()
            self._on_caught_up()
