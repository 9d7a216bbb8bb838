"""aiohttp's side of a tunnel. It is apart from tunnel.py because aiohttp is slow to import."""

import asyncio
import ssl
from collections.abc import Callable
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler

from moorage.net.forwarders import Forwarders, TunnelError

_KEEP_SECONDS = 120  # longer than aiohttp's 15, since a new connection costs a login


class _Handler(ResponseHandler):
    def __init__(self, on_lost: Callable[[], None]) -> None:
        super().__init__(asyncio.get_running_loop())
        self._on_lost = on_lost

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._on_lost()


class TunnelConnector(aiohttp.TCPConnector):
    """Gives aiohttp a forwarder's socket wherever it would have opened a TCP connection."""

    def __init__(self, forwarders: Forwarders) -> None:
        super().__init__(limit=0, keepalive_timeout=_KEEP_SECONDS)
        self._forwarders = forwarders

    async def _create_direct_connection(
        self, req: aiohttp.ClientRequest, traces: Any, timeout: aiohttp.ClientTimeout, **_: Any
    ) -> tuple[asyncio.Transport, ResponseHandler]:
        host, context = req.url.raw_host or "", self._get_ssl_context(req)
        try:
            sock, end = await self._forwarders.connect(host, req.port or 0)
        except TunnelError as error:
            raise aiohttp.ClientConnectionError(str(error)) from error
        try:
            name = (req.server_hostname or host).rstrip(".") if context else None
            return await asyncio.get_running_loop().create_unix_connection(
                lambda: _Handler(end), sock=sock, ssl=context, server_hostname=name
            )
        except BaseException as error:
            sock.close()
            end()
            if isinstance(error, ssl.CertificateError):
                raise aiohttp.ClientConnectorCertificateError(req.connection_key, error) from error
            if isinstance(error, ssl.SSLError):
                raise aiohttp.ClientConnectorSSLError(req.connection_key, error) from error
            raise
