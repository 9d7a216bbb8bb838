"""The frames for one HTTP response: a lone reply goes as JSON, and anything else as server-sent events."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web

KEEP_ALIVE_SECONDS = 15
WRITE_SECONDS = 60
MOST_UNREAD_BYTES = 16 << 20
_EVENTS = {"Content-Type": "text/event-stream", "Cache-Control": "no-store", "X-Accel-Buffering": "no"}
_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")


def is_reply(frame: bytes) -> bool:
    return frame.startswith(b'{"id"')


class ResponseStream:
    """Queues the frames of one HTTP response, and writes them."""

    def __init__(self) -> None:
        self._frames: deque[bytes] = deque()
        self._size = 0
        self._changed = asyncio.Event()
        self.is_open = True

    def send(self, frame: bytes) -> None:
        """Queues a frame. A reply ends the stream, and so does a client that has fallen too far behind."""
        if self._size > MOST_UNREAD_BYTES:
            self.abandon()
        if self.is_open:
            self._frames.append(frame)
            self._size += len(frame)
            self.is_open = not is_reply(frame)
            self._changed.set()

    def end(self) -> None:
        self.is_open = False
        self._changed.set()

    def abandon(self) -> None:
        self._frames.clear()
        self._size = 0
        self.end()

    async def answer(
        self, request: web.BaseRequest, headers: dict[str, str], status_of: Callable[[bytes], int]
    ) -> web.StreamResponse:
        """Writes the response. Its headers wait for the first frame, since a refusal may have a status of its own."""
        await self._wait()
        if self._frames and is_reply(reply := self._frames[0]):
            return web.Response(status=status_of(reply), body=reply, headers=headers, content_type="application/json")
        return await self.write_events(request, headers)

    async def write_events(self, request: web.BaseRequest, headers: dict[str, str]) -> web.StreamResponse:
        response = web.StreamResponse(headers=_EVENTS | headers)
        try:
            await response.prepare(request)
            while self.is_open or self._frames:
                frames, self._frames, self._size = self._frames, deque(), 0
                events = b"".join(b"event: message\ndata: %s\n\n" % each.translate(_ONE_LINE) for each in frames)
                async with asyncio.timeout(WRITE_SECONDS):
                    await response.write(events or b":\n\n")
                await self._wait()
        except (ConnectionError, TimeoutError):
            if request.transport:
                request.transport.abort()
        return response

    async def _wait(self) -> None:
        if self.is_open and not self._frames:
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                    await self._changed.wait()
