"""What the pool needs of whoever holds a lease. A connection knows leases, never threads."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from msgspec import Struct

from moorage.domain.events import Answer, ServerNews
from moorage.wire.jsonrpc import METHOD_NOT_FOUND, RpcError
from moorage.wire.mcp import ELICIT, JsonObject, elicit_result

Ask = Callable[[str, JsonObject], Awaitable[Answer]]
"""Puts a server's question to the user, given the server's name and the request's params."""

Serve = Callable[[str, JsonObject], Awaitable[JsonObject]]
"""Gives the result of a server's request, from its method and params. Raises RpcError to refuse."""


class Holder(Protocol):
    """A thread or an agent, as the pool sees it."""

    sharing_on: bool

    @property
    def label(self) -> str: ...

    def serving(self, server: str) -> Serve:
        """Returns what answers those requests of the server that no call of this holder's is waiting on."""

    def tell(self, news: ServerNews) -> None: ...


class Caller(Struct, frozen=True):
    """Who waits for one request."""

    serve: Serve
    on_progress: Callable[[JsonObject], None] | None = None
    capabilities: JsonObject | None = None
    """Those of an MCP client, which is told what a server wants in the server's own words where it can be."""
    is_stateless: bool = False


def by_asking(server: str, ask: Ask) -> Serve:
    """Returns a `Serve` that puts questions to the user, and refuses any other request."""

    async def serve(method: str, params: JsonObject) -> JsonObject:
        if method != ELICIT:
            raise not_offered(method)
        return elicit_result(params, await ask(server, params))

    return serve


def not_offered(method: object) -> RpcError:
    return RpcError(METHOD_NOT_FOUND, f"moorage does not offer {str(method)[:50]}")


def unanswered(method: str, action: str, why: str) -> JsonObject:
    """Returns the result for a question that nobody answers. Any other request has none, and so fails."""
    if method != ELICIT:
        raise RpcError(-1, why)  # the code that MCP gives a user's refusal
    return {"action": action}
