"""The address of `daemon run --listen`: taking its connections, and saying who gets in."""

import asyncio
import base64
import logging
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from aiohttp import web

from moorage.auth.bearer import bearer_token
from moorage.daemon.http import page
from moorage.daemon.http.listening import Listening
from moorage.runtime.streams import is_among_the_last
from moorage.runtime.tasks import Tasks

log = logging.getLogger(__name__)

_HANDSHAKE_SECONDS = 10
_SPARE_HANDSHAKES = 64
_FEW = 8
_HOST = re.compile(r"([a-z0-9._-]+|\[[0-9a-f:.]+\])(:[0-9]+)?")
_LOOPBACK = re.compile(r"(localhost|127(\.[0-9]+){3}|\[::1\])(:[0-9]+)?")


class Routes(Protocol):
    """Where a request goes once it is let in. The hub checks a token of its own."""

    async def serve_hub(self, request: web.BaseRequest) -> web.StreamResponse: ...

    async def serve_app_server(self, request: web.BaseRequest) -> web.StreamResponse: ...

    async def serve_admitted(self, request: web.BaseRequest) -> web.StreamResponse: ...


class RemoteListener:
    """Accepts the remote address's connections, with TLS if it has any, and checks each request's origin and token."""

    def __init__(
        self,
        routes: Routes,
        listening: Listening,
        new_protocol: Callable[[], asyncio.Protocol],
        limit: Callable[[], int],
    ) -> None:
        self._routes, self._tokens, self._new_protocol, self._limit = routes, listening.tokens, new_protocol, limit
        self._tls = listening.tls.context() if listening.tls else None
        self._handshakes: dict[asyncio.Task[None], None] = {}
        """The oldest first. The server does not know of these, so they need a bound of their own."""
        self._tasks = Tasks()
        for fd in listening.fds:
            self._tasks.start(self._accept(socket.socket(fileno=fd)))

    async def close(self) -> None:
        await self._tasks.close()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if not _is_own_origin(request):
            text = "This Host or Origin is foreign. Open the page with https, and let a proxy pass Host on unchanged.\n"
            return web.Response(status=403, text=text)
        if request.path == "/mcp" or request.path.startswith("/mcp/"):
            return await self._routes.serve_hub(request)
        is_upgrade = request.headers.get("Upgrade", "").lower() == "websocket"
        if page.is_file(request) and not is_upgrade:
            return page.file_for_remote(request)
        if not ((token := _token(request)) and self._tokens.admits(token)):
            text = "Send `Authorization: Bearer` with this daemon's token.\n"
            return web.Response(status=401, text=text, headers={"WWW-Authenticate": "Bearer"})
        if request.path == "/page/check":
            return web.Response(status=204)
        if is_upgrade and request.path != "/gateway":
            return await self._routes.serve_app_server(request)
        return await self._routes.serve_admitted(request)

    async def _accept(self, listener: socket.socket) -> None:
        with listener:
            listener.setblocking(False)
            while True:
                try:
                    sock, _ = await asyncio.get_running_loop().sock_accept(listener)
                except ConnectionError:
                    continue
                except OSError as error:  # out of descriptors
                    log.warning("a remote client has to wait: %s", error)
                    await asyncio.sleep(1)
                    continue
                is_crowded = len(self._handshakes) >= self._limit() + _SPARE_HANDSHAKES
                if len(self._handshakes) >= _FEW and (is_crowded or is_among_the_last(sock.fileno())):
                    del self._handshakes[oldest := next(iter(self._handshakes))]
                    oldest.cancel()
                self._handshakes[task := self._tasks.start(self._shake_hands(sock))] = None
                task.add_done_callback(lambda done: self._handshakes.pop(done, None))

    async def _shake_hands(self, sock: socket.socket) -> None:
        with sock, suppress(OSError):  # the client is told by TLS itself, and a scanner would fill the log
            await asyncio.get_running_loop().connect_accepted_socket(
                self._new_protocol, sock, ssl=self._tls, ssl_handshake_timeout=_HANDSHAKE_SECONDS if self._tls else None
            )


def _is_own_origin(request: web.BaseRequest) -> bool:
    """Whether a request comes from no page, or from the daemon's own.

    A balancer may have any name. A page cannot pass for it by rebinding its own, for want of a certificate.
    """
    name, origin = request.headers.get("Host", "").lower(), request.headers.get("Origin")
    if not _HOST.fullmatch(name):
        return False
    is_local = not request.secure and bool(_LOOPBACK.fullmatch(name))
    return origin in (None, f"https://{name.removesuffix(':443')}") or (is_local and origin == f"http://{name}")


def _token(request: web.BaseRequest) -> bytes:
    """Reads a request's token. The page sends it in base64url."""
    if request.path in ("/gateway", "/page/check") and "Authorization" not in request.headers:
        with suppress(ValueError):
            return base64.urlsafe_b64decode(request.headers.get("Moorage-Token", page.offered_token(request)) + "==")
    return bearer_token(request.headers.get("Authorization", ""))
