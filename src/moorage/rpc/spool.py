"""Encoding a result of any size in bounded memory. A long one goes to a temporary file, and is sent from there.

The whole result is written before any of it is sent, so a failure halfway is an ordinary error, and the connection
carries the client's other frames meanwhile.
"""

import asyncio
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, suppress
from typing import IO, Any

import msgspec

from moorage.rpc import peer
from moorage.rpc.channel import LongJson, Outlet
from moorage.wire.bulk import Bulk
from moorage.wire.codec import encode_around
from moorage.wire.jsonrpc import INTERNAL_ERROR, REPLY_TOO_LONG, RpcError

_IN_MEMORY = 8 << 20
_PIECE = 256 << 10


class Spooler:
    """Encodes one connection's results, in which an async iterator stands for a list. It fills one file at a time."""

    def __init__(self, outlet: Outlet) -> None:
        self._outlet, self._filling = outlet, asyncio.Lock()

    async def encoded(self, result: Any) -> msgspec.Raw | LongJson:
        """Raises RpcError if the result is too long for a reply, or there is no room for its file."""
        async with AsyncExitStack() as stack:

            async def take_turn() -> None:
                await stack.enter_async_context(self._filling)
                await self._outlet.drained()

            spool = _Spool(take_turn)
            await spool.add(result)
            return await spool.finish()

    async def encoded_to_fit(self, result: Callable[[bool], Any]) -> msgspec.Raw | LongJson:
        """Encodes `result(False)`, or if that is too long for a reply, its abridged form `result(True)`."""
        try:
            return await self.encoded(result(False))
        except RpcError as error:
            if error.data != REPLY_TOO_LONG:
                raise
        return await self.encoded(result(True))


class _Spool:
    def __init__(self, take_turn: Callable[[], Any]) -> None:
        self._take_turn = take_turn
        self._parts: list[bytes | memoryview] = []
        self._size = self._written = 0
        self._file: IO[bytes] | None = None

    async def add(self, value: Any) -> None:
        (*heads, last), lists = encode_around(value)
        for head, elements in zip(heads, lists, strict=True):
            if isinstance(elements, Bulk):
                self._put(head)
                self._put(memoryview(elements.whole))
                continue
            self._put(head + b"[")
            comma = b""
            async for element in elements:
                self._put(comma)
                await self.add(element)
                comma = b","
            self._put(b"]")
        self._put(last)
        if self._size - self._written > _IN_MEMORY:
            await self._write()

    async def finish(self) -> msgspec.Raw | LongJson:
        if self._file is None:
            return msgspec.Raw(b"".join(self._parts))
        await self._write()
        return LongJson(self._size, self._pieces(self._file))

    def _put(self, data: bytes | memoryview) -> None:
        self._parts.append(data)
        self._size += len(data)
        if self._size > peer.MAX_REPLY_BYTES:
            raise peer.reply_too_long()

    async def _write(self) -> None:
        parts, self._parts, self._written = self._parts, [], self._size
        try:
            if self._file is None:
                await self._take_turn()
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                # Whoever is sending it may drop it at any point. Freeing a long file takes a while.
                weakref.finalize(self, _close_elsewhere, asyncio.get_running_loop(), self._file).atexit = False
            await asyncio.to_thread(_append, self._file, parts)
        except OSError as error:
            message = (
                f"This long reply needs a temporary file, which failed: {error}. Make room there, or ask for pages"
            )
            raise RpcError(INTERNAL_ERROR, message, REPLY_TOO_LONG) from None

    def _pieces(self, file: IO[bytes]) -> Iterator[bytes]:
        for at in range(0, self._size, _PIECE):
            yield os.pread(file.fileno(), _PIECE, at)


def _append(file: IO[bytes], parts: list[bytes | memoryview]) -> None:
    file.writelines(parts)
    file.flush()


def _close_elsewhere(loop: asyncio.AbstractEventLoop, file: IO[bytes]) -> None:
    if not loop.is_closed():
        loop.call_soon_threadsafe(loop.run_in_executor, None, _close, file)


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # what it could not write is not wanted any more
        file.close()
