"""A deadline that can be pushed back, and that stands still while a person is being asked."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

MOST_PERIODS = 10


class Deadline:
    """Calls `expire` after `seconds`, unless it is extended, paused or cancelled first."""

    def __init__(self, seconds: float, expire: Callable[[], object]) -> None:
        self._loop = asyncio.get_running_loop()
        self._seconds = seconds
        self._expire: Callable[[], object] | None = expire
        self._latest = self._loop.time() + seconds * MOST_PERIODS
        self._timer = self._loop.call_later(seconds, expire)
        self._pauses = 0

    def extend(self) -> None:
        """Starts the period again, up to MOST_PERIODS in all."""
        self._timer.cancel()
        if self._expire and not self._pauses:
            self._timer = self._loop.call_later(min(self._seconds, self._latest - self._loop.time()), self._expire)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._pauses += 1
        self._timer.cancel()
        began = self._loop.time()
        try:
            yield
        finally:
            self._pauses -= 1
            self._latest += self._loop.time() - began
            self.extend()

    def cancel(self) -> None:
        self._expire = None  # it refers to the call, whose result the cycle would keep until the next collection
        self._timer.cancel()
