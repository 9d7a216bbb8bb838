"""HTTP requests to one server: its credentials, its session, and which redirects they may follow."""

from __future__ import annotations

import asyncio
import random
from collections.abc import AsyncIterator, Callable, Mapping
from typing import TYPE_CHECKING
from urllib.parse import urljoin, urlsplit

from moorage import __version__
from moorage.auth.errors import LoginNeededError, login_command
from moorage.auth.logins import Access, AccessError
from moorage.domain.errors import ConfigError, ServerError, out_of_memory
from moorage.net.forwarders import TunnelError
from moorage.net.network import proxy_for, trust_for
from moorage.net.tunnel import Tunnel
from moorage.pool.server.resolved import ResolvedServer
from moorage.pool.transport.http.body import says_session_is_unknown
from moorage.pool.transport.link import CutOffError
from moorage.runtime.backoff import backoff
from moorage.wire.bulk import PIECE_BYTES
from moorage.wire.retry_after import asked_pause

if TYPE_CHECKING:
    from aiohttp import ClientResponse

CONNECT_SECONDS = 30
MOST_REDIRECTS = 5
MOST_PAUSES = 4
PAUSE_SECONDS = 60
SESSION_HEADER = "mcp-session-id"

_FIRST_PAUSE = 0.25
_JSON = "application/json"
_LONGEST_HEADER = 64 * 1024
_STARTING = ("server/discover", "initialize", "notifications/initialized", "tools/list")
_REDIRECTS = (301, 302, 307, 308)
_DEFAULT_PORTS = {"http": 80, "https": 443}

Origin = tuple[str, str | None, int | None]


class NotAllowedError(ServerError):
    """Even credentials that are new were refused."""


def origin(url: str) -> Origin:
    """Returns a URL's scheme, host and port. Raises ValueError."""
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS.get(parts.scheme)


class ServerRoute:
    """Sends HTTP requests to one server, and keeps its credentials and its session's id from any other origin."""

    def __init__(self, server: ResolvedServer, access: Access, session_over: Callable[[str], ServerError]) -> None:
        self._server, self._access, self._session_over = server, access, session_over
        self._identity = access.identity()
        launch, environment = server.launch, server.launch.definition.environment
        self.url = launch.definition.url or ""
        self._tunnel = environment and Tunnel(
            server.context.spawner, environment.launcher, launch.launcher_env, launch.cwd
        )
        self.session: tuple[Origin, str] | None = None
        """Its id goes only to the origin that issued it."""

    async def send(
        self,
        method: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        *,
        url: str | None = None,
        silence: float | None = None,
    ) -> ClientResponse:
        """Sends a request, and again after a 429, which says that it was not taken. Raises ServerError.

        `silence` is for how long the response may say nothing.
        """
        definition, pauses = self._server.launch.definition, 0
        is_call = headers.get("mcp-method") not in _STARTING
        # Less than the timeout, whose message would hide the cause.
        left = min(PAUSE_SECONDS, (definition.tool_timeout_sec if is_call else definition.startup_timeout_sec) / 2)
        while True:
            response = await self._with_credentials(method, url or self.url, headers, body, silence)
            if response.status != 429 or pauses == MOST_PAUSES:
                return response
            seconds = max(asked_pause(response.headers) or 0, backoff(_FIRST_PAUSE, pauses))
            if seconds > left:
                return response
            response.close()
            seconds += random.uniform(0, _FIRST_PAUSE)  # or a burst of calls would come back as one
            self._server.log.write("moorage", [f"it limits its rate (HTTP 429), so a request waits {seconds:.1f} s"])
            await asyncio.sleep(seconds)
            left, pauses = left - seconds, pauses + 1

    def note_session(self, response: ClientResponse) -> None:
        if session_id := response.headers.get(SESSION_HEADER):
            self.session = origin(str(response.url)), session_id

    async def close(self) -> None:
        if self._tunnel:
            await self._tunnel.close()

    async def _with_credentials(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, silence: float | None
    ) -> ClientResponse:
        try:
            for is_retry in (False, True):
                credentials = await self._access.headers()
                if self._access.identity() != self._identity:
                    raise self._session_over("has had its login changed")
                response, elsewhere = await self._follow(method, url, credentials, headers, body, silence)
                challenge = ", ".join(response.headers.getall("www-authenticate", ()))
                if response.status != 401 and not (response.status == 403 and (challenge or elsewhere)):
                    return response
                async with response:
                    if self.session and not challenge and await says_session_is_unknown(response):
                        raise self._session_over(f"has forgotten its session (HTTP {response.status})")
                if elsewhere:
                    raise self._error(
                        f"redirects to {self._server.shown(elsewhere)}, which wants credentials, and those never "
                        "follow a redirect to another origin. If you trust that address, make it the server's url"
                    )
                if not is_retry or response.status == 403:
                    await self._access.renew(credentials, response.status, challenge)
        except LoginNeededError as error:
            raise self._error(f"{error.what}. Run `{login_command(self._server.launch.definition)}`") from None
        except (AccessError, ConfigError) as error:
            raise self._error(str(error).rstrip(".")) from None
        fix = f"Run `{login_command(self._server.launch.definition)}`"
        if self._server.launch.definition.headers_helper:
            fix = "Check its http_headers_helper"
        raise NotAllowedError(self._server.describe(f"refused its renewed credentials too ({response.status}). {fix}"))

    async def _follow(
        self,
        method: str,
        url: str,
        credentials: Mapping[str, str],
        headers: Mapping[str, str],
        body: bytes | None,
        silence: float | None,
    ) -> tuple[ClientResponse, str | None]:
        """Follows redirects. With the response comes its address, if the way there left the server's origin."""
        has_left = False
        try:
            for _ in range(MOST_REDIRECTS + 1):
                here = origin(url)
                has_left |= here != origin(self.url)
                sent = {"user-agent": f"moorage/{__version__}", **({} if has_left else credentials), **headers}
                if self.session and self.session[0] == here:
                    sent[SESSION_HEADER] = self.session[1]
                response = await self._send_once(method, url, sent, body, silence)
                if response.status not in _REDIRECTS or "location" not in response.headers:
                    return response, url if has_left else None
                response.close()
                url = urljoin(url, response.headers["location"])
                if origin(url)[0] not in ("https", here[0]):
                    raise self._error(f"redirects to {self._server.shown(url)}, which is not HTTPS. Correct its url")
        except ValueError:
            raise self._error("has a url, redirect, proxy or header that cannot be used. Check its entry") from None
        raise self._error(f"redirects more than {MOST_REDIRECTS} times. Correct its url")

    async def _send_once(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, silence: float | None
    ) -> ClientResponse:
        session, env = await (self._tunnel or self._server.context.http).session(), self._server.launch.client_env
        import aiohttp

        data: object = None
        if body is not None and len(body) > PIECE_BYTES:  # aiohttp would copy it whole
            data, headers = _in_pieces(body), {"content-type": _JSON, **headers, "content-length": str(len(body))}
        elif body is not None:
            data = aiohttp.BytesPayload(body, content_type=_JSON)
        try:
            return await session.request(
                method,
                url,
                data=data,
                headers=headers,
                allow_redirects=False,
                proxy=None if self._tunnel else proxy_for(url, env),
                ssl=(url.startswith("https:") and trust_for(env)) or True,
                timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS, sock_read=silence),
                max_line_size=_LONGEST_HEADER,
                max_field_size=_LONGEST_HEADER,
            )
        except aiohttp.ClientConnectorCertificateError as error:
            fix = "Name its CA in SSL_CERT_FILE"
            raise self._error(f"has a certificate that is not trusted: {error.certificate_error}. {fix}") from None
        except aiohttp.InvalidURL:
            raise ValueError from None
        except aiohttp.ClientHttpProxyError as error:
            raise self._error(f"cannot be reached: the proxy answered {error.status}. Check HTTPS_PROXY") from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            cause = (getattr(error, "strerror", None) and error) or f"no connection in {CONNECT_SECONDS} s"
            raise self._error(f"cannot be reached: {cause}. Check its url, and that it is running") from None
        except (aiohttp.ClientError, OSError) as error:
            if isinstance(error.__cause__, TunnelError):
                raise self._error(str(error)) from None
            if lack := out_of_memory(error):
                raise self._error(f"may or may not have had the request: {lack.removesuffix('.')}") from None
            # Some of aiohttp's errors quote the whole URL.
            cause = "its answer is not HTTP" if isinstance(error, aiohttp.ClientResponseError) else str(error)
            what = f"broke off the connection ({cause[:1000]}), so the request may or may not have taken effect"
            raise CutOffError(self._server.describe(what)) from None

    def _error(self, what: str) -> ServerError:
        return ServerError(self._server.describe(what))


async def _in_pieces(body: bytes) -> AsyncIterator[memoryview]:
    for start in range(0, len(body), PIECE_BYTES):
        yield memoryview(body)[start : start + PIECE_BYTES]
