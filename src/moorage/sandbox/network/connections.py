"""Accepting TCP connections, and joining two of them."""

import asyncio
import socket
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, NamedTuple, Self

from moorage.runtime.streams import is_among_the_last
from moorage.runtime.tasks import Tasks

CHUNK = 1 << 16
MOST_CONNECTIONS = 256
"""For one listener. Further ones wait in the kernel's queue."""

_REST_SECONDS = 0.1
_HALF_CLOSED_SECONDS = 600
_FLUSH_SECONDS = 60


class Stream(NamedTuple):
    """One connection. Leaving its `async with` closes it."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @classmethod
    async def of(cls, sock: socket.socket) -> Self:
        return cls(*await asyncio.open_connection(sock=sock))

    async def send(self, data: bytes) -> None:
        self._expect_open()
        self.writer.write(data)
        await self.writer.drain()

    def send_end(self) -> None:
        self._expect_open()
        if self.writer.can_write_eof():
            self.writer.write_eof()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self.writer.close()
                with suppress(OSError):
                    await asyncio.wait_for(self.writer.wait_closed(), _FLUSH_SECONDS)
        finally:
            self.writer.transport.abort()

    def _expect_open(self) -> None:
        if self.writer.is_closing():  # uvloop would raise RuntimeError
            raise ConnectionResetError


class Listener:
    """Serves each connection of a listening socket in a task, which `tasks` owns. It takes the socket over."""

    def __init__(self, sock: socket.socket, serve: Callable[[Stream], Coroutine[Any, Any, None]], tasks: Tasks) -> None:
        self._sock, self._serve, self._tasks = sock, serve, tasks
        self._loop = asyncio.get_running_loop()
        self._resting: asyncio.TimerHandle | None = None
        self.port: int = sock.getsockname()[1]
        sock.setblocking(False)
        self._listen()

    def close(self) -> None:
        """Stops listening. Open connections go on."""
        if self._resting:
            self._resting.cancel()
        self._loop.remove_reader(self._sock.fileno())
        self._sock.close()

    def _listen(self) -> None:
        self._loop.add_reader(self._sock.fileno(), self._accept)

    def _accept(self) -> None:
        with suppress(OSError):
            if len(self._tasks) < MOST_CONNECTIONS:
                sock = self._sock.accept()[0]
                if not is_among_the_last(sock.fileno()):
                    self._tasks.start(self._served(sock)).add_done_callback(lambda _: sock.close())
                    return
                sock.close()
        self._loop.remove_reader(self._sock.fileno())
        self._resting = self._loop.call_later(_REST_SECONDS, self._listen)

    async def _served(self, sock: socket.socket) -> None:
        with suppress(OSError):
            async with await Stream.of(socket.socket(fileno=sock.detach())) as stream:
                await self._serve(stream)


async def join(one: Stream, other: Stream) -> None:
    """Copies both ways, until both sides have ended or one has failed."""
    with suppress(TimeoutError):
        async with asyncio.timeout(None) as deadline:

            async def copy(source: Stream, target: Stream) -> None:
                seconds = _HALF_CLOSED_SECONDS
                try:
                    while data := await source.reader.read(CHUNK):
                        await target.send(data)
                except OSError:
                    seconds = 1  # a server that refuses an upload may still have its answer on the way
                with suppress(OSError):
                    target.send_end()
                if not deadline.expired():
                    deadline.reschedule(min(asyncio.get_running_loop().time() + seconds, deadline.when() or 1e18))

            async with asyncio.TaskGroup() as group:
                group.create_task(copy(one, other))
                group.create_task(copy(other, one))
