"""Cutting a byte stream into lines of bounded length."""

from collections.abc import Callable

from moorage.rpc.heavy import ends
from moorage.wire.bulk import LIGHT_BYTES
from moorage.wire.jsonrpc import MAX_FRAME_BYTES


class LineSplitter:
    """Takes chunks and gives whole lines.

    Of a line over the limit only the two ends are kept, which is enough to find whose it was.
    """

    def __init__(
        self,
        on_line: Callable[[bytes], None],
        on_overlong: Callable[[bytes, bytes], None],
        limit: int = MAX_FRAME_BYTES,
        on_long: Callable[[list[bytes]], None] | None = None,
    ) -> None:
        """With `on_long`, a line that may be heavy goes there instead, in its chunks."""
        self._on_line, self._on_overlong, self._limit, self._on_long = on_line, on_overlong, limit, on_long
        self._parts: list[bytes] = []
        self._size = 0
        self._head: bytes | None = None

    def feed(self, data: bytes) -> None:
        *whole, rest = data.split(b"\n") if b"\n" in data else (data,)  # `in` is thirty times as quick
        for line in whole:
            if self._size or len(line) > self._limit:
                self._add(line)
                self._end_line()
            else:
                self._on_line(line)
        if rest:
            self._add(rest)

    def _add(self, part: bytes) -> None:
        self._parts.append(part)
        self._size += len(part)
        if self._size > self._limit:
            head, tail = ends(self._parts)
            self._head, self._parts = self._head or head, [tail]

    def _end_line(self) -> None:
        parts, size, head = self._parts, self._size, self._head
        self._parts, self._size, self._head = [], 0, None
        if head is not None:
            self._on_overlong(head, b"".join(parts))
        elif self._on_long and size > LIGHT_BYTES:
            self._on_long(parts)
        else:
            self._on_line(b"".join(parts))
