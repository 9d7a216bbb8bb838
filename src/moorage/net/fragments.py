"""Sending a WebSocket message in fragments, for which aiohttp has no call."""

import asyncio
import struct

from aiohttp import web

_TEXT, _CONTINUATION, _FINAL = 1, 0, 0x80


class Fragments:
    """One text message from a server that does not compress. No other message may be sent until its last fragment."""

    def __init__(self, request: web.BaseRequest) -> None:
        self._request, self._opcode = request, _TEXT

    async def send(self, data: bytes | memoryview, *, is_last: bool = False) -> None:
        """Sends a fragment, and waits for the client to make room. Raises ConnectionError."""
        if (transport := self._request.transport) is None or transport.is_closing():
            raise ConnectionResetError
        first, size, self._opcode = self._opcode | _FINAL * is_last, len(data), _CONTINUATION
        if size < 126:
            header = struct.pack("!BB", first, size)
        else:
            header = struct.pack("!BBH", first, 126, size) if size < 1 << 16 else struct.pack("!BBQ", first, 127, size)
        transport.write(header + data)
        await self._request.writer.drain()
        await asyncio.sleep(0)  # a quick reader never makes it wait
