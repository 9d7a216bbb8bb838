"""The way from the proxy to an allowed host: directly, or through the user's own proxy."""

import asyncio
import base64
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from moorage.domain.errors import ConfigError
from moorage.net.network import proxy_for, trust_for
from moorage.sandbox.network import hosts
from moorage.sandbox.network.connections import Stream

CONNECT_SECONDS = 30

_ONE_OF_SEVERAL_SECONDS = 5
_LOOK_UP_SECONDS = 5
"""Behind a proxy, where the machine itself may have no name server that answers."""


class RefusedError(Exception):
    """A connection is not allowed. The message says why, for the model."""


class Target(NamedTuple):
    """Where a command wants to connect."""

    host: str
    """In its normal spelling."""
    port: int
    is_tunnel: bool

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def protocol(self) -> str:
        """What the connection is taken to speak. Nobody looks into a tunnel."""
        return "https" if self.is_tunnel else "http"


class Route(NamedTuple):
    """An open connection towards a target."""

    stream: Stream
    proxy_headers: list[tuple[bytes, bytes]] | None = None
    """What to add to the request if the connection is to the user's proxy, and None if it is to the target."""


async def open_route(target: Target, env: Mapping[str, str], reachable: Callable[[Sequence[str]], list[str]]) -> Route:
    """Connects towards a target that is allowed. `reachable` judges a name's addresses. Raises RefusedError, OSError.

    A name is looked up only now, since the look-up itself would carry data out. The connection goes to the very
    addresses that were judged, so a second answer cannot differ from the first.
    """
    try:
        proxy = proxy_for(f"{target.protocol}://{target.authority}", env)
    except ConfigError as error:
        raise OSError(str(error)) from None
    found = allowed = [target.host]
    if not hosts.is_address(target.host):
        try:
            found = await asyncio.wait_for(_addresses(target.host), _LOOK_UP_SECONDS if proxy else CONNECT_SECONDS)
        except OSError:
            if not proxy:
                raise
            found = []
        allowed = reachable(found)
    # The user's proxy chooses among the addresses itself.
    if (barred := [each for each in found if each not in allowed]) and (proxy or not allowed):
        raise RefusedError(f"it resolves to {barred[0]}, which is private or denied; only listing that address helps")
    if proxy:
        return await asyncio.wait_for(_to_proxy(proxy, env), CONNECT_SECONDS)
    for address in allowed[:-1]:
        with suppress(OSError):
            return await asyncio.wait_for(_to_address(address, target.port), _ONE_OF_SEVERAL_SECONDS)
    return await asyncio.wait_for(_to_address(allowed[-1], target.port), CONNECT_SECONDS)


async def _addresses(name: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(hosts.normal(str(each[4][0]).partition("%")[0]) for each in found))


async def _to_address(address: str, port: int) -> Route:
    return Route(Stream(*await asyncio.open_connection(address, port)))


async def _to_proxy(url: str, env: Mapping[str, str]) -> Route:
    try:
        parts = urlsplit(url)
        is_secure = parts.scheme == "https"
        port = parts.port or (443 if is_secure else 80)
        if not parts.hostname:
            raise ValueError
        trust = (await asyncio.to_thread(trust_for, env) or True) if is_secure else None
        stream = Stream(*await asyncio.open_connection(parts.hostname, port, ssl=trust))
    except ValueError:  # its text could quote a password
        raise OSError("the user's HTTP_PROXY or HTTPS_PROXY is not a proxy's address, or not a trusted one") from None
    except (OSError, ConfigError) as error:
        raise OSError(f"the user's own proxy cannot be reached: {error}") from None
    if parts.username is None:
        return Route(stream, [])
    login = f"{unquote(parts.username)}:{unquote(parts.password or '')}".encode(errors="surrogateescape")
    return Route(stream, [(b"Proxy-Authorization", b"Basic " + base64.b64encode(login))])
