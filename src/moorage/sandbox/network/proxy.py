"""The HTTP proxy that confined commands speak to. It carries one request or one tunnel on each connection.

A tunnel's bytes are only copied, so TLS stays between the command and its host. A plain request is parsed and written
anew, so that no second request, for another host, can travel behind it.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import urlsplit

import h11

from moorage.sandbox.network import hosts
from moorage.sandbox.network.connections import CHUNK, Stream, join
from moorage.sandbox.network.route import CONNECT_SECONDS, RefusedError, Route, Target

_LONGEST_HEAD = 1 << 16
_SILENT_SECONDS = 3600
_LINGER_SECONDS = 2
_OF_ONE_HOP = (b"connection", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"te", b"upgrade")
_CLOSE = (b"Connection", b"close")


class _Side:
    """One of the proxy's two connections, with its parser."""

    def __init__(self, stream: Stream, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream, self.http = stream, h11.Connection(role, _LONGEST_HEAD)

    async def read(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await asyncio.wait_for(self.stream.reader.read(CHUNK), _SILENT_SECONDS))
        return event

    async def write(self, event: h11.Event) -> None:
        await self.stream.send(self.http.send(event) or b"")


async def serve(stream: Stream, reach: Callable[[Target], Awaitable[Route]]) -> None:
    """Serves one connection. `reach` decides and connects, and raises RefusedError or OSError."""
    client = _Side(stream, h11.SERVER)
    try:
        request = await asyncio.wait_for(client.read(), CONNECT_SECONDS)
        if not isinstance(request, h11.Request):
            return
        target, authority, path = _target(request)
    except (h11.ProtocolError, ValueError):
        why = "this is the sandbox's proxy. It takes CONNECT host:port, or a request for a whole http:// URL"
        await _fail(client, HTTPStatus.BAD_REQUEST, why)
        return
    try:
        route = await reach(target)
        async with route.stream:
            if target.is_tunnel:
                await _tunnel(client, route, target)
            else:
                await _forward(client, route, request, authority, path)
    except RefusedError as error:
        await _fail(client, HTTPStatus.FORBIDDEN, f"the connection to {target.host} was refused: {error}")
    except (OSError, h11.ProtocolError) as error:
        await _fail(client, HTTPStatus.BAD_GATEWAY, f"{target.authority} failed: {str(error) or 'it did not answer'}")


def _target(request: h11.Request) -> tuple[Target, str, str]:
    """Where a request goes, with its Host header and its path. Raises ValueError."""
    is_tunnel, text = request.method == b"CONNECT", request.target.decode("ascii")
    parts = urlsplit(f"http://{text}" if is_tunnel else text)
    if parts.scheme != "http" or parts.port == 0 or (is_tunnel and (parts.port is None or parts.netloc != text)):
        raise ValueError
    if {b"content-length", b"transfer-encoding"} <= {name for name, _ in request.headers}:
        raise ValueError  # the next server might find the body's end elsewhere
    target = Target(hosts.normal(parts.hostname or ""), parts.port or 80, is_tunnel)
    path = (parts.path or "/") + (f"?{parts.query}" if "?" in text else "")
    return target, target.authority.removesuffix(":80"), path


async def _tunnel(client: _Side, route: Route, target: Target) -> None:
    early = b""
    if route.proxy_headers is not None:
        proxy, headers = _Side(route.stream, h11.CLIENT), [(b"Host", target.authority.encode()), *route.proxy_headers]
        await proxy.write(h11.Request(method="CONNECT", target=target.authority, headers=headers))
        await proxy.write(h11.EndOfMessage())
        answer = await asyncio.wait_for(proxy.read(), CONNECT_SECONDS)
        if not isinstance(answer, h11.Response) or answer.status_code >= 300:
            raise OSError(f"the user's own proxy answered {getattr(answer, 'status_code', 'nothing')}")
        early = proxy.http.trailing_data[0]
    await client.write(h11.Response(status_code=200, reason="Connected", headers=[]))
    await client.stream.send(early)
    await route.stream.send(client.http.trailing_data[0])
    await join(client.stream, route.stream)


async def _forward(client: _Side, route: Route, request: h11.Request, authority: str, path: str) -> None:
    server = _Side(route.stream, h11.CLIENT)
    headers = [(b"Host", authority.encode()), *_passed_on(request, b"host"), *(route.proxy_headers or ()), _CLOSE]
    where = path if route.proxy_headers is None else f"http://{authority}{path}"
    await server.write(h11.Request(method=request.method, target=where, headers=headers))
    async with asyncio.TaskGroup() as group:
        answering = group.create_task(_answer(server, client))
        sending = group.create_task(_send(client, server))
        answering.add_done_callback(lambda _: sending.cancel())
        sending.add_done_callback(lambda _: answering.cancel())
    if not answering.cancelled() and (error := answering.result()):
        raise error


async def _send(client: _Side, server: _Side) -> None:
    """Sends the request's body, and returns once the client has left."""
    with suppress(OSError, h11.ProtocolError):
        while isinstance(event := await client.read(), h11.Data | h11.EndOfMessage):
            with suppress(OSError, h11.ProtocolError):  # a server may answer without reading it all
                await server.write(event)
            if isinstance(event, h11.EndOfMessage):
                while await client.stream.reader.read(CHUNK):
                    pass
                return


async def _answer(server: _Side, client: _Side) -> Exception | None:
    """Passes the server's answer on, and returns what cut it short."""
    try:
        while isinstance(event := await server.read(), h11.InformationalResponse):
            if event.status_code == HTTPStatus.CONTINUE:
                await client.write(h11.InformationalResponse(status_code=event.status_code, headers=[]))
        if not isinstance(event, h11.Response):
            return OSError()
        headers = [*_passed_on(event), _CLOSE]
        await client.write(h11.Response(status_code=event.status_code, reason=event.reason, headers=headers))
        while isinstance(event := await server.read(), h11.Data):
            await client.write(event)
        await client.write(h11.EndOfMessage())
    except (OSError, h11.ProtocolError) as error:
        return error
    return None


def _passed_on(message: h11.Request | h11.Response, *dropped: bytes) -> list[tuple[bytes, bytes]]:
    return [each for each in message.headers.raw_items() if each[0].lower() not in (*_OF_ONE_HOP, *dropped)]


async def _fail(client: _Side, status: HTTPStatus, why: str) -> None:
    """Answers with an error, unless an answer has begun. That one then stays cut short, which the client notices."""
    body = f"moorage: {why.rstrip('.')}.\n".encode(errors="replace")
    headers = [(b"Content-Type", b"text/plain; charset=utf-8"), (b"Content-Length", b"%d" % len(body)), _CLOSE]
    with suppress(OSError, h11.ProtocolError):
        await client.write(h11.Response(status_code=status, reason=status.phrase, headers=headers))
        await client.write(h11.Data(body))
        client.stream.send_end()
        async with asyncio.timeout(_LINGER_SECONDS):  # closing with a body unread would reset the connection
            while await client.stream.reader.read(CHUNK):
                pass
