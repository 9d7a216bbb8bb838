"""Reading server-sent events."""

import re

from moorage.wire.codec import decode_any, encode

MAX_EVENT_BYTES = 64 * 1024 * 1024

_LINE_END = re.compile(rb"\r\n|\n|\r")
_END = b"\r\r"


class SseError(ValueError):
    """An event is over the limit of size."""


class SseReader:
    """Turns chunks, cut anywhere, into whole events."""

    def __init__(self, last_id: str | None = None, retry_seconds: float | None = None) -> None:
        self.last_id, self.retry_seconds = last_id, retry_seconds
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._name = b""
        self._id: bytes | None = None
        self._size = 0
        self._after_cr = False

    def successor(self) -> "SseReader":
        """Makes a reader for the stream that resumes this one."""
        return SseReader(self.last_id, self.retry_seconds)

    def feed(self, chunk: bytes) -> list[bytes]:
        """Gives the data of each event that a chunk completes. Model APIs repeat an event's name in its data."""
        return [_as_error(data) if name == b"error" else data for name, data in self.feed_named(chunk)]

    def feed_named(self, chunk: bytes) -> list[tuple[bytes, bytes]]:
        """Gives the name and the data of each event that a chunk completes. Raises SseError."""
        if not chunk:
            return []
        skip = self._after_cr and chunk.startswith(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        *lines, rest = _LINE_END.split(chunk[skip:]) if b"\r" in chunk else chunk[skip:].split(b"\n")
        if lines and self._line:
            lines[0] = b"".join([*self._line, lines[0]])
            self._line.clear()
        if rest:
            self._line.append(rest)
        events = []
        for line in lines:
            field, _, value = line.partition(b":")
            if field in (b"data", b"\xef\xbb\xbfdata"):
                self._data.append(value.removeprefix(b" "))
            elif field in (b"event", b"\xef\xbb\xbfevent"):
                self._name = value.strip()
            elif not line:
                if self._data:
                    events.append((self._name, b"\n".join(self._data)))
                if self._id is not None:
                    self.last_id = self._id.decode(errors="replace") or None
                self._data, self._name, self._id = [], b"", None
            elif field == b"error":  # not in the standard, but some local servers write it
                self._data.append(value.strip())
                self._name = field
            elif field == b"id" and b"\0" not in value:
                self._id = value.removeprefix(b" ")
            elif field == b"retry" and value.strip().isdigit() and len(value) < 10:
                self.retry_seconds = int(value) / 1000
        self._size = 0 if events or not (self._data or self._line) else self._size + len(chunk)
        if self._size > MAX_EVENT_BYTES:
            raise SseError(f"an event is longer than {MAX_EVENT_BYTES >> 20} MiB")
        return events

    def finish(self) -> list[bytes]:
        """Gives the last event, from a server that left out the blank line after it."""
        return self.feed(_END)

    def finish_named(self) -> list[tuple[bytes, bytes]]:
        last_id, events = self.last_id, self.feed_named(_END)
        self.last_id = last_id  # the event may be cut short, and then it has to be asked for again
        return events


def _as_error(data: bytes) -> bytes:
    """Wraps the data of an error event, unless that data already says that it is an error."""
    try:
        said = decode_any(data)
    except ValueError:
        said = data.decode(errors="replace")
    return data if isinstance(said, dict) and said.get("error") else encode({"error": said or "no reason given"})
