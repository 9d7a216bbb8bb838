"""A command's output on its way from the event loop, through a screen, to a recording."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from moorage.tools.output import spill
from moorage.tools.output.recording import NO_MEMORY, Recording
from moorage.wire.screen import Screen, is_plain

MOST_DRAWN_BYTES = 8 << 20
"""How much of one call's output is drawn, apart from plain lines and its end."""

_BINARY_WEIGHT = 8  # it is that much slower to draw than escapes are
_QUICK_BYTES = 2048
_PIECE_BYTES = 16 << 10
_BATCH_BYTES = 128 << 10
_BACKLOG_BYTES = 1 << 20
# Drawing computes, so more threads would only take more turns from the loop. Each display has one batch in the queue.
_drawer = ThreadPoolExecutor(1)


class Display:
    """Gives each call of the model's what its command has shown since the call before.

    Plain lines are taken on the loop, and escapes on a system thread. Of a flood, only the end is drawn.
    """

    def __init__(self, budget: int, saved: spill.Spill, on_caught_up: Callable[[], None], *, is_terminal: bool) -> None:
        """`on_caught_up` is called when it is no longer behind."""
        self._budget, self._spill, self._on_caught_up, self._is_terminal = budget, saved, on_caught_up, is_terminal
        self._screen, self._recording = Screen(is_terminal=is_terminal), Recording(budget, saved, self._wake)
        self._backlog: deque[bytes] = deque()
        self._backlog_size = self._effort = 0
        self._drawing: asyncio.Future[bytes] | None = None
        self._is_taking = self._has_gap = False
        self.size = 0
        """How much the command has printed since the last call."""

    @property
    def is_behind(self) -> bool:
        """Whether the source should wait. It never has to for output that is dropped."""
        if self._drawing or self._is_taking:
            return self._backlog_size >= _BACKLOG_BYTES
        return self._recording.is_behind

    def add(self, data: bytes) -> None:
        self.size += len(data)
        self._backlog.append(data)
        self._backlog_size += len(data)
        self._advance()

    async def take(self, *, is_last: bool) -> str:
        """Gives the text for the model, once the file that it names is complete."""
        self._is_taking = True
        try:
            await self._drawn()
            if self._backlog:
                self._draw(is_quick=self._backlog_size <= _QUICK_BYTES)
                await self._drawn()
            recording, self._recording = self._recording, Recording(self._budget, self._spill, self._wake)
            recording.add(self._screen.take(is_last=is_last))
            self.size, self._effort, self._has_gap = self._backlog_size, 0, False
        finally:
            self._is_taking = False
            self._advance()
            self._wake()
        return await recording.finish()

    def discard(self) -> None:
        """Gives up an output that nobody will be told of."""
        self._backlog.clear()
        self._backlog_size = 0
        self._recording.discard()

    def _advance(self) -> None:
        if self._drawing or self._is_taking or not self._backlog:
            return
        if self._recording.is_stopped or self._effort > MOST_DRAWN_BYTES:
            self._pass_undrawn()
        elif len(self._backlog) == 1 and is_plain(self._backlog[0]):
            self._draw(is_quick=True)
        elif self._backlog_size >= _BATCH_BYTES:
            self._effort += sum(map(_effort, self._backlog))
            self._draw(is_quick=False)

    def _pass_undrawn(self) -> None:
        """Saves output as it came, and keeps only enough to draw the end from."""
        while self._backlog_size - len(self._backlog[0]) >= max(2 * self._budget, _BATCH_BYTES):
            if not self._has_gap:
                self._recording.add(self._screen.take(is_last=True))
                self._screen, self._has_gap = Screen(is_terminal=self._is_terminal), True
            self._recording.add(passed := self._backlog.popleft(), is_shown=False)
            self._backlog_size -= len(passed)

    def _draw(self, *, is_quick: bool) -> None:
        batch, self._backlog, self._backlog_size = self._backlog, deque(), 0
        try:
            if is_quick:
                self._recording.add(self._screen.feed(b"".join(batch)))
            else:
                self._drawing = asyncio.get_running_loop().run_in_executor(_drawer, _fed, self._screen, batch)
                self._drawing.add_done_callback(self._on_drawn)
        except (MemoryError, RuntimeError):  # the second if its thread could not start
            self._recording.stop(NO_MEMORY)
            for dropped in batch:
                self._recording.add(dropped, is_shown=False)

    async def _drawn(self) -> None:
        if self._drawing:
            await asyncio.wait([self._drawing])  # one batch, which waits for nothing but the processor

    def _on_drawn(self, drawing: asyncio.Future[bytes]) -> None:
        self._drawing = None
        try:
            self._recording.add(drawing.result())
        except MemoryError:
            self._recording.stop(NO_MEMORY)
        self._wake()

    def _wake(self) -> None:
        if not self._recording.is_behind:
            self._advance()
            if not self.is_behind:
                self._on_caught_up()


def _effort(data: bytes) -> int:
    return 0 if is_plain(data) else len(data) * (_BINARY_WEIGHT if b"\0" in data else 1)


def _fed(screen: Screen, batch: deque[bytes]) -> bytes:
    """Feeds a screen in pieces, between which the loop gets its turns."""
    data = b"".join(batch)
    return b"".join(screen.feed(data[start : start + _PIECE_BYTES]) for start in range(0, len(data), _PIECE_BYTES))
