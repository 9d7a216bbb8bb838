"""The lines that arrive on a descriptor, handed on in order even where a heavy one takes time to read."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from moorage.rpc import heavy
from moorage.rpc.lines import LineSplitter
from moorage.runtime.streams import Reader
from moorage.runtime.tasks import Tasks


class Intake:
    """Reads a descriptor, which it owns. While a heavy line is read it reads no more, and holds back what follows."""

    def __init__(
        self,
        fd: int,
        on_line: Callable[[bytes], None],
        on_heavy: Callable[[list[bytes]], Coroutine[Any, Any, None]],
        on_overlong: Callable[[bytes, bytes, bool], None],
        on_end: Callable[[], None],
        on_chunk: Callable[[float], None] | None = None,
    ) -> None:
        """`on_overlong` gets a line's two ends, and whether it was too long for the memory rather than for the limit.

        `on_chunk` is told after each read how many seconds its lines took.
        """
        self._on_line, self._on_heavy, self._on_chunk = on_line, on_heavy, on_chunk
        self._tasks = Tasks()
        self._is_busy = False
        self._held: deque[Callable[[], None]] = deque()
        """At most the lines of one read, or of what was left in a pipe at its writer's exit."""
        self._lines = LineSplitter(
            self._line,
            lambda head, tail: self.in_turn(partial(on_overlong, head, tail, False)),
            on_long=lambda chunks: self.in_turn(partial(self._long, chunks)),
            on_given_up=lambda head, tail: self.in_turn(partial(on_overlong, head, tail, True)),
        )
        on_data = self._timed if on_chunk else self._lines.feed
        self.reader = Reader(fd, on_data, partial(self.in_turn, on_end), self._lines.give_up)

    def in_turn(self, step: Callable[[], None]) -> None:
        """Calls `step` once all the lines so far have been handed on."""
        if self._is_busy:
            self._held.append(step)
        else:
            step()

    def close(self) -> None:
        self.reader.close()
        self._held.clear()
        self._tasks.cancel()

    def _timed(self, data: bytes) -> None:
        assert self._on_chunk
        began = time.monotonic()
        self._lines.feed(data)
        self._on_chunk(time.monotonic() - began)

    def _line(self, line: bytes) -> None:
        if self._is_busy:
            self._held.append(partial(self._on_line, line))
        else:
            self._on_line(line)

    def _long(self, chunks: list[bytes]) -> None:
        if (line := heavy.light(chunks)) is not None:
            self._on_line(line)
            return
        self._is_busy = True
        self.reader.pause()
        self._tasks.start(self._on_heavy(chunks)).add_done_callback(self._go_on)

    def _go_on(self, _: asyncio.Task[None]) -> None:
        self._is_busy = False
        while self._held and not self._is_busy:
            self._held.popleft()()
        if self._on_chunk:
            self._on_chunk(0)
        if not self._is_busy:
            self.reader.resume()
