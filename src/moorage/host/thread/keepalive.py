"""The timer that unloads a thread which nobody needs."""

import asyncio
from collections.abc import Callable


class KeepAlive:
    """Calls `unload` once its thread has gone unneeded for a while."""

    def __init__(self, unload: Callable[[], None]) -> None:
        self._unload = unload
        self._timer: asyncio.TimerHandle | None = None
        self._was_needed = False

    @property
    def is_spare(self) -> bool:
        """Whether the thread only waits to be unloaded. One whose first viewer is still to attach is not spare."""
        return self._was_needed and self._timer is not None

    def update(self, is_needed: bool, delay: float) -> None:
        if is_needed:
            self._was_needed = True
            self.cancel()
        elif not self._timer:
            self._timer = asyncio.get_running_loop().call_later(delay, self._unload)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
