"""The frames for one HTTP response: a lone reply goes as JSON, and anything else as server-sent events."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from aiohttp import web

KEEP_ALIVE_SECONDS = 15
WRITE_SECONDS = 60
MOST_UNREAD_BYTES = 16 << 20
_PIECE_BYTES = 1 << 20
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
        self.renaming: tuple[bytes, bytes] | None = None
        """The id that the request is served under, and the client's own, both as JSON."""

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
        if not (self._frames and is_reply(reply := self._frames[0])):
            return await self.write_events(request, headers)
        pieces, status = self._pieces(reply), status_of(reply)
        if len(pieces) == 1:
            return web.Response(status=status, body=pieces[0], headers=headers, content_type="application/json")
        response = web.StreamResponse(status=status, headers=headers)
        response.content_type, response.content_length = "application/json", sum(map(len, pieces))
        with _dropping_on_failure(request):
            await response.prepare(request)
            for piece in pieces:
                await _write(response, piece)
        return response

    async def write_events(self, request: web.BaseRequest, headers: dict[str, str]) -> web.StreamResponse:
        response = web.StreamResponse(headers=_EVENTS | headers)
        with _dropping_on_failure(request):
            await response.prepare(request)
            while self.is_open or self._frames:
                frames, self._frames, self._size = self._frames, deque(), 0
                events = bytearray()
                for frame in frames:
                    events += b"event: message\ndata: "
                    for piece in self._pieces(frame):
                        if len(events) >= _PIECE_BYTES:
                            await _write(response, events)
                            events = bytearray()
                        events += bytes(piece).translate(_ONE_LINE)
                    events += b"\n\n"
                await _write(response, events or b":\n\n")
                await self._wait()
        return response

    def _pieces(self, frame: bytes) -> list[bytes | memoryview]:
        """Cuts a frame, with the client's id in it, into pieces that are quick to write. A reply's id is in front."""
        if self.renaming and not is_reply(frame):
            frame = frame.replace(*self.renaming)
        first = frame[:_PIECE_BYTES].replace(*self.renaming) if self.renaming else frame[:_PIECE_BYTES]
        starts = range(_PIECE_BYTES, len(frame), _PIECE_BYTES)
        return [first, *(memoryview(frame)[at : at + _PIECE_BYTES] for at in starts)]

    async def _wait(self) -> None:
        if self.is_open and not self._frames:
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                    await self._changed.wait()


async def _write(response: web.StreamResponse, data: bytes | bytearray | memoryview) -> None:
    async with asyncio.timeout(WRITE_SECONDS):
        await response.write(data)
    if len(data) >= _PIECE_BYTES:
        await asyncio.sleep(0)  # a write waits only for a slow client


@contextmanager
def _dropping_on_failure(request: web.BaseRequest) -> Iterator[None]:
    try:
        yield
    except (ConnectionError, TimeoutError):
        if request.transport:
            request.transport.abort()
