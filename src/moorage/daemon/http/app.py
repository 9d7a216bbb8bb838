"""The daemon's HTTP address. The port is bound at the start, and aiohttp is imported only if someone comes."""

from __future__ import annotations

import asyncio
import hmac
import os
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING

from moorage.daemon.http.hub.access import HubAccess
from moorage.daemon.http.web_tokens import WebTokens
from moorage.daemon.service import Service, absent_client
from moorage.domain.settings import ClientContext
from moorage.wire.codec import encode

if TYPE_CHECKING:
    from aiohttp import web

    from moorage.daemon.http.hub.endpoint import HubEndpoint
    from moorage.daemon.http.listening import Listening
    from moorage.daemon.http.remote import RemoteListener
    from moorage.daemon.http.server import LimitedServer
    from moorage.daemon.http.websocket import ViewerSocket

_FOR_TOOLS = ("/status", "/metrics")
"""A scraper may come through a tunnel, under another name."""


class HttpApp:
    """Binds the daemon's loopback port, checks who sends each request, and routes it by its path."""

    def __init__(self, service: Service, on_viewer_gone: Callable[[], None]) -> None:
        self._service, self._on_viewer_gone = service, on_viewer_gone
        self._host = host = service.host
        self.viewers: set[ViewerSocket] = set()
        self._web_tokens = WebTokens(host.home_directory)
        self._own_names: list[str] = []
        self.token = os.urandom(32).hex()
        self._listener: asyncio.Server | None = None
        self._server: LimitedServer | None = None
        self._hub_access = HubAccess(host.home_directory)
        self._hub: HubEndpoint | None = None
        self._remote: RemoteListener | None = None

    @property
    def is_in_use(self) -> bool:
        return bool(self.viewers) or self._web_tokens.has_unused_code or bool(self._hub and self._hub.is_in_use)

    def link_for(self, client: ClientContext) -> str:
        """Makes a one-time link to the page, whose threads will have that client's environment."""
        self._host.offer_keys(client, self._web_tokens.clients)
        return f"http://{self._own_names[0]}/#code={self._web_tokens.issue_code(client)}"

    def set_hub_context(self, client: ClientContext) -> None:
        """Has the hub's clients over HTTP use this client's environment from now on."""
        self._hub_access.context = client

    def hub_address(self, is_token_new: bool) -> str:
        """Gives the hub's URL and its token, with a space between them. Raises DaemonError."""
        token = self._hub_access.token(is_new=is_token_new)
        if is_token_new and self._hub:
            self._hub.close("The token has been replaced. Run `moorage hub --url` for the new one.")
        return f"http://{self._own_names[0]}/mcp {token}"

    async def start(self) -> str:
        """Binds the port, and returns the URL."""
        # Bound here, since the loop would start four threads to look up the address.
        try:
            sock = socket.create_server(("127.0.0.1", self._hub_access.wanted_port or self._web_tokens.wanted_port))
        except OSError:
            sock = socket.create_server(("127.0.0.1", 0))
        port = sock.getsockname()[1]
        self._listener = await asyncio.get_running_loop().create_server(self._new_protocol, sock=sock)
        self._web_tokens.settle_on(port)
        self._hub_access.settle_on(port)
        self._own_names = [f"127.0.0.1:{port}", f"localhost:{port}"]
        return f"http://{self._own_names[0]}"

    def serve_remote_clients(self, listening: Listening) -> None:
        """Takes on the remote address too. Both have one server, and so one limit. Raises InvalidInputError."""
        from moorage.daemon.http.remote import RemoteListener

        self._remote = RemoteListener(self, listening, self._new_protocol, self._limit)
        self._service.serves_remote_clients = True
        if self._service.node:
            self._service.node.lease.address = listening.public_url

    async def close(self) -> None:
        if self._remote:
            await self._remote.close()
        if self._listener:
            self._listener.close()
        for viewer in self.viewers:
            viewer.say_goodbye()
        if self._hub:
            self._hub.close("The daemon is stopping. Run `moorage daemon start`, and try again.")
        if self._server:
            self._server.pre_shutdown()
            await self._server.shutdown(1)

    def _limit(self) -> int:
        return self._service.limits().max_connections

    def _new_protocol(self) -> asyncio.Protocol:
        from moorage.daemon.http.server import LimitedServer

        self._server = self._server or LimitedServer(self._handle, self._limit)
        return self._server()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        from aiohttp import web

        from moorage.daemon.http import page

        if request.path == "/healthz":
            return web.Response(text="ok\n")
        if request.path == "/readyz":
            why_not = self._service.why_not_ready()
            return web.Response(status=503 if why_not else 200, text=f"{why_not or 'ok'}\n")
        if self._remote and "{}:{}".format(*request.get_extra_info("sockname") or ("", 0)) != self._own_names[0]:
            return await self._remote.handle(request)
        # A page elsewhere can reach loopback, and by rebinding its name, pass for the same origin.
        name, origin = request.headers.get("Host", "").lower(), request.headers.get("Origin")
        if (name not in self._own_names or origin not in (None, f"http://{name}")) and request.path not in _FOR_TOOLS:
            return web.Response(status=403, text="This Host or Origin is foreign. Use the url in daemon.json.\n")
        if request.path == "/mcp" or request.path.startswith("/mcp/"):
            return await self.serve_hub(request)
        if (response := await page.handle(request, self._web_tokens)) is not None:
            return response
        if request.path == "/gateway" and (
            client := self._web_tokens.client_for(page.offered_token(request), absent_client())
        ):
            return await self._serve_viewer(request, client)
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if not hmac.compare_digest(given, f"Bearer {self.token}".encode()):
            return web.Response(status=401, text="Send `Authorization: Bearer` with the token in daemon.json.\n")
        return await self.serve_admitted(request)

    async def serve_admitted(self, request: web.BaseRequest) -> web.StreamResponse:
        """Routes a request that has shown the daemon's token."""
        from aiohttp import web

        if request.path == "/gateway":
            return await self._serve_viewer(request, absent_client())
        if request.path == "/status":
            return web.Response(body=encode(await self._host.status(None)), content_type="application/json")
        if request.path == "/metrics":
            from moorage.daemon.http import metrics

            body = metrics.page(self._service.metrics, await self._host.status(None))
            return web.Response(body=body, headers={"Content-Type": metrics.CONTENT_TYPE})
        return web.Response(status=404, text="There are /healthz, /readyz, /status, /metrics, /gateway and /mcp.\n")

    async def serve_hub(self, request: web.BaseRequest) -> web.StreamResponse:
        from aiohttp import web

        if not self._hub_access.admits(request.headers.get("Authorization", "")):
            text = "Send `Authorization: Bearer` with the token that `moorage hub --url` prints.\n"
            return web.Response(status=401, text=text, headers={"WWW-Authenticate": "Bearer"})
        if self._hub is None:
            from moorage.daemon.http.hub.endpoint import HubEndpoint

            assert self._server
            self._hub = HubEndpoint(self._host, self._server, lambda: self._hub_access.context or absent_client())
        return await self._hub.handle(request)

    async def serve_app_server(self, request: web.BaseRequest) -> web.StreamResponse:
        from moorage.daemon.http.websocket import ViewerSocket
        from moorage.fronts.appserver.connection import AppServerConnection
        from moorage.fronts.appserver.methods.table import METHODS

        viewer = ViewerSocket(
            lambda channel: AppServerConnection(self._host, absent_client(), channel, METHODS), pings=True
        )
        return await self._serve_socket(request, viewer)

    async def _serve_viewer(self, request: web.BaseRequest, client: ClientContext) -> web.StreamResponse:
        from moorage.daemon.http.websocket import ViewerSocket
        from moorage.fronts.gateway.connection import GatewayConnection
        from moorage.fronts.gateway.methods import METHODS

        viewer = ViewerSocket(
            lambda outlet: GatewayConnection(self._host, client, outlet, METHODS), pings=bool(self._remote)
        )
        return await self._serve_socket(request, viewer)

    async def _serve_socket(self, request: web.BaseRequest, viewer: ViewerSocket) -> web.StreamResponse:
        self.viewers.add(viewer)
        try:
            return await viewer.serve(request)
        finally:
            self.viewers.discard(viewer)
            self._on_viewer_gone()
