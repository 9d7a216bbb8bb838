"""The transport to a server at a URL. This is imported only when one is used, as it loads aiohttp."""

import asyncio
import os
from contextlib import ExitStack, suppress
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import aiohttp

from moorage import home as files
from moorage.client.errors import HandshakeError, TransportError
from moorage.client.transport import Receiver
from moorage.runtime.streams import MAX_BUFFERED
from moorage.runtime.tasks import Tasks

_HEARTBEAT_SECONDS = 60
_LONGEST_SOCKET_PATH = 100


class WebSocket:
    """A connection to a ws://, wss:// or unix:// listener."""

    def __init__(self, url: str, token: str | None) -> None:
        self._path: str | None = None
        if url.startswith("unix://"):
            self._path = os.path.expanduser(url.removeprefix("unix://")) or os.path.join(
                files.find_home(), "app-server.sock"
            )
            self._url, self._name = "ws://localhost/", f"unix://{self._path}"
        elif (split := urlsplit(url)).scheme in ("ws", "wss") and split.hostname:
            # A password or a query may be a secret.
            self._url, self._name = url, f"{split.scheme}://{split.netloc.rpartition('@')[2]}"
        else:
            raise ValueError("`url` must be ws://HOST:PORT, wss://HOST:PORT, unix://PATH or unix://.")
        token = (token or "").removeprefix("\ufeff").strip()  # as read from a file
        if not (token.isascii() and token.isprintable()):
            raise ValueError("`token` must be one line of printable ASCII.")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._session: aiohttp.ClientSession | None = None
        self._socket: aiohttp.ClientWebSocketResponse[bool] | None = None
        self._unsent: asyncio.Queue[bytes] = asyncio.Queue()
        self._unsent_bytes = 0
        self._tasks = Tasks()

    async def open(self, receiver: Receiver) -> None:
        self._receiver = receiver
        try:
            with ExitStack() as stack:
                connector = aiohttp.UnixConnector(_short(self._path, stack)) if self._path else None
                self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
                self._socket = await self._session.ws_connect(
                    self._url, headers=self._headers, max_msg_size=MAX_BUFFERED, heartbeat=_HEARTBEAT_SECONDS
                )
        except aiohttp.WSServerHandshakeError as error:
            fix = "Pass the listener's `token`." if error.status in (401, 403) else "Is it an app-server?"
            raise HandshakeError(f"{self._name} refused the connection with HTTP {error.status}. {fix}") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            cause = getattr(error, "os_error", None) or type(error).__name__  # its own text may have the URL
            raise TransportError(f"Cannot reach {self._name}: {cause}. Is `app-server --listen` running?") from None
        self._tasks.start(self._read(self._socket))
        self._tasks.start(self._write(self._socket))

    def send(self, frame: bytes) -> None:
        self._unsent_bytes += len(frame)
        if self._unsent_bytes > MAX_BUFFERED:
            self._receiver.lose(f"{self._name} has stopped reading.")
        else:
            self._unsent.put_nowait(frame)

    def last_words(self) -> str:
        return ""

    async def close(self, patience: float) -> None:
        try:
            if self._socket and not self._socket.closed:
                with suppress(TimeoutError):
                    async with asyncio.timeout(patience):
                        await self._unsent.join()
                        await self._socket.close()
        finally:
            await self._tasks.close()
            if self._session:
                await self._session.close()

    async def _read(self, socket: "aiohttp.ClientWebSocketResponse[bool]") -> None:
        async for message in socket:
            if message.type is aiohttp.WSMsgType.TEXT:
                self._receiver.receive(message.data.encode())
            elif message.type is aiohttp.WSMsgType.BINARY:
                self._receiver.receive(message.data)
        self._receiver.lose(f"The connection to {self._name} ended, with code {socket.close_code}.")

    async def _write(self, socket: "aiohttp.ClientWebSocketResponse[bool]") -> None:
        while True:
            frame = await self._unsent.get()
            with suppress(aiohttp.ClientError, OSError):  # the reader reports the end
                await socket.send_frame(frame, aiohttp.WSMsgType.TEXT)
            self._unsent_bytes -= len(frame)
            self._unsent.task_done()


def _short(path: str, stack: ExitStack) -> str:
    """Returns a path for the socket that is within the limit on length. A long one is reached through a link."""
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        return path
    link = os.path.join(stack.enter_context(TemporaryDirectory()), "socket")
    os.symlink(os.path.abspath(path), link)
    return link
