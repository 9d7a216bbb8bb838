"""The hub over streamable HTTP, at `/mcp` and `/mcp/NAME`, in both eras."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web
from msgspec import UNSET
from msgspec.structs import replace

from moorage.daemon.http.hub import checks
from moorage.daemon.http.hub.checks import SESSION, RefusalError
from moorage.daemon.http.hub.client import FRAMER, HttpHubClient, HubUrl
from moorage.daemon.http.hub.stream import is_reply
from moorage.daemon.http.server import LimitedServer
from moorage.domain.errors import OUT_OF_MEMORY, MoorageError
from moorage.domain.settings import ClientContext
from moorage.host.host import Host
from moorage.host.hub.target import Target
from moorage.rpc import heavy
from moorage.rpc.mcp_server import CANCELLED, read_params
from moorage.wire import jsonrpc, mcp
from moorage.wire.codec import encode
from moorage.wire.jsonrpc import (
    INTERNAL_ERROR,
    MAX_FRAME_BYTES,
    BadFrameError,
    Frame,
    RequestId,
    RpcError,
)
from moorage.wire.mcp import JsonObject, member

MOST_CLIENTS = 128
BODY_SECONDS = 30

Key = str | tuple[HubUrl, str]
"""A session's id, or all that tells stateless clients apart: their URL and the name that they give."""


class HubEndpoint:
    """Finds or admits the client that an HTTP request belongs to, and hands it the request's frame."""

    def __init__(self, host: Host, server: LimitedServer, base_context: Callable[[], ClientContext]) -> None:
        self._host, self._server, self._base_context = host, server, base_context
        self._clients: dict[Key, HttpHubClient] = {}

    @property
    def is_in_use(self) -> bool:
        return bool(self._clients)

    def close(self, why: str) -> None:
        for client in list(self._clients.values()):
            client.close(why)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        """Serves a request whose origin and token have been checked."""
        request_id: RequestId | None = None
        try:
            url = _hub_url(request)
            if request.method != "POST":
                return await self._serve_bodiless(request, url)
            try:
                frame = await heavy.read(await _body(request))
            except MemoryError:
                raise RefusalError(503, OUT_OF_MEMORY, INTERNAL_ERROR) from None
            request_id = None if frame.method is UNSET else frame.id
            params = _params(frame)
            if checks.is_stateless(request.headers, frame.method, params):
                return await self._serve_stateless(request, url, frame, params)
            return await self._serve_in_session(request, url, frame, params)
        except BadFrameError as error:
            return _refusal(400, FRAMER.error(None if error.is_reply else error.request_id, error))
        except RefusalError as error:
            return _refusal(error.status, FRAMER.error(request_id, error))

    async def _serve_bodiless(self, request: web.BaseRequest, url: HubUrl) -> web.StreamResponse:
        if request.method not in ("GET", "DELETE") or SESSION not in request.headers:
            raise RefusalError(405, f"Use POST. GET and DELETE are for a session, and need its {SESSION}.")
        client = self._session(request, url)
        if request.method == "DELETE":
            client.close("The client has ended the session.")
            return web.Response()
        with client.listening() as stream, self._server.watching(request, stream.abandon):
            return await stream.write_events(request, {})

    async def _serve_in_session(
        self, request: web.BaseRequest, url: HubUrl, frame: Frame, params: JsonObject
    ) -> web.StreamResponse:
        """Serves a frame of a session.

        A hang-up cancels nothing: work goes on until it is cancelled, or the session ends.
        """
        headers = {}
        if frame.method == "initialize" and frame.id is not None:
            headers[SESSION] = os.urandom(24).hex()
            client = self._admit(headers[SESSION], request, url)
        else:
            client = self._session(request, url)
        if frame.method is UNSET or frame.id is None:
            client.touch()
            client.connection.peer.receive_frame(frame)
            if frame.method == CANCELLED:
                client.end_call(params.get("requestId"))
            return web.Response(status=202)
        with client.calling(frame.id) as stream, self._server.watching(request, stream.abandon):

            def send(line: bytes) -> None:
                (stream if stream.is_open else client).send(line)
                if SESSION in headers and checks.is_error(line):
                    del headers[SESSION]
                    client.close("The handshake has failed.")

            client.connection.peer.receive_frame(frame, send)
            return await stream.answer(request, headers, lambda _: 200)

    async def _serve_stateless(
        self, request: web.BaseRequest, url: HubUrl, frame: Frame, params: JsonObject
    ) -> web.StreamResponse:
        if (method := frame.method) is UNSET:
            raise RefusalError(400, f"MCP {mcp.STATELESS_VERSION} takes no replies. Answer by `inputResponses`.")
        if frame.id is None:  # even a cancellation: its id could be another client's
            return web.Response(status=202)
        checks.check_stateless(request.headers, method, params)
        client = self._stateless_client(request, url, member(member(params, "_meta"), mcp.META_CLIENT_INFO))
        if method == "tools/call" and (tool := client.marked_tools.get(str(params.get("name")))):
            checks.check_repeated(request.headers, method, params, tool)
        # Clients that look alike choose the same ids. This one occurs nowhere but as the id, or a subscription's.
        own_id = os.urandom(16).hex()
        with client.calling(frame.id) as stream, self._server.watching(request, stream.abandon):

            def send(line: bytes) -> None:
                if method == "tools/list" and is_reply(line):
                    client.marked_tools = checks.marked_tools(line)
                stream.send(line)

            stream.renaming = encode(own_id), encode(frame.id)
            client.connection.peer.receive_frame(Frame(own_id, method, frame.params), send)
            try:
                return await stream.answer(request, {}, checks.stateless_status)
            finally:
                client.connection.peer.receive(FRAMER.notification(CANCELLED, {"requestId": own_id}))

    def _session(self, request: web.BaseRequest, url: HubUrl) -> HttpHubClient:
        checks.check_session_version(request.headers)
        if (session_id := request.headers.get(SESSION)) is None:
            raise RefusalError(400, f"{SESSION} is missing. Begin with initialize, and send the id that it gives.")
        client = self._clients.get(session_id)
        if client is None or client.url.target != url.target:
            raise RefusalError(404, "This session has ended or expired, or the daemon restarted. Send initialize.")
        return client

    def _stateless_client(self, request: web.BaseRequest, url: HubUrl, info: JsonObject) -> HttpHubClient:
        key = url, str(info.get("name", ""))[:200]
        client = self._clients.get(key)
        if client and client.context.is_absent and not self._base_context().is_absent and not client.is_busy:
            client.close("An environment has been lent.")  # it cannot reconnect to get that, as a session can
        return self._clients.get(key) or self._admit(key, request, url)

    def _admit(self, key: Key, request: web.BaseRequest, url: HubUrl) -> HttpHubClient:
        if _comes_from_this_process(request):
            why = "This URL is moorage's own hub, which would contain itself"
            raise RefusalError(409, f"{why}. Give the entry enabled = false in moorage's config.toml.")
        base = self._base_context()
        workspace = url.workspace or base.env.get("HOME") or "/"
        if not os.path.isabs(workspace) or not os.path.isdir(workspace):
            raise RefusalError(400, f"{workspace[:500]} is no directory. Put ?workspace=ABSOLUTE_PATH into the URL.")
        context = replace(base, cwd=os.path.realpath(workspace))
        try:
            idle_seconds = self._host.config(context).hub_idle_timeout
        except MoorageError as error:
            raise RefusalError(500, str(error), INTERNAL_ERROR) from None
        if len(self._clients) >= MOST_CLIENTS:
            if not (silent := [each for each in self._clients.values() if not each.is_connected]):
                raise RefusalError(503, f"{MOST_CLIENTS} clients are connected. Close some.", jsonrpc.OVERLOADED)
            min(silent, key=lambda each: each.last_seen).close("The session has made room for a newer one.")

        def forget() -> None:
            del self._clients[key]

        self._clients[key] = HttpHubClient(self._host, context, url, idle_seconds, forget)
        return self._clients[key]


def _hub_url(request: web.BaseRequest) -> HubUrl:
    name, query = request.path.removeprefix("/mcp").strip("/") or None, request.query
    if name and "search" in query:
        raise RefusalError(400, "?search is for the hub of all servers. Use /mcp?search, or leave it out.")
    return HubUrl(Target(server=name, search="search" in query), query.get("workspace"), query.get("client", ""))


async def _body(request: web.BaseRequest) -> list[bytes]:
    if request.content_type != "application/json":
        raise RefusalError(415, "The body must be JSON. Send `Content-Type: application/json`.")
    chunks, size = [], 0
    try:
        async with asyncio.timeout(BODY_SECONDS):
            if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
                request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            async for chunk in request.content.iter_any():
                chunks.append(chunk)
                if (size := size + len(chunk)) > MAX_FRAME_BYTES:
                    raise RefusalError(413, f"The message is over {MAX_FRAME_BYTES >> 20} MiB. Send less.")
    except (TimeoutError, ConnectionError, web.RequestPayloadError):
        raise RefusalError(408, f"The whole body did not arrive in {BODY_SECONDS} s. Send it again.") from None
    return chunks


def _params(frame: Frame) -> JsonObject:
    try:
        return read_params(frame.params)
    except RpcError as error:
        raise RefusalError(400, error.message, error.code) from None


def _refusal(status: int, frame: bytes) -> web.Response:
    headers = {"Allow": "POST, GET, DELETE"} if status == 405 else {}
    return web.Response(status=status, body=frame, headers=headers, content_type="application/json")


def _comes_from_this_process(request: web.BaseRequest) -> bool:
    """Whether the daemon is calling itself.

    moorage reads other agents' lists, so its own URL can be among its servers, under any name and spelling.
    """
    if not request.transport:
        return False
    ends = request.transport.get_extra_info("peername"), request.transport.get_extra_info("sockname")
    with suppress(OSError):
        for name in os.listdir("/dev/fd"):
            with suppress(OSError):
                sock = socket.socket(fileno=int(name))
                try:
                    if (sock.getsockname(), sock.getpeername()) == ends:
                        return True
                finally:
                    sock.detach()
    return False
