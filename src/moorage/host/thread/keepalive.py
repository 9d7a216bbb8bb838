"""The timer that unloads a thread which nobody needs."""

import asyncio
from collections.abc import Callable


class KeepAlive:
    """Calls `unload` once its thread has gone unneeded for a while."""

    def __init__(self, unload: Callable[[], None]) -> None:
        self._unload = unload
        self._timer: asyncio.TimerHandle | None = None
        self._was_needed = self._has_commands = False
        self.has_expired = False

    @property
    def is_spare(self) -> bool:
        """Whether the thread only waits to be unloaded. One whose first viewer is still to attach is not spare."""
        return self._was_needed and self._timer is not None and not self._has_commands

    def update(self, is_needed: bool, delay: float, *, has_commands: bool) -> None:
        """The wait begins anew when the last background command ends, since `delay` is then another."""
        if has_commands != self._has_commands:
            self._has_commands = has_commands
            self.cancel()
        if is_needed:
            self._was_needed = True
            self.cancel()
        elif not self._timer:
            self._timer = asyncio.get_running_loop().call_later(delay, self._expire)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _expire(self) -> None:
        self.has_expired = True
        self._unload()
