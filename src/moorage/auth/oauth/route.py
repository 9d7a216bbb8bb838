"""Sends the SDK's requests as moorage sends its own: by the same proxy and certificates, from the same environment."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import httpx2
from yarl import URL

from moorage.auth.oauth.messages import OAuthRequest
from moorage.net.http import Http
from moorage.net.network import proxy_for, trust_for
from moorage.net.tunnel import Tunnel
from moorage.process.child import Spawner


class Route(httpx2.AsyncBaseTransport):
    """The transport for the SDK's HTTP client. The SDK makes one for each request, and sets the deadline."""

    def __init__(self, oauth: OAuthRequest) -> None:
        self._oauth, self._http = oauth, Http()
        self._spawner: Spawner | None = None
        if oauth.launcher:
            self._spawner = Spawner(Path(oauth.home), Path(oauth.home, "run"))
            self._http = Tunnel(self._spawner, oauth.launcher, oauth.env, oauth.cwd)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        oauth, url, server = self._oauth, str(request.url), httpx2.URL(self._oauth.url)
        # A gateway in front of the server may want the configured headers for discovery too.
        is_server = (request.url.scheme, request.url.netloc) == (server.scheme, server.netloc)
        with _as_the_sdk_expects():
            response = await (await self._http.session()).request(
                request.method,
                URL(url, encoded=True),
                headers=(oauth.headers if is_server else {}) | dict(request.headers),
                data=await request.aread() or None,
                allow_redirects=False,
                auto_decompress=False,
                proxy=None if oauth.launcher else proxy_for(url, oauth.env),
                ssl=trust_for(oauth.env) or True,
            )
        return httpx2.Response(response.status, headers=response.raw_headers, stream=_Body(response))

    async def aclose(self) -> None:
        await self._http.close()
        if self._spawner:
            await self._spawner.close()


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_the_sdk_expects():
            while chunk := await self._response.content.readany():
                yield chunk

    async def aclose(self) -> None:
        self._response.close()


@contextmanager
def _as_the_sdk_expects() -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, OSError) as error:
        raise httpx2.NetworkError(str(getattr(error, "os_error", error))) from None
