"""A login that waits for the user's browser to come back to a port on loopback."""

import asyncio
import hmac
import html
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from urllib.parse import parse_qs, urlsplit

from moorage.auth.errors import AccessError, needs_login
from moorage.auth.oauth.messages import Started
from moorage.domain.errors import MoorageError
from moorage.domain.settings import OAuthOptions
from moorage.runtime.tasks import Tasks, settle

_REQUEST_SECONDS = 10
_MOST_VISITORS = 32


def listen(options: OAuthOptions) -> tuple[socket.socket, str]:
    """Opens the socket for the browser's return, and gives the address that sends a browser to it.

    An address that is not on loopback is the user's own relay.
    """
    address = urlsplit(options.callback_url or "http://127.0.0.1/callback")
    is_direct = address.scheme == "http" and address.hostname in ("127.0.0.1", "localhost")
    port = (address.port if is_direct else None) or options.callback_port or 0
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise AccessError(
            f"cannot wait for the browser on port {port}: {os.strerror(error.errno or 0)}. "
            "Free the port, or change `oauth.callback_port` or `mcp_oauth_callback_port`"
        ) from None
    if is_direct:
        address = address._replace(netloc=f"{address.hostname}:{listener.getsockname()[1]}")
    return listener, address.geturl()


class PendingLogin:
    """A login that has begun, and ends when the browser comes back, time runs out or it is cancelled."""

    def __init__(
        self,
        name: str,
        started: Started,
        listener: socket.socket,
        finish: Callable[[str], Awaitable[None]],
        timeout: float,
        tasks: Tasks,
    ) -> None:
        self.url = started.url
        """Where the user has to go."""
        self._name, self._state = name, started.state
        loop = asyncio.get_running_loop()
        self._address: asyncio.Future[str] = loop.create_future()
        self._failure: asyncio.Future[MoorageError | None] = loop.create_future()
        self._visitors = Tasks()
        self.task = tasks.start(self._run(listener, finish, timeout))

    async def finished(self) -> None:
        """Returns once the login is stored. Raises MoorageError."""
        if failure := await asyncio.shield(self._failure):
            raise failure

    def cancel(self) -> None:
        """Gives the login up, unless the browser has come back already."""
        settle(self._address, AccessError("was not logged in to: the login was cancelled"))

    def deliver(self, address: str) -> bool:
        """Takes the address that the browser was sent back to. False if it does not belong to this login."""
        address = address.partition("#")[0]
        state = parse_qs(address.partition("?")[2]).get("state", [""])[0]
        if is_ours := state.isascii() and hmac.compare_digest(state, self._state):
            settle(self._address, address if "://" in address else f"http://{address}")
        return is_ours

    async def _run(self, listener: socket.socket, finish: Callable[[str], Awaitable[None]], timeout: float) -> None:
        late = needs_login(self._name, f"was not logged in to: the browser did not come back in {timeout:g} s")
        timer = asyncio.get_running_loop().call_later(timeout, settle, self._address, late)
        failure: AccessError | None = AccessError("was not logged in to: the login was interrupted")
        try:
            with closing(await asyncio.start_server(self._welcome, sock=listener)):
                await finish(await self._address)
            failure = None
        except AccessError as error:
            failure = error
        finally:
            timer.cancel()
            self._failure.set_result(failure.in_full(self._name) if failure else None)
            await self._visitors.wait(0.1)
            await self._visitors.close()

    def _welcome(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._visitors) < _MOST_VISITORS:
            self._visitors.start(self._answer(reader, writer))
        else:
            writer.close()

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, asyncio.LimitOverrunError):
            async with asyncio.timeout(_REQUEST_SECONDS):
                head = await reader.readuntil(b"\r\n\r\n")
            target = head.decode(errors="replace").partition(" ")[2].partition(" ")[0]
            if not self.deliver(f"http://127.0.0.1{target}"):
                writer.write(_page("404 Not Found", "This is not the login that moorage is waiting for."))
            elif failure := await asyncio.shield(self._failure):
                writer.write(_page("400 Bad Request", str(failure)))
            else:
                writer.write(_page("200 OK", f"You are logged in to '{self._name}'. You can close this page."))


def _page(status: str, text: str) -> bytes:
    body = f"<!doctype html><title>moorage</title><p>{html.escape(text)}</p>".encode(errors="replace")
    head = (
        f"HTTP/1.1 {status}\r\nContent-Type: text/html; charset=utf-8\r\nContent-Length: {len(body)}\r\n"
        "Cache-Control: no-store\r\nConnection: close\r\n\r\n"
    )
    return head.encode() + body
