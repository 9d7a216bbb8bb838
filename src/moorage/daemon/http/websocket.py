"""The daemon's end of a WebSocket: a viewer's, or a remote app-server client's."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from aiohttp import WSCloseCode, WSMsgType, web

from moorage.daemon.http.pieces import LAST, MORE
from moorage.domain.errors import MORE_MEMORY, out_of_memory
from moorage.net.fragments import Fragments
from moorage.rpc import heavy
from moorage.rpc.channel import LongChannel, LongJson
from moorage.rpc.peer import Peer
from moorage.runtime.streams import HIGH_WATER, MAX_BUFFERED, STALL_SECONDS
from moorage.wire.bulk import LIGHT_BYTES
from moorage.wire.jsonrpc import MAX_FRAME_BYTES

PROTOCOL = "moorage-v1"
_FAREWELL_SECONDS = 1
_SHORT_PIECE = 4096
_PING_SECONDS = 20
"""A load balancer drops a silent connection, and only sending shows that the other machine has gone."""

log = logging.getLogger(__name__)


class FrontConnection(Protocol):
    """What a WebSocket needs of the front that serves it."""

    peer: Peer

    def close(self) -> None: ...


class _Socket(web.WebSocketResponse):
    """Gives the reason if there was no memory for a message. aiohttp would close as if all were well."""

    async def close(self, *, code: int = WSCloseCode.OK, message: bytes = b"", drain: bool = True) -> bool:
        if not self.closed and (error := self.exception()) and out_of_memory(error):
            log.error("a WebSocket is closed", exc_info=error)
            code, message = WSCloseCode.INTERNAL_ERROR, f"moorage ran out of memory. {MORE_MEMORY}.".encode()
        return await super().close(code=code, message=message, drain=drain)


class ViewerSocket:
    """A WebSocket as a front's channel.

    Sending never waits. A viewer that does not read is not read from either, and at a deadline is dropped.
    """

    def __init__(self, open_front: Callable[[LongChannel], FrontConnection], *, pings: bool) -> None:
        self._socket = _Socket(
            protocols=(PROTOCOL,),
            compress=False,
            timeout=_FAREWELL_SECONDS,
            decode_text=False,
        )
        self._open_front, self._ping_seconds = open_front, _PING_SECONDS if pings else None
        self._frames: deque[bytes | LongJson] = deque()
        self._size = self._long_frames = 0
        self._has_frames, self._has_room = asyncio.Event(), asyncio.Event()
        self._is_leaving = self._has_overflowed = self._has_gone = False

    def send(self, frame: bytes) -> None:
        self._has_overflowed |= self._size > MAX_BUFFERED  # for good: a viewer is given up, never left with a gap
        if not (self._has_overflowed or self._has_gone):
            self._frames.append(frame)
            self._size += len(frame)
            self._has_frames.set()

    def send_long(self, frame: LongJson) -> None:
        self._has_overflowed |= self._size > MAX_BUFFERED
        if not (self._has_overflowed or self._has_gone):
            self._frames.append(frame)
            self._long_frames += 1
            self._size += frame.size * frame.is_held
            self._has_frames.set()

    def keep(self, key: str, frame: bytes | None) -> None:
        """Keeps nothing, as there is no relay: the client connects again by itself."""

    keep_with_next = keep

    async def drained(self, most_long_frames: int = 0) -> None:
        while (self._size > HIGH_WATER or self._long_frames > most_long_frames) and not self._has_gone:
            self._has_room.clear()
            await self._has_room.wait()

    def say_goodbye(self) -> None:
        self._is_leaving = True
        self._has_frames.set()

    async def serve(self, request: web.BaseRequest) -> web.StreamResponse:
        await self._socket.prepare(request)
        front = self._open_front(self)
        halves = [asyncio.ensure_future(self._read(front)), asyncio.ensure_future(self._write(request))]
        try:
            await asyncio.wait(halves, return_when=asyncio.FIRST_COMPLETED)
        finally:
            front.close()
            self._has_gone = True
            self._has_room.set()
            for half in halves:
                half.cancel()
            await asyncio.wait(halves)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._socket.close(code=WSCloseCode.GOING_AWAY), _FAREWELL_SECONDS)
        if request.transport and request.transport.get_write_buffer_size():
            request.transport.abort()
        return self._socket

    async def _read(self, front: FrontConnection) -> None:
        chunks: list[bytes] = []
        size = 0
        async for piece in self._socket:
            if piece.type not in (MORE, LAST):
                continue
            chunks.append(chunks.pop() + piece.data if chunks and len(chunks[-1]) < _SHORT_PIECE else piece.data)
            if (size := size + len(piece.data)) > MAX_FRAME_BYTES:
                chunks = [*heavy.ends(chunks)]
            if piece.type is MORE:
                continue
            if size > MAX_FRAME_BYTES:
                front.peer.receive_overlong(*heavy.ends(chunks))
            elif size > LIGHT_BYTES:
                await front.peer.receive_heavy(chunks)
            else:
                front.peer.receive(b"".join(chunks))
            chunks, size = [], 0
            await self.drained(most_long_frames=1)  # an interrupt is heard while a history is being sent

    async def _write(self, request: web.BaseRequest) -> None:
        with suppress(OSError):
            while not self._has_overflowed and (self._frames or not self._is_leaving):
                if not self._frames:
                    await self._rest()
                    continue
                if isinstance(frame := self._frames.popleft(), LongJson):
                    fragments = Fragments(request)
                    for piece in frame.pieces:
                        async with asyncio.timeout(STALL_SECONDS):
                            await fragments.send(piece)
                    await fragments.send(b"", is_last=True)
                    self._long_frames -= 1
                    self._size -= frame.size * frame.is_held
                else:
                    async with asyncio.timeout(STALL_SECONDS):
                        await self._socket.send_frame(frame, WSMsgType.TEXT)
                    self._size -= len(frame)
                del frame
                self._has_room.set()

    async def _rest(self) -> None:
        self._has_frames.clear()
        try:
            async with asyncio.timeout(self._ping_seconds):
                await self._has_frames.wait()
        except TimeoutError:
            async with asyncio.timeout(STALL_SECONDS):
                await self._socket.ping()
