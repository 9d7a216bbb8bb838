"""One lease holder behind `/mcp`: a session, or all stateless requests that look alike. It expires by itself."""

import asyncio
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from moorage.daemon.http.hub.stream import ResponseStream, is_reply
from moorage.domain.settings import ClientContext
from moorage.fronts.hub.connection import HubConnection
from moorage.host.host import Host
from moorage.host.hub.target import Target
from moorage.wire.jsonrpc import INTERNAL_ERROR, Framer, RequestId, RpcError
from moorage.wire.mcp import JsonObject

RECONNECT_SECONDS = 60
"""A client that kept a GET stream, and has not opened the next by then, has most likely exited."""
MOST_HELD_FRAMES = 256
MOST_HELD_BYTES = 1 << 20
FRAMER = Framer(states_version=True)
_IS_REQUEST = re.compile(rb'\{"method":"[^"]*","id"').match


class HubUrl(NamedTuple):
    """What a client's URL says: which servers it wants, its workspace, and its label."""

    target: Target
    workspace: str | None
    label: str


class HttpHubClient:
    """One client's HubConnection, and that connection's channel for the frames that belong to no request."""

    def __init__(
        self, host: Host, context: ClientContext, url: HubUrl, idle_seconds: float, on_end: Callable[[], None]
    ) -> None:
        self.url, self.context, self._idle_seconds, self._on_end = url, context, idle_seconds, on_end
        self._loop = asyncio.get_running_loop()
        self._calls: dict[ResponseStream, RequestId] = {}
        self._listener: ResponseStream | None = None
        self._held: deque[bytes] = deque()
        self._held_bytes = 0
        self._is_closed = False
        self.marked_tools: dict[str, JsonObject] = {}
        """Those that it last listed whose arguments are repeated in headers."""
        self.connection = HubConnection(host, context, self, url.target)
        self.last_seen = self._loop.time()
        self._expiry = self._loop.call_later(max(idle_seconds, 1), self._expire)

    @property
    def is_connected(self) -> bool:
        return bool(self._calls or self._listener)

    @property
    def is_busy(self) -> bool:
        return self.is_connected or self.connection.has_parked_requests

    def touch(self, patience: float | None = None) -> None:
        """Puts off the client's expiry, by `patience` or else by the idle time."""
        self._expiry.cancel()
        self.last_seen = self._loop.time()
        if not self._is_closed:
            self._expiry = self._loop.call_later(max(patience or self._idle_seconds, 1), self._expire)

    @contextmanager
    def calling(self, request_id: RequestId) -> Iterator[ResponseStream]:
        """Opens the stream for one request's reply."""
        stream = ResponseStream()
        self._calls[stream] = request_id
        for question in [each for each in self._held if _IS_REQUEST(each)]:  # it need never open a GET stream
            self._held.remove(question)
            self._held_bytes -= len(question)
            stream.send(question)
        try:
            yield stream
        finally:
            del self._calls[stream]
            stream.abandon()
            self.touch()

    @contextmanager
    def listening(self) -> Iterator[ResponseStream]:
        """Opens the stream of a GET request. A newer one takes the place of an older one."""
        if self._listener:
            self._listener.end()
        self._listener = stream = ResponseStream()
        while self._held:
            stream.send(self._held.popleft())
        self._held_bytes = 0
        try:
            yield stream
        finally:
            if self._listener is stream:
                self._listener = None
                self.touch(min(self._idle_seconds, RECONNECT_SECONDS))

    def end_call(self, request_id: object) -> None:
        """Ends the stream of a cancelled request, which gets no reply."""
        for stream, own in self._calls.items():
            if own == request_id:
                stream.end()

    def close(self, why: str) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._expiry.cancel()
            self.connection.close()
            for stream, request_id in self._calls.items():
                stream.send(FRAMER.error(request_id, RpcError(INTERNAL_ERROR, why)))
            if self._listener:
                self._listener.end()
            self._on_end()

    def send(self, frame: bytes) -> None:
        if is_reply(frame):  # its request's stream has gone, and no other may carry it
            return
        if self._listener and self._listener.is_open:
            self._listener.send(frame)
        elif _IS_REQUEST(frame) and (call := next((each for each in self._calls if each.is_open), None)):
            call.send(frame)
        else:
            self._held.append(frame)
            self._held_bytes += len(frame)
            while len(self._held) > MOST_HELD_FRAMES or self._held_bytes > MOST_HELD_BYTES:
                self._held_bytes -= len(self._held.popleft())

    async def drained(self) -> None:
        """Returns at once, since each stream has a bound instead."""

    def keep(self, key: str, frame: bytes | None) -> None:
        """Keeps nothing, as there is no relay. After a restart the client gets 404, and shakes hands again."""

    def keep_with_next(self, key: str, frame: bytes) -> None:
        """Keeps nothing, as there is no relay."""

    def keep_reply(self, frame: bytes) -> None:
        """Keeps nothing: if the daemon dies, the client sees its connection break."""

    def _expire(self) -> None:
        if self.is_busy:
            self.touch()
        else:
            self.close("The session has expired.")
