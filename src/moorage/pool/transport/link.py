"""What a connection needs of the way to a server, be it pipes or HTTP."""

import asyncio
from abc import ABC, abstractmethod
from contextvars import ContextVar
from typing import Protocol

from moorage.domain.errors import ServerError
from moorage.pool.server.resolved import ResolvedServer
from moorage.rpc.peer import Handler, Peer
from moorage.wire.bulk import RawJson
from moorage.wire.jsonrpc import RequestId
from moorage.wire.mcp import JsonObject

CAUSE: ContextVar[RequestId | None] = ContextVar("cause", default=None)
"""While a server's message is handled: the request on whose HTTP stream it came."""


class CutOffError(ServerError):
    """The server went away, or dropped the request, which it may have carried out."""


class NotTakenError(ServerError):
    """The session was over, so the server has not acted on the request, and the next session may be sent it."""


class LinkOwner(Handler, Protocol):
    """Takes what a server sends over a link, and hears when its session is over."""

    def on_session_over(self, why: str) -> None: ...


class Link(ABC):
    """Carries JSON-RPC to one process or session. It ends once, and `ended` then holds the reason."""

    peer: Peer

    def __init__(self, server: ResolvedServer) -> None:
        self.server = server
        self.is_open = True
        self.offers_roots = False
        """An older server is told that its client has roots, though the definition gives none."""
        self.ended: asyncio.Future[ServerError] = asyncio.get_running_loop().create_future()

    @property
    def pid(self) -> int | None:
        return None

    def error(self, what: str, *, with_stderr: bool = True) -> ServerError:
        return ServerError(self.server.describe(what))

    def request(
        self, method: str, params: JsonObject, request_id: RequestId | None = None, tool: JsonObject | None = None
    ) -> asyncio.Future[RawJson]:
        """Sends a request as `Peer.request` does. `tool` is the definition of the tool that is called."""
        return self.peer.request(method, params, request_id)

    def cancel(self, request_id: RequestId) -> None:
        self.peer.notify("notifications/cancelled", {"requestId": request_id, "reason": "The caller gave up"})

    def initialized(self, version: str) -> None:
        """Ends the handshake of an older version."""
        self.peer.notify("notifications/initialized", {})

    def end(self, error: ServerError) -> None:
        """Closes the link, and fails every request with `error`."""
        if not self.ended.done():
            self.is_open = False
            self.ended.set_result(error)
            self.peer.fail(error)
            self._close()

    @abstractmethod
    async def wait_gone(self) -> None: ...

    @abstractmethod
    def _close(self) -> None: ...
