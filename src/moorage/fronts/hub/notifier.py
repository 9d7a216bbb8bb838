"""Telling a hub's client of changed lists and resources, as far as it has subscribed to them."""

import asyncio
from contextlib import suppress

from msgspec import Struct, field

from moorage.domain.errors import InvalidInputError, MoorageError
from moorage.host.hub.hub import Hub
from moorage.rpc.mcp_server import McpServer, Request
from moorage.wire import mcp
from moorage.wire.mcp import JsonObject, member

MOST_STREAMS = 64
_LISTS = ("tools", "resources", "prompts")


class _Listener(Struct, eq=False):
    """What one stream or session has subscribed to."""

    stream: Request | None
    """None for the session of a client that shook hands."""
    lists: tuple[str, ...]
    resources: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For each URI, its server and what that calls it."""
    is_ready: bool = True


class Notifier:
    """Keeps one client's subscriptions, and sends each notification to the streams or the session that want it."""

    def __init__(self, server: McpServer, hub: Hub) -> None:
        self._server, self._hub = server, hub
        self._session = _Listener(None, _LISTS)
        self._listeners = [self._session]

    async def subscribe(self, uri: str) -> None:
        self._session.resources[uri] = await self._hub.subscribe(uri)

    def unsubscribe(self, uri: str) -> None:
        if owner := self._session.resources.pop(uri, None):
            self._drop(owner)

    async def listen(self, request: Request) -> JsonObject:
        """Serves a stateless client's stream of notifications, until the client cancels it."""
        if len(self._listeners) > MOST_STREAMS:
            raise InvalidInputError(f"There are already {MOST_STREAMS} streams. Cancel some.")
        wanted = member(request.params, "notifications")
        uris = wanted.get("resourceSubscriptions")
        await self._hub.identity()  # which takes the leases that news comes through
        listener = _Listener(request, (), is_ready=False)
        self._listeners.append(listener)
        granted = listener.resources  # so that a stream which ends meanwhile leaves these subscribed
        try:
            for uri in filter(lambda each: isinstance(each, str), uris if isinstance(uris, list) else ()):
                with suppress(MoorageError):
                    granted[uri] = await self._hub.subscribe(uri)
            listener.lists = tuple(name for name in _LISTS if wanted.get(f"{name}ListChanged") is True)
            listener.is_ready = True
            filters: JsonObject = {f"{name}ListChanged": True for name in listener.lists}
            filters |= {"resourceSubscriptions": list(granted)} if granted else {}
            self._tell(listener, "notifications/subscriptions/acknowledged", {"notifications": filters})
            never: asyncio.Future[JsonObject] = asyncio.get_running_loop().create_future()
            return await never
        finally:
            self._listeners.remove(listener)
            for owner in granted.values():
                self._drop(owner)

    def list_changed(self, capability: str) -> None:
        for listener in self._listeners:
            if capability in listener.lists:
                self._tell(listener, f"notifications/{capability}/list_changed", {})

    def updated(self, server: str, params: JsonObject) -> None:
        uri = str(params.get("uri"))
        for listener in self._listeners:
            for shown, (owner, own) in listener.resources.items():
                if listener.is_ready and owner == server and mcp.covers(own, uri):
                    self._tell(listener, "notifications/resources/updated", params | {"uri": shown + uri[len(own) :]})
                    break

    def other(self, method: str, params: JsonObject) -> None:
        self._tell(self._session, method, params)

    def _tell(self, listener: _Listener, method: str, params: JsonObject) -> None:
        meta = {key: value for key, value in member(params, "_meta").items() if key != mcp.META_SUBSCRIPTION}
        meta |= {mcp.META_SUBSCRIPTION: listener.stream.id} if listener.stream else {}
        params = {key: value for key, value in params.items() if key != "_meta"} | ({"_meta": meta} if meta else {})
        if listener.stream:
            listener.stream.notify(method, params)
        elif self._server.capabilities is not None and not self._server.is_shaking_hands:
            self._server.peer.notify(method, params)

    def _drop(self, owner: tuple[str, str]) -> None:
        if not any(owner in each.resources.values() for each in self._listeners):
            self._hub.unsubscribe(*owner)
