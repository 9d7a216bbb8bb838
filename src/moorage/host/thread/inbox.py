"""Starting the turns of a thread's stored queue, one after another."""

import asyncio
from collections.abc import Callable

from moorage.domain.commands import StartNext
from moorage.domain.errors import ConfigError, StoreError
from moorage.domain.events import Event, Notice
from moorage.domain.settings import ThreadSettings
from moorage.host.thread.journal import Journal

_RETRY_SECONDS = 1
_WAITING = (
    "The input waits, since this thread has no client's environment. It will run when you open the thread with "
    "`moorage attach` or in an editor, or when you resume it after `moorage login`. {}"
)


class Inbox:
    """Starts queued inputs as turns, and tries again for as long as the store refuses."""

    def __init__(
        self, journal: Journal, settings: Callable[[], ThreadSettings], tell: Callable[[Notice], None]
    ) -> None:
        """`settings` gives those of the next turn, or raises ConfigError if it has to wait for a client."""
        self._journal, self._settings, self._tell = journal, settings, tell
        self._starting: asyncio.Future[list[Event]] | None = None
        self._retry: asyncio.TimerHandle | None = None
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        if self._retry:
            self._retry.cancel()

    def start_next(self) -> None:
        """Starts the turn of the oldest queued input, if the thread is idle."""
        state = self._journal.state
        if state.active or not state.waiting or (self._starting and not self._starting.done()):
            return
        try:
            self._starting = self._journal.submit(StartNext(self._settings()))
        except ConfigError as error:
            self._tell(Notice(_WAITING.format(error), until="progress"))
        else:
            self._starting.add_done_callback(self._started)

    def _started(self, start: asyncio.Future[list[Event]]) -> None:
        error, earlier, self._retry = start.exception(), self._retry, None
        if earlier:
            earlier.cancel()
        if isinstance(error, StoreError) and not self._is_closed:
            self._retry = asyncio.get_running_loop().call_later(_RETRY_SECONDS, self.start_next)
            if not earlier:
                self._tell(Notice(f"The queued input waits until its turn can be stored. {error}", until="progress"))
        elif error:
            self._tell(
                Notice(f"The queued input could not be started. {error} Then resume the thread.", until="progress")
            )
