"""The daemon's end of a viewer's WebSocket."""

import asyncio
from collections import deque
from contextlib import suppress

from aiohttp import WSCloseCode, WSMsgType, web

from moorage.domain.settings import ClientContext
from moorage.fronts.gateway.methods import METHODS
from moorage.fronts.gateway.session import Session
from moorage.host.host import Host
from moorage.runtime.streams import HIGH_WATER, MAX_BUFFERED, STALL_SECONDS
from moorage.wire.jsonrpc import MAX_FRAME_BYTES

PROTOCOL = "moorage-v1"
_FAREWELL_SECONDS = 1


class ViewerSocket:
    """Sending never waits. A viewer that does not read is not read from either, and at a deadline is dropped."""

    def __init__(self, host: Host, client: ClientContext) -> None:
        self._socket = web.WebSocketResponse(
            protocols=(PROTOCOL,), max_msg_size=2 * MAX_FRAME_BYTES, compress=False, timeout=_FAREWELL_SECONDS
        )
        self._host, self._client = host, client
        self._frames: deque[bytes] = deque()
        self._size = 0
        self._has_frames, self._has_room = asyncio.Event(), asyncio.Event()
        self._is_leaving = self._has_overflowed = False

    def send(self, frame: bytes) -> None:
        self._has_overflowed |= self._size > MAX_BUFFERED  # for good: a viewer is given up, never left with a gap
        if not self._has_overflowed:
            self._frames.append(frame)
            self._size += len(frame)
            self._has_frames.set()

    async def drained(self) -> None:
        while self._size > HIGH_WATER:
            self._has_room.clear()
            await self._has_room.wait()

    def say_goodbye(self) -> None:
        self._is_leaving = True
        self._has_frames.set()

    async def serve(self, request: web.BaseRequest) -> web.StreamResponse:
        await self._socket.prepare(request)
        session = Session(self._host, self._client, self, METHODS)
        halves = [asyncio.ensure_future(self._read(session)), asyncio.ensure_future(self._write())]
        try:
            await asyncio.wait(halves, return_when=asyncio.FIRST_COMPLETED)
        finally:
            session.close()
            for half in halves:
                half.cancel()
            await asyncio.wait(halves)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._socket.close(code=WSCloseCode.GOING_AWAY), _FAREWELL_SECONDS)
        if request.transport and request.transport.get_write_buffer_size():
            request.transport.abort()
        return self._socket

    async def _read(self, session: Session) -> None:
        async for message in self._socket:
            if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                frame = message.data.encode() if message.type is WSMsgType.TEXT else message.data
                if len(frame) > MAX_FRAME_BYTES:
                    session.peer.receive_overlong(frame[:512], frame[-512:])
                else:
                    session.peer.receive(frame)
                await self.drained()

    async def _write(self) -> None:
        with suppress(ConnectionError, TimeoutError):
            while not self._has_overflowed and (self._frames or not self._is_leaving):
                if not self._frames:
                    self._has_frames.clear()
                    await self._has_frames.wait()
                    continue
                async with asyncio.timeout(STALL_SECONDS):
                    await self._socket.send_frame(self._frames[0], WSMsgType.TEXT)
                self._size -= len(self._frames.popleft())
                self._has_room.set()
