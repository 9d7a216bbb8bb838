"""The daemon's event loop, whose time and timers are those of `clock.py`.

So every wait on it, a library's too, leaves out the time in which the daemon could not run.
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any

import uvloop

from moorage.runtime.clock import clock

_LOOKS = 8
"""How often the clock is read in the course of the shortest timer. An idle daemon has only long timers, or none."""
_LEAST_STRIDE = 1.0
_RESOLUTION = 0.001
_real_timer = uvloop.Loop.call_later


class _Timer:
    """A timer that waits on if the clock has not reached its time. It stands in for asyncio's TimerHandle."""

    __slots__ = ("_is_cancelled", "_loop", "_real", "_when", "delay")

    def __init__(
        self, loop: "Loop", delay: float, callback: Callable[..., object], args: Any, context: Context | None
    ) -> None:
        self._loop, self._is_cancelled = loop, False
        self._when, self.delay = (now := clock.now()) + delay, delay
        self._real = _real_timer(loop, delay, self._fire, callback, args, context=context)
        loop.timers.add(self)
        if (until_look := loop.looks_at - now) > _LEAST_STRIDE and until_look * _LOOKS > delay:
            loop.look_in_time_for(delay)

    def when(self) -> float:
        return self._when

    def cancelled(self) -> bool:
        return self._is_cancelled

    def cancel(self) -> None:
        self._is_cancelled = True
        self._real.cancel()
        self._loop.timers.discard(self)

    def _fire(self, callback: Callable[..., object], args: Any) -> None:
        if (left := self._when - clock.now()) > _RESOLUTION:
            self._real = _real_timer(self._loop, left, self._fire, callback, args)
        else:
            self._loop.timers.discard(self)
            callback(*args)


class Loop(uvloop.Loop):
    """uvloop on the clock that stands still. Its `call_at`, and so each of asyncio's timeouts, uses `call_later`."""

    def __init__(self) -> None:
        super().__init__()
        self.timers: set[_Timer] = set()
        self.looks_at = float("inf")
        self._next_look: asyncio.TimerHandle | None = None

    time = staticmethod(clock.now)

    def call_later(  # type: ignore[override]
        self, delay: float, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> Any:
        if delay < _RESOLUTION:
            return _real_timer(self, delay, callback, *args, context=context)
        return _Timer(self, delay, callback, args, context)

    def look_in_time_for(self, delay: float) -> None:
        if self._next_look:
            self._next_look.cancel()
        seconds = clock.next_look(max(delay / _LOOKS, _LEAST_STRIDE))
        self.looks_at, self._next_look = clock.now() + seconds, _real_timer(self, seconds, self._look)

    def _look(self) -> None:
        if self.timers:
            self.look_in_time_for(min(timer.delay for timer in self.timers))
        else:
            self.looks_at = float("inf")
            clock.rest()


def run_loop(main: Coroutine[Any, Any, None]) -> None:
    try:
        uvloop.run(main, loop_factory=Loop)
    finally:
        clock.rest()


def call_in_real_time(seconds: float, callback: Callable[..., object], *args: Any) -> asyncio.TimerHandle:
    """Sets a timer for which a stop counts, as it must where another machine keeps the same deadline."""
    loop = asyncio.get_running_loop()
    if isinstance(loop, Loop):
        return _real_timer(loop, seconds, callback, *args)
    return loop.call_later(seconds, callback, *args)
