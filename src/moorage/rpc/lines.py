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
        on_given_up: Callable[[bytes, bytes], None] | None = None,
    ) -> None:
        """With `on_long`, a line that may be heavy goes there instead, in its chunks.

        `on_given_up` gets the ends of a line for which there was no memory.
        """
        self._on_line, self._on_overlong, self._limit, self._on_long = on_line, on_overlong, limit, on_long
        self._parts: list[bytes] = []
        self._size = 0
        self._head: bytes | None = None
        self._on_given_up, self._is_given_up = on_given_up or on_overlong, False

    def feed(self, data: bytes) -> None:
        try:
            *whole, rest = data.split(b"\n") if b"\n" in data else (data,)  # `in` is thirty times as quick
        except MemoryError:
            self.give_up()
            *whole, rest = data.split(b"\n")
        for line in whole:
            if self._size or len(line) > self._limit:
                self._add(line)
                self._end_line()
            else:
                self._on_line(line)
        if rest:
            self._add(rest)

    def give_up(self) -> None:
        """Frees the memory of the line so far, if it is a long one."""
        parts = self._parts
        if len(parts) > 4:
            first, second, before_last, last = parts[0], parts[1], parts[-2], parts[-1]
            parts.clear()  # deleting a slice would itself take memory
            parts += first, second, before_last, last
            self._is_given_up = True
            self._add(b"")

    def _add(self, part: bytes) -> None:
        self._parts.append(part)
        self._size += len(part)
        if self._size > self._limit or self._is_given_up:
            head, tail = ends(self._parts)
            self._head, self._parts = self._head or head, [tail]

    def _end_line(self) -> None:
        parts, size, head = self._parts, self._size, self._head
        self._parts, self._size, self._head = [], 0, None
        if head is not None:
            on_ends, self._is_given_up = self._on_given_up if self._is_given_up else self._on_overlong, False
            on_ends(head, b"".join(parts))
        elif self._on_long and size > LIGHT_BYTES:
            self._on_long(parts)
        else:
            self._on_line(b"".join(parts))
