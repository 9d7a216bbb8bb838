"""The HTTP side of a listener, and the carrying of frames between a WebSocket and lines."""

import asyncio
import logging
import signal
import socket
from collections.abc import Callable
from contextlib import closing, suppress

from aiohttp import WSCloseCode, WSMsgType, web

from moorage.auth.bearer import bearer_token
from moorage.cli.commands.app_server.tokens import Admits
from moorage.cli.commands.app_server.upstream import Opener
from moorage.cli.ui.terminal import remark
from moorage.daemon.http.server import is_own_fault
from moorage.domain.errors import DaemonError
from moorage.net.fragments import Fragments
from moorage.runtime.tasks import Tasks
from moorage.wire.jsonrpc import MAX_FRAME_BYTES

MOST_CONNECTIONS = 256
_LARGEST_MESSAGE = 2 * MAX_FRAME_BYTES
"""Up to this the daemon refuses the one request, as on stdio. Beyond it the connection is closed."""
_LONGEST_GATHERED = 8 << 20
_READ = 1 << 18
_CLOSE_SECONDS = 2
_LINGER_SECONDS = 4


class Listener:
    """An HTTP server that admits WebSocket clients, and joins each to an app-server connection of its own."""

    def __init__(self, admits: Admits | None, open_lines: Opener) -> None:
        self._admits, self._open_lines = admits, open_lines
        self._connections = 0
        self._stopping = asyncio.Event()

    async def serve(self, sock: socket.socket, on_ready: Callable[[], None]) -> None:
        """Serves the socket until a signal comes."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)
        log = logging.getLogger(__name__)
        log.addFilter(is_own_fault)
        server = web.Server(self._handle, access_log=None, logger=log)
        runner = web.ServerRunner(server, shutdown_timeout=_CLOSE_SECONDS)
        await runner.setup()
        try:
            await web.SockSite(runner, sock).start()
            on_ready()
            await self._stopping.wait()
        finally:
            await runner.cleanup()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if "Origin" in request.headers:
            return web.Response(status=403, text="A request with an Origin header, as from a web page, is refused.\n")
        if request.path in ("/readyz", "/healthz"):
            return web.Response(text="ok\n")
        token = bearer_token(request.headers.get("Authorization", ""))
        if self._admits and not (token and self._admits(token)):
            text = "Send `Authorization: Bearer` with this listener's token.\n"
            return web.Response(status=401, text=text, headers={"WWW-Authenticate": "Bearer"})
        client = web.WebSocketResponse(max_msg_size=_LARGEST_MESSAGE, compress=False, timeout=_CLOSE_SECONDS)
        if not client.can_prepare(request):
            return web.Response(status=400, text="Connect with a WebSocket, or get /readyz or /healthz.\n")
        if self._connections >= MOST_CONNECTIONS:
            return web.Response(status=503, text=f"There are {MOST_CONNECTIONS} connections already. Close one.\n")
        self._connections += 1
        try:
            async with self._open_lines() as lines:
                await client.prepare(request)
                await self._carry(request, client, lines)
        except (DaemonError, OSError) as error:
            if not isinstance(error, ConnectionError):
                remark(f"moorage: A client could not be served: {error}")
            if not client.prepared:
                return web.Response(status=503, text=f"moorage could not serve this connection: {error}\n")
        finally:
            self._connections -= 1
        return client

    async def _carry(self, request: web.BaseRequest, client: web.WebSocketResponse, lines: socket.socket) -> None:
        """Passes frames both ways until either side ends.

        Each direction waits for its reader, so a slow one holds back only its own sender.
        """
        reader, writer = await asyncio.open_connection(sock=lines)
        tasks, sending = Tasks(), asyncio.Lock()
        with closing(writer):
            try:
                inward = tasks.start(_pass_in(client, writer, sending))
                outward = tasks.start(_pass_out(reader, request, client, sending))
                await asyncio.wait((inward, outward, tasks.start(self._stopping.wait())), return_when="FIRST_COMPLETED")
                if inward.done():  # what the client sent last still takes effect
                    await asyncio.wait([outward], timeout=_LINGER_SECONDS)
            finally:
                await tasks.close()
                writer.transport.abort()
        if self._stopping.is_set():
            code, reason = WSCloseCode.GOING_AWAY, b"The listener is stopping."
        else:
            code, reason = WSCloseCode.INTERNAL_ERROR, b"moorage ended this connection. The listener's output says why."
        with suppress(TimeoutError):
            await asyncio.wait_for(client.close(code=code, message=reason), _CLOSE_SECONDS)


async def _pass_in(client: web.WebSocketResponse, writer: asyncio.StreamWriter, sending: asyncio.Lock) -> None:
    with suppress(OSError):
        async for message in client:
            if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                frame = message.data.encode() if isinstance(message.data, str) else message.data
                async with sending:  # a client that reads no replies is not heard either, or they would pile up
                    # JSON takes a carriage return wherever it takes a line feed, and nowhere else.
                    writer.write(frame.replace(b"\n", b"\r") + b"\n")
                await writer.drain()
        writer.write_eof()


async def _pass_out(
    reader: asyncio.StreamReader, request: web.BaseRequest, client: web.WebSocketResponse, sending: asyncio.Lock
) -> None:
    """Sends each line as a message. One that is too long to gather goes in fragments."""
    pending = bytearray()
    fragments: Fragments | None = None
    with suppress(OSError):
        while data := await reader.read(_READ):
            *ends, rest = data.split(b"\n")
            for end in ends:
                frame, pending = bytes(pending + end), bytearray()
                async with sending:
                    if fragments:
                        await fragments.send(frame, is_last=True)
                    elif not frame.startswith(b"#") and not client.closed:
                        await client.send_frame(frame, WSMsgType.TEXT)
                fragments = None
            pending += rest
            if len(pending) > _LONGEST_GATHERED and not client.closed and (fragments or not pending.startswith(b"#")):
                fragments = fragments or Fragments(request)
                async with sending:
                    await fragments.send(bytes(pending))
                pending.clear()
