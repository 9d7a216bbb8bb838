"""One session with an HTTP server: Streamable HTTP of either era, or the older HTTP+SSE."""

from __future__ import annotations

import asyncio
from contextlib import aclosing, suppress
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import urljoin

from msgspec import UNSET

from moorage.auth.logins import Access
from moorage.domain.errors import ServerError, out_of_memory
from moorage.pool.server.resolved import ResolvedServer
from moorage.pool.transport.http.body import (
    EVENT_STREAM,
    TOO_LONG,
    HttpRefusal,
    events,
    excerpt,
    messages,
    read_body,
    refusal,
)
from moorage.pool.transport.http.route import NotAllowedError, ServerRoute, origin
from moorage.pool.transport.link import CAUSE, CutOffError, Link, LinkOwner, NotTakenError
from moorage.rpc import heavy
from moorage.rpc.peer import Peer
from moorage.runtime.backoff import backoff
from moorage.runtime.tasks import Tasks, settle
from moorage.wire import mcp
from moorage.wire.bulk import RawJson
from moorage.wire.jsonrpc import INTERNAL_ERROR, MAX_FRAME_BYTES, BadFrameError, Framer, RequestId, RpcError
from moorage.wire.mcp import JsonObject, member
from moorage.wire.mcp_headers import request_headers
from moorage.wire.sse import SseReader

if TYPE_CHECKING:
    from aiohttp import ClientResponse

MOST_FAILED_RESUMES = 6
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 30
_LISTENING_SILENCE = 300
_SOUND_STREAM_SECONDS = 2
_ONE_WAY_SECONDS = 30
_MOST_ONE_WAY = 1024
_STREAM_END_SECONDS = 1
_GOODBYE_SECONDS = 2

_GREETINGS = ("initialize", "server/discover")
_ACCEPT = {"accept": f"application/json, {EVENT_STREAM}"}
_FRAMER = Framer(states_version=True)

Reply = asyncio.Future[RawJson]


class HttpLink(Link):
    """A link that posts each message to the server, and reads replies from responses or from an event stream."""

    def __init__(self, server: ResolvedServer, access: Access, owner: LinkOwner) -> None:
        super().__init__(server)
        self._owner, self._route = owner, ServerRoute(server, access, self._session_over)
        self.peer = Peer(self._send_one_way, owner, states_version=True)
        self._tasks, self._one_way = Tasks(), Tasks()
        self._version_header: dict[str, str] = {}
        """Set once an older version is agreed."""
        self._handshake_end: asyncio.Task[None] | None = None
        self._message_url: str | None = None
        """Where messages go under HTTP+SSE."""

    def request(
        self, method: str, params: JsonObject, request_id: RequestId | None = None, tool: JsonObject | None = None
    ) -> Reply:
        request_id = self.peer.next_id() if request_id is None else request_id
        headers = request_headers(method, params, tool)
        if version := member(params, "_meta").get(mcp.META_VERSION):
            headers["mcp-protocol-version"] = version
        reply = self.peer.expect(request_id)
        if not reply.done():
            body = _FRAMER.request(request_id, method, params)
            task = self._tasks.start(self._exchange(request_id, body, headers, reply))
            reply.add_done_callback(partial(_close_stream, task))
        return reply

    def cancel(self, request_id: RequestId) -> None:
        if self._version_header:  # since 2026-07-28, closing the stream says it
            super().cancel(request_id)

    def initialized(self, version: str) -> None:
        self._version_header = {"mcp-protocol-version": version}
        method = "notifications/initialized"
        self._handshake_end = self._tasks.start(self._post(_FRAMER.notification(method, {}), {"mcp-method": method}))
        if not self._message_url:
            self._tasks.start(self._listen())

    async def wait_gone(self) -> None:
        await self._one_way.wait(_GOODBYE_SECONDS)
        await self._one_way.close()
        await self._tasks.close()
        if self._route.session:
            with suppress(ServerError, TimeoutError):
                async with asyncio.timeout(_GOODBYE_SECONDS):
                    (await self._route.send("DELETE", _ACCEPT | self._version_header)).release()
        await self._route.close()
        await self.peer.wait_closed()

    def _close(self) -> None:
        self._tasks.cancel()

    def _send_one_way(self, frame: bytes) -> None:
        if len(self._one_way) < _MOST_ONE_WAY:
            self._one_way.start(self._post(frame, {}))

    async def _post(self, frame: bytes, headers: dict[str, str]) -> None:
        try:
            async with asyncio.timeout(_ONE_WAY_SECONDS):
                sent = _ACCEPT | self._version_header | headers
                async with await self._route.send("POST", sent, frame, url=self._message_url) as response:
                    if not response.ok:
                        self._log(f"a message was refused: {await refusal(response)}")
        except (ServerError, TimeoutError) as error:
            self._log(f"a message was not delivered: {str(error) or 'no answer'}")

    async def _exchange(self, request_id: RequestId, body: bytes, headers: dict[str, str], reply: Reply) -> None:
        CAUSE.set(request_id)
        is_initialize = headers["mcp-method"] == "initialize"
        try:
            if self._handshake_end and not self._handshake_end.done():
                await asyncio.wait([self._handshake_end])
            try:
                await self._ask(request_id, body, headers, reply)
            except HttpRefusal as error:
                is_old = error.status in (400, 404, 405, 406) and error.code != mcp.UNSUPPORTED_VERSION
                if not (is_initialize and is_old and await self._open_old_transport()):
                    raise
                await self._ask(request_id, body, headers, reply)
        except (RpcError, ServerError) as error:
            settle(reply, error)
        except Exception as error:
            if not (lack := out_of_memory(error)):
                raise
            settle(reply, ServerError(lack))

    async def _ask(self, request_id: RequestId, body: bytes, headers: dict[str, str], reply: Reply) -> None:
        method = headers["mcp-method"]
        silence = _LISTENING_SILENCE if method == "subscriptions/listen" else None  # nothing else limits it
        sent, reader = _ACCEPT | self._version_header | headers, SseReader()
        async with await self._route.send("POST", sent, body, url=self._message_url, silence=silence) as response:
            if not 200 <= response.status < 300:
                error = await refusal(response, request_id)
                if error.ends_session and (self._route.session or self._message_url):
                    raise self._session_over(f"has forgotten its session ({error.message})")
                if error.wants_greeting and method not in _GREETINGS:
                    raise self._session_over(f"no longer accepts its handshake ({error.message})")
                raise error
            if method == "initialize" and not self._message_url:
                self._route.note_session(response)
            if self._message_url or response.status == 202:  # the reply comes on the open stream
                return
            if response.content_type != EVENT_STREAM:
                await self._read_whole(response, reply)
                return
            await self._read_stream(response, reader, reply)
        await self._resume(reader, reply)

    async def _read_whole(self, response: ClientResponse, reply: Reply) -> None:
        body, is_whole = await read_body(response, MAX_FRAME_BYTES)
        if not is_whole:
            raise RpcError(INTERNAL_ERROR, TOO_LONG) if sum(map(len, body)) > MAX_FRAME_BYTES else self._dropped()
        await self._deliver(body, reply)
        if not reply.done():
            said = f": {words}" if (words := excerpt(response, heavy.ends(body)[0])) else ". Check its url"
            raise RpcError(INTERNAL_ERROR, f"its answer ({response.content_type}) is not an MCP reply{said}")

    async def _read_stream(self, response: ClientResponse, reader: SseReader, reply: Reply | None = None) -> None:
        async with aclosing(events(response, reader)) as stream:
            async for name, data in stream:
                if name == b"endpoint" and reply:
                    raise HttpRefusal(405, INTERNAL_ERROR, "it speaks HTTP+SSE")
                if name in (b"", b"message"):
                    await self._deliver(data, reply)

    async def _resume(self, reader: SseReader, reply: Reply) -> None:
        """Asks for the rest of a stream that ended early. The request itself is not sent again."""
        failures = 0
        while not reply.done():
            if reader.last_id is None or not (self._version_header or self._route.session):
                raise self._dropped()
            await asyncio.sleep(_pause(reader, failures))
            before, reader = reader.last_id, reader.successor()
            with suppress(ServerError):
                async with await self._get(reader) as response:
                    if response.ok:
                        await self._read_stream(response, reader, reply)
                    elif response.status < 500 and response.status not in (409, 429):  # 409: it has missed the drop
                        failures = MOST_FAILED_RESUMES
                    failures -= response.ok and reader.retry_seconds is not None  # it asked to be polled
            failures = failures + 1 if reader.last_id == before else 0
            if failures >= MOST_FAILED_RESUMES and not reply.done():
                raise self._dropped()

    async def _listen(self) -> None:
        """Keeps open the stream on which an older server speaks unasked, if it has one."""
        CAUSE.set(None)
        assert self._handshake_end
        await asyncio.wait([self._handshake_end])
        loop, reader, failures, has_worked = asyncio.get_running_loop(), SseReader(), 0, False
        while True:
            began = loop.time()
            try:
                async with await self._get(reader, _LISTENING_SILENCE) as response:
                    if response.ok and response.content_type == EVENT_STREAM:
                        has_worked = True
                        await self._read_stream(response, reader)
                    elif has_worked and self._route.session and (await refusal(response)).ends_session:
                        if reader.last_id is None:
                            self._session_over("has forgotten its session")
                            return
                        reader.last_id = None  # it may only have forgotten the event
                    elif response.status < 500 and response.status not in (409, 429):
                        return
            except (ServerError, RpcError) as error:
                if isinstance(error, NotAllowedError) and not has_worked:  # each try would cost a refresh
                    self._log("it refuses a stream for changes and updates, so they will not be heard of")
                    return
            # Gateways end even a sound stream after a while, and what is said during the pause is lost.
            failures = 0 if has_worked and loop.time() - began > _SOUND_STREAM_SECONDS else failures + 1
            await asyncio.sleep(_pause(reader, failures))
            reader = reader.successor()

    async def _open_old_transport(self) -> bool:
        found: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        task = self._tasks.start(self._follow_old_stream(found))
        await asyncio.wait([found], timeout=self.server.launch.definition.startup_timeout_sec / 2)
        if not found.done():  # a newer server's stream, which names no endpoint
            task.cancel()
            return False
        return found.result()

    async def _follow_old_stream(self, found: asyncio.Future[bool]) -> None:
        CAUSE.set(None)
        try:
            async with await self._get(SseReader()) as response, aclosing(events(response, SseReader())) as stream:
                if not response.ok or response.content_type != EVENT_STREAM:
                    return
                async for name, data in stream:
                    if name == b"endpoint":
                        self._message_url = self._checked_message_url(str(response.url), b"".join(data))
                        settle(found, True)
                    elif name in (b"", b"message"):
                        await self._deliver(data, None)
        except (ServerError, RpcError) as error:
            settle(found, error)
        finally:
            settle(found, False)
            if self._message_url:
                what = "closed its event stream"
                self._owner.on_session_over(what)  # no failure, unless a call is under way
                self.end(CutOffError(self.server.describe(f"{what}, so a request may or may not have taken effect")))

    def _checked_message_url(self, stream_url: str, data: bytes) -> str:
        with suppress(ValueError):
            if origin(url := urljoin(stream_url, data.decode().strip())) == origin(stream_url):
                return url
        raise self.error("names an address on another origin for its messages, which is refused. Correct its url")

    async def _get(self, reader: SseReader, silence: float | None = None) -> ClientResponse:
        resumed = {"last-event-id": reader.last_id} if reader.last_id else {}
        return await self._route.send("GET", {"accept": EVENT_STREAM} | self._version_header | resumed, silence=silence)

    async def _deliver(self, data: list[bytes], reply: Reply | None) -> None:
        """Hands messages to the peer. `reply` is that of the request in whose response they came."""
        for frame in await messages(data):
            if isinstance(frame, BadFrameError):
                self.peer.receive_bad_frame(frame)
                continue
            if reply and frame.method is UNSET and frame.id is None and frame.error is not None:
                settle(reply, frame.failure())
            self.peer.receive_frame(frame)

    def _session_over(self, why: str) -> NotTakenError:
        self._owner.on_session_over(why)
        return NotTakenError(self.server.describe(why))

    def _dropped(self) -> CutOffError:
        what = "broke off its answer, which could not be resumed, so the request may or may not have taken effect"
        return CutOffError(self.server.describe(what))

    def _log(self, what: str) -> None:
        self.server.log.write("moorage", [what])


def _close_stream(task: asyncio.Task[None], reply: Reply) -> None:
    """Closes a request's stream. After an answer it may first end by itself, so that its connection is used again."""
    if reply.cancelled() or reply.exception():
        task.cancel()
    elif not task.done():
        timer = asyncio.get_running_loop().call_later(_STREAM_END_SECONDS, task.cancel)
        task.add_done_callback(lambda _: timer.cancel())


def _pause(reader: SseReader, failures: int) -> float:
    pause = backoff(_FIRST_PAUSE, failures, _LONGEST_PAUSE)
    return pause if reader.retry_seconds is None else max(reader.retry_seconds, pause if failures else 0.02)
