"""What AppServer and McpAgent have in common."""

from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Mapping
from typing import Any, Generic, Self, TypeVar

from moorage import __version__
from moorage.client.connection import ClientConnection
from moorage.client.events import Approval, Decision, Decline, Event
from moorage.client.handle import EventIterator, Handle
from moorage.client.options import ClientInfo

T = TypeVar("T")
C = TypeVar("C", bound="BaseClient")

CLIENT_INFO = ClientInfo("moorage-sdk", __version__)


class BaseClient:
    """The base of both async clients, which has their raw requests, events, approvals and closing."""

    def __init__(self, connection: ClientConnection, info: Mapping[str, Any]) -> None:
        self._connection, self._info = connection, info

    @property
    def info(self) -> Mapping[str, Any]:
        """The server's reply to `initialize`."""
        return self._info

    def request(self, method: str, params: Mapping[str, Any] | None = None) -> Handle[Any]:
        """Sends any request of the protocol, spelled as on the wire. The result is the reply's JSON."""
        return self._call(method, params or {}, lambda reply: reply)

    def events(self, timeout: float | None = None) -> AsyncIterator[Event]:
        """Yields every event of the connection that has not been read from here yet, until the client is closed.

        Raises TransportError if the connection is lost, and CallTimeoutError if none comes for `timeout` seconds.
        """
        return EventIterator(self._connection.stream, timeout)

    def answer(self, approval: Approval, decision: Decision | Decline) -> bool:
        """Answers an approval, which waits for this under `on_approval="manual"`. Returns False if it is not open."""
        return self._connection.approvals.answer(approval, decision)

    async def close(self, *, interrupt: bool = True) -> None:
        """Interrupts the turns of open handles, disconnects, and ends a spawned process with all that it started.

        The shared daemon is left running, and with `interrupt=False` so are the turns of an AppServer in it. Open
        handles fail with ChannelClosedError. It raises nothing, can be repeated, and goes on if it is cancelled.
        """
        await self._connection.close(interrupt=interrupt)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _call(self, method: str, params: Mapping[str, Any], read: Callable[[Any], T]) -> Handle[T]:
        call = self._connection.new_call()
        sent = self._connection.begin(call, method, params)

        async def work() -> T:
            return read(await self._connection.reply(sent))

        self._connection.run(call, work())
        return Handle(call)


class Opening(Generic[C]):
    """A client that is yet to be opened, as `spawn` and `connect` return it.

    Use it in `async with`, which closes the client at the end; or await it, and call `close` yourself.
    """

    def __init__(self, start: Callable[[], Coroutine[Any, Any, C]]) -> None:
        self._start = start

    def __await__(self) -> Generator[Any, None, C]:
        return self._start().__await__()

    async def __aenter__(self) -> C:
        self._client = await self
        return self._client

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()
