"""Reading server-sent events."""

import re

from moorage.wire.codec import decode_any, encode

MAX_EVENT_BYTES = 64 * 1024 * 1024

_LINE_END = re.compile(rb"\r\n|\n|\r")
_END = b"\r\r"
_DATA = re.compile(rb"data: ?")
_START_BYTES = len(b"data: ")
_LONG_LINE = 1 << 18

Event = tuple[bytes, list[bytes]]
"""An event's name, and its data in pieces, since joining a long one would hold up the loop."""


class SseError(ValueError):
    """An event is over the limit of size."""


class SseReader:
    """Turns chunks, cut anywhere, into whole events."""

    def __init__(self, last_id: str | None = None, retry_seconds: float | None = None) -> None:
        self.last_id, self.retry_seconds = last_id, retry_seconds
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        """The pieces of the event's data, line ends included."""
        self._name = b""
        self._id: bytes | None = None
        self._size = 0
        self._after_cr = False

    def successor(self) -> "SseReader":
        """Makes a reader for the stream that resumes this one."""
        return SseReader(self.last_id, self.retry_seconds)

    def feed(self, chunk: bytes) -> list[bytes]:
        """Gives the data of each event that a chunk completes. Model APIs repeat an event's name in its data."""
        events = self.feed_named(chunk)
        return [_as_error(b"".join(data)) if name == b"error" else b"".join(data) for name, data in events]

    def feed_named(self, chunk: bytes) -> list[Event]:
        """Gives each event that a chunk completes. Raises SseError."""
        if not chunk:
            return []
        skip = self._after_cr and chunk.startswith(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        *lines, rest = _LINE_END.split(chunk[skip:]) if b"\r" in chunk else chunk[skip:].split(b"\n")
        if lines and self._line:
            self._line.append(lines.pop(0))
            if self._size > _LONG_LINE and (start := _DATA.match(head := b"".join(self._line[:_START_BYTES]))):
                self._add(head[start.end() :])
                self._data += self._line[_START_BYTES:]
            else:
                lines.insert(0, b"".join(self._line))
            self._line.clear()
        if rest:
            self._line.append(rest)
        events, earlier = [], len(self._data)
        for line in lines:
            field, _, value = line.partition(b":")
            if field in (b"data", b"\xef\xbb\xbfdata"):
                self._add(value.removeprefix(b" "))
            elif field in (b"event", b"\xef\xbb\xbfevent"):
                self._name = value.strip()
            elif not line:
                if self._data:
                    events.append((self._name, self._data))
                if self._id is not None:
                    self.last_id = self._id.decode(errors="replace") or None
                self._data, self._name, self._id, earlier = [], b"", None, 0
            elif field == b"error":  # not in the standard, but some local servers write it
                self._add(value.strip())
                self._name = field
            elif field == b"id" and b"\0" not in value:
                self._id = value.removeprefix(b" ")
            elif field == b"retry" and value.strip().isdigit() and len(value) < 10:
                self.retry_seconds = int(value) / 1000
        if len(self._data) > earlier + 1:  # an event may have millions of short lines
            self._data[earlier:] = [b"".join(self._data[earlier:])]
        self._size = 0 if events or not (self._data or self._line) else self._size + len(chunk)
        if self._size > MAX_EVENT_BYTES:
            raise SseError(f"an event is longer than {MAX_EVENT_BYTES >> 20} MiB")
        return events

    def finish(self) -> list[bytes]:
        """Gives the last event, from a server that left out the blank line after it."""
        return self.feed(_END)

    def finish_named(self) -> list[Event]:
        last_id, events = self.last_id, self.feed_named(_END)
        self.last_id = last_id  # the event may be cut short, and then it has to be asked for again
        return events

    def _add(self, line: bytes) -> None:
        self._data += (b"\n", line) if self._data else (line,)


def _as_error(data: bytes) -> bytes:
    """Wraps the data of an error event, unless that data already says that it is an error."""
    try:
        said = decode_any(data)
    except ValueError:
        said = data.decode(errors="replace")
    return data if isinstance(said, dict) and said.get("error") else encode({"error": said or "no reason given"})
