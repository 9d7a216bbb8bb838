"""The serving side of MCP on one connection, for clients that shake hands and for stateless ones alike."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from msgspec import UNSET, Raw, Struct, field

from moorage.rpc import heavy
from moorage.rpc.channel import Channel, LongChannel, LongJson
from moorage.rpc.peer import Peer, Send
from moorage.runtime.tasks import Tasks
from moorage.wire import jsonrpc, mcp
from moorage.wire.bulk import Bulk, RawJson
from moorage.wire.codec import decode, encode
from moorage.wire.jsonrpc import INVALID_PARAMS, INVALID_REQUEST, BadFrameError, Frame, Framer, RequestId, RpcError
from moorage.wire.mcp import JsonObject, member

CANCELLED = "notifications/cancelled"
_RESTORE = "moorage/restore"
_CACHEABLE = frozenset(
    {"server/discover", "tools/list", "prompts/list", "resources/list", "resources/templates/list", "resources/read"}
)
_FRAMER = Framer(states_version=True)


class RelayedChannel(Channel, Protocol):
    """A channel that can also answer for a daemon that has died."""

    def keep_reply(self, frame: bytes) -> None:
        """Has the relay send this reply if the daemon dies before it has sent another to that request."""


class LongRelayedChannel(RelayedChannel, LongChannel, Protocol):
    """The channel of a client behind a relay."""


class Identity(Struct, frozen=True, kw_only=True):
    """What a server says of itself when a client greets it."""

    info: JsonObject
    capabilities: JsonObject
    instructions: str | None
    more: JsonObject = field(default_factory=dict)
    """Further members of the greeting."""


def read_params(given: RawJson) -> JsonObject:
    """Decodes a request's params but for their heavy parts, which stay Raw. Raises RpcError."""
    try:
        params = decode(given, JsonObject, passes_on=True)
        if isinstance(given, Bulk) and any(type(params.get(key)) is Raw for key in ("_meta", "capabilities")):
            return decode(given, JsonObject)
    except ValueError as error:
        raise RpcError(INVALID_PARAMS, f"Invalid params: {error}") from None
    return params


class Request:
    """One request, with what its client can do and the means to tell it how things stand."""

    def __init__(self, server: "McpServer", request_id: RequestId, method: str, given: RawJson, send: Send) -> None:
        """Raises RpcError if the params cannot be read."""
        self._server, self.method, self.send = server, method, send
        self.id, self.given = request_id, given
        self.params = params = read_params(given)
        """Their heavy parts are Raw. A method that has to read those decodes them from `given`."""
        meta = member(params, "_meta")
        self.is_stateless = meta.get(mcp.META_VERSION) == mcp.STATELESS_VERSION
        """If so, the server may send it no request, and asks by an `input_required` result."""
        self.is_open = True
        self.capabilities = (
            member(meta, mcp.META_CLIENT_CAPABILITIES) if self.is_stateless else server.capabilities or {}
        )
        self._token = meta.get("progressToken")
        self._progress = 0

    def can_elicit(self, mode: str) -> bool:
        return mcp.can_serve(self.capabilities, mcp.ELICIT, {"mode": mode})

    def notify(self, method: str, params: JsonObject) -> None:
        """Sends a notification for this request.

        Once the request is over, only a client that shook hands gets one, since no other has a session.
        """
        if self.is_open and self.send != self._server.channel.send:
            self.send(_FRAMER.notification(method, params))
        elif self.is_open or not self.is_stateless:
            self._server.peer.notify(method, params)

    def report_progress(self, message: str) -> None:
        self.pass_on_progress({"message": message})

    def pass_on_progress(self, fields: JsonObject) -> None:
        """Sends a progress notification, if the request is open and has asked for progress."""
        if self.is_open and type(self._token) in (int, float, str):
            self._progress += 1
            given = {key: value for key, value in fields.items() if value is not None}
            self.notify("notifications/progress", {"progress": self._progress, **given, "progressToken": self._token})

    def reply_if_lost(self, result: JsonObject) -> None:
        """Sets the result that the client gets if the daemon dies before it has replied."""
        self._server.channel.keep_reply(_FRAMER.result(self.id, self.in_envelope(result)))

    def in_envelope(self, result: JsonObject) -> JsonObject:
        """Adds to a result the members that a stateless client expects."""
        if self.is_stateless:
            is_cacheable = self.method in _CACHEABLE and "inputRequests" not in result
            freshness = {"ttlMs": 0, "cacheScope": "private"} if is_cacheable else {}
            meta = member(result, "_meta") | {mcp.META_SERVER_INFO: self._server.identity.info}
            result = {"resultType": "complete", **freshness, **result, "_meta": meta}
        return result


Method = Callable[[Request], Awaitable[JsonObject]]
"""Gives a result, or raises RpcError to refuse. It is cancelled if the client cancels the request, or goes."""


class McpServer:
    """Greets one MCP client, checks each request against the client's era, and has its peer run the request's method.

    The checks are made as a frame arrives, so that a handshake counts for the frames that follow it at once.
    """

    def __init__(
        self,
        channel: RelayedChannel,
        identity: Identity,
        methods: Mapping[str, Method],
        notifications: Mapping[str, Callable[[JsonObject], None]],
        tasks: Tasks,
        *,
        identify: Callable[[Request], Awaitable[Identity]] | None = None,
        otherwise: Method | None = None,
        send_long: Callable[[LongJson], None] | None = None,
    ) -> None:
        """`identify` replaces `identity` at each greeting, and `otherwise` serves methods that are not listed."""
        self._identify, self._otherwise = identify, otherwise
        self.channel, self.identity = channel, identity
        self.peer = Peer(channel.send, self, states_version=True, tasks=tasks, send_long=send_long)
        own = {"initialize": self._initialize, "server/discover": self._discover, "ping": self._ping}
        self._methods: Mapping[str, Method] = {**methods, **own}
        self._notifications = {**notifications, CANCELLED: self._cancel, _RESTORE: self._restore}
        self._serving: dict[RequestId, tuple[Request, Method]] = {}
        self.capabilities: JsonObject | None = None
        """The client's capabilities, once it has shaken hands."""
        self.client_info: JsonObject = {}
        self.is_shaking_hands = False
        """Some clients give up if anything comes before the reply to `initialize`."""
        self._has_been_stateless = False

    def receive(self, line: bytes) -> None:
        if line and not line.isspace():
            try:
                self.receive_frame(jsonrpc.parse(line))
            except BadFrameError as error:
                self.peer.receive_bad_frame(error)

    async def receive_heavy(self, chunks: Sequence[bytes]) -> None:
        try:
            self.receive_frame(await heavy.read(chunks))
        except BadFrameError as error:
            self.peer.receive_bad_frame(error)

    def receive_frame(self, frame: Frame, send: Send | None = None) -> None:
        """Handles one frame. With `send`, the reply to a request goes there, with all that it causes meanwhile."""
        send = send or self.channel.send
        if frame.method is UNSET or frame.id is None:
            self.peer.receive_frame(frame)
            return
        try:
            self._admit(frame.id, frame.method, frame, send)
        except RpcError as error:
            send(_FRAMER.error(frame.id, error))

    def receive_overlong(self, head: bytes, tail: bytes, lacks_memory: bool = False) -> None:
        self.peer.receive_overlong(head, tail, lacks_memory)

    def close(self) -> None:
        self.peer.fail(ConnectionError("the client has gone"))
        for request, _ in list(self._serving.values()):
            self._end(request)

    async def on_request(self, request_id: RequestId, method: str, params: RawJson) -> Any:
        request, serve = self._serving[request_id]
        return request.in_envelope(await serve(request))

    def on_notification(self, method: str, params: RawJson) -> None:
        if handle := self._notifications.get(method):
            with suppress(ValueError):
                handle(decode(params, JsonObject))

    def on_bad_frame(self, error: BadFrameError) -> None:
        self.peer.refuse_bad_frame(error)

    def on_late_reply(self, request_id: RequestId) -> None:
        """Ignores an answer to a question that was withdrawn."""

    def _admit(self, request_id: RequestId, method: str, frame: Frame, send: Send) -> None:
        """Checks a request and starts to serve it. Raises RpcError to refuse it."""
        if request_id in self._serving:
            raise RpcError(INVALID_REQUEST, "A request with this id is still running. Give each request its own id.")
        self.peer.check_room(len(frame.params))
        request = Request(self, request_id, method, frame.params, send)
        if method == "initialize":  # at once, for requests that are sent without waiting for its reply
            self._shake_hands(request.params)
        else:
            self._check_era(method, member(request.params, "_meta"))
        if (serve := self._methods.get(method, self._otherwise)) is None:
            message = f"Method not found: {method[:100]}. This server has: {', '.join(self._methods)}"
            raise RpcError(jsonrpc.METHOD_NOT_FOUND, message, {"method": method[:100]})
        self._serving[request_id] = request, serve
        self.peer.serve(request_id, method, frame.params, partial(self._end, request))

    def _check_era(self, method: str, meta: JsonObject) -> None:
        """Raises RpcError unless a request fits one era of MCP: stateless, or after a handshake."""
        version = meta.get(mcp.META_VERSION)
        if version is None:
            # Scripts written for Codex leave the handshake out, and it let them.
            is_stateless = self._has_been_stateless and self.capabilities is None and method != "ping"
            if is_stateless or method == "server/discover" or mcp.META_CLIENT_CAPABILITIES in meta:
                raise RpcError(INVALID_PARAMS, f"`_meta` lacks {mcp.META_VERSION}. Add it, or begin with initialize.")
        elif version == mcp.STATELESS_VERSION:
            if not isinstance(meta.get(mcp.META_CLIENT_CAPABILITIES), dict):
                raise RpcError(INVALID_PARAMS, f"`_meta` lacks {mcp.META_CLIENT_CAPABILITIES}. Give {{}} for none.")
            self._has_been_stateless = True
            self.client_info = member(meta, mcp.META_CLIENT_INFO) or self.client_info
        elif self.capabilities is None or version not in mcp.HANDSHAKE_VERSIONS:
            message = f"Unsupported protocol version. Use {mcp.STATELESS_VERSION}, or an older one after initialize."
            data = {"supported": mcp.VERSIONS, "requested": str(version)[:100]}
            raise RpcError(mcp.UNSUPPORTED_VERSION, message, data)

    def _end(self, request: Request, reply: bytes | None = None) -> None:
        """Closes a request, with its reply if it has one. A request that was cancelled gets none."""
        if request.is_open:
            request.is_open = False
            del self._serving[request.id]
            if reply:
                request.send(reply)

    def _cancel(self, params: JsonObject) -> None:
        request_id = params.get("requestId")
        if isinstance(request_id, RequestId) and request_id in self._serving:
            self._end(self._serving[request_id][0])
            self.peer.cancel_serving(request_id)

    def _shake_hands(self, params: JsonObject) -> None:
        if self.capabilities is not None:
            raise RpcError(INVALID_REQUEST, "initialize called more than once")
        self._restore(params)
        kept = {"capabilities": self.capabilities, "clientInfo": self.client_info}
        self.channel.keep("session", encode({"method": _RESTORE, "params": kept}))

    def _restore(self, params: JsonObject) -> None:
        if self.capabilities is None:
            self.capabilities, self.client_info = member(params, "capabilities"), member(params, "clientInfo")

    async def _initialize(self, request: Request) -> JsonObject:
        wanted = request.params.get("protocolVersion")
        version = wanted if wanted in mcp.HANDSHAKE_VERSIONS else mcp.HANDSHAKE_VERSIONS[0]
        self.is_shaking_hands = True
        try:
            offer = await self._offer(request)
        finally:
            self.is_shaking_hands = False
        return {"protocolVersion": version, "serverInfo": self.identity.info, **offer}

    async def _discover(self, request: Request) -> JsonObject:
        return {"supportedVersions": mcp.VERSIONS, **await self._offer(request)}

    async def _ping(self, _: Request) -> JsonObject:
        return {}

    async def _offer(self, request: Request) -> JsonObject:
        if self._identify:
            try:
                self.identity = await self._identify(request)
            except RpcError:
                if request.method == "initialize":  # so that it can be tried again
                    self.capabilities = None
                    self.channel.keep("session", None)
                raise
        instructions = {} if self.identity.instructions is None else {"instructions": self.identity.instructions}
        return {**self.identity.more, "capabilities": self.identity.capabilities, **instructions}
