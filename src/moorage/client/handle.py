"""A call in progress: the handle that the SDK's user holds, and the state behind it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Generator
from typing import Any, Generic, TypeVar

from moorage.client.errors import CallCancelledError, CallTimeoutError, ClientError
from moorage.client.events import Event, EventStream
from moorage.runtime.tasks import settle

T = TypeVar("T")

CANCEL_SECONDS = 5


class CallState(Generic[T]):
    """The state behind a handle. The outcome can be settled before the work behind it has stopped."""

    def __init__(self, request_id: int) -> None:
        self.request_id = request_id
        self.thread_id: str | None = None
        self.turn_id: str | None = None
        self.stream = EventStream()
        self.outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self.stop: Callable[[], None] | None = None
        """Asks the server to stop, for a call that it can stop."""
        self.is_cancelled = False

    def settle(self, outcome: T | ClientError) -> None:
        settle(self.outcome, outcome)
        self.stream.end()

    def cancel(self) -> None:
        if self.is_cancelled or self.outcome.done():
            return
        self.is_cancelled = True
        if self.stop is None:
            self.settle(CallCancelledError("The call was cancelled. The server may have carried it out."))
            return
        self.stop()
        # Until the server has stopped, a new prompt would join the dying turn.
        unconfirmed = CallCancelledError("The call was cancelled. The server has not said that it stopped.")
        timer = self.outcome.get_loop().call_later(CANCEL_SECONDS, self.settle, unconfirmed)
        self.outcome.add_done_callback(lambda _: timer.cancel())


class Handle(Generic[T]):
    """A call, which is under way from the moment it is made. `await handle` is `await handle.result()`.

    Giving up a wait, by a timeout or by cancelling the task, leaves the call running. `cancel()` ends it.
    """

    def __init__(self, call: CallState[T]) -> None:
        self._call = call

    @property
    def request_id(self) -> int:
        """The JSON-RPC id of the call's request, or of its first if it takes several."""
        return self._call.request_id

    @property
    def thread_id(self) -> str | None:
        """The thread of a call that runs a prompt, once it is known. It stays known if the call fails."""
        return self._call.thread_id

    @property
    def turn_id(self) -> str | None:
        """The turn of a call that runs a prompt, once it is known: at the latest with the turn's first event."""
        return self._call.turn_id

    def done(self) -> bool:
        """Says whether `result` would return or raise at once."""
        return self._call.outcome.done()

    async def result(self, timeout: float | None = None) -> T:
        """Waits for the end of the call, whether or not its events are read. It can be asked any number of times.

        Raises the ClientError that the call failed with, or CallTimeoutError after `timeout` seconds.
        """
        if not self.done():
            await asyncio.wait([self._call.outcome], timeout=timeout)
        if not self.done():
            raise CallTimeoutError(f"The call has not ended in {timeout:g} s. Wait again, or cancel it.")
        return self._call.outcome.result()

    def events(self, timeout: float | None = None) -> AsyncIterator[Event]:
        """Yields the call's events that have not been read yet, until it ends. How it ended is for `result` to say.

        Raises CallTimeoutError if none comes for `timeout` seconds. Only a call that runs a prompt has events.
        """
        return EventIterator(self._call.stream, timeout)

    def cancel(self) -> None:
        """Interrupts the call's turn, or abandons its reply. It does not wait, and does nothing to an ended call.

        `result` then raises CallCancelledError: once the server has stopped, and within five seconds in any case.
        A turn that ended before the server heard of it keeps its result.
        """
        self._call.cancel()

    def __await__(self) -> Generator[Any, None, T]:
        return self.result().__await__()

    def __aiter__(self) -> AsyncIterator[Event]:
        return self.events()


class EventIterator(AsyncIterator[Event]):
    """An iterator over a stream. A generator would seem to have ended after a timeout or a cancelled wait."""

    def __init__(self, stream: EventStream, timeout: float | None) -> None:
        self._stream, self._timeout = stream, timeout

    async def __anext__(self) -> Event:
        if (event := await self._stream.next(self._timeout)) is None:
            raise StopAsyncIteration
        return event
