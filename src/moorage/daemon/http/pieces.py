"""Cutting a client's WebSocket messages into pieces before aiohttp sees them.

aiohttp copies a whole message three times in one call, which for a long one would stall the loop.
"""

import struct
from typing import Any

from aiohttp import WSMsgType

MORE = WSMsgType.BINARY
"""The type of every piece of a message but its last."""
LAST = WSMsgType.TEXT

_PIECE_BYTES = 1 << 16  # a multiple of four, so that a frame's mask fits each of its pieces
_FINAL, _RESERVED, _OPCODE, _MASKED = 0x80, 0x70, 0x0F, 0x80
_DATA = (WSMsgType.CONTINUATION, WSMsgType.TEXT, WSMsgType.BINARY)
_LENGTH_BYTES = {126: 2, 127: 8}
_LONGEST_HEADER = 14


class Cutter:
    """Stands in front of aiohttp's parser, and makes each piece a message. Other frames pass as they are."""

    def __init__(self, parser: Any) -> None:
        self._parser = parser
        self._unread = b""
        """The start of a header."""
        self._first_byte, self._mask = 0, b""
        self._left_in_frame = self._left_in_piece = 0

    def feed_eof(self) -> None:
        self._parser.feed_eof()

    def feed_data(self, data: bytes) -> Any:
        data, self._unread = self._unread + data, b""
        cut, at = [], 0
        while at < len(data):
            if self._left_in_piece:
                cut.append(payload := data[at : at + self._left_in_piece])
                self._left_in_piece -= len(payload)
                at += len(payload)
            elif self._left_in_frame:
                cut.append(self._next_piece())
            elif size := self._read_header(data[at : at + _LONGEST_HEADER]):
                is_data = self._first_byte & _OPCODE in _DATA
                cut.append(self._next_piece() if is_data else self._as_it_is(data[at : at + size]))
                at += size
            else:
                self._unread, at = data[at:], len(data)
        return self._parser.feed_data(b"".join(cut))

    def _read_header(self, start: bytes) -> int:
        """Takes in a frame's header and gives its size, or 0 if some of it is still to come."""
        if len(start) < 2:
            return 0
        length = start[1] & ~_MASKED
        mask_at = 2 + _LENGTH_BYTES.get(length, 0)
        if len(start) < (size := mask_at + (4 if start[1] & _MASKED else 0)):
            return 0
        self._first_byte, self._mask = start[0], start[mask_at:size]
        self._left_in_frame = int.from_bytes(start[2:mask_at]) if mask_at > 2 else length
        return size

    def _as_it_is(self, header: bytes) -> bytes:
        self._left_in_piece, self._left_in_frame = self._left_in_frame, 0
        return header

    def _next_piece(self) -> bytes:
        """Begins a piece of the current frame, and gives its header."""
        length = self._left_in_piece = min(self._left_in_frame, _PIECE_BYTES)
        self._left_in_frame -= length
        kind = LAST if self._first_byte & _FINAL and not self._left_in_frame else MORE
        first_byte = _FINAL | self._first_byte & _RESERVED | kind
        return struct.pack("!BBQ", first_byte, 127 | (_MASKED if self._mask else 0), length) + self._mask
