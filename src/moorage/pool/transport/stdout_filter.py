"""Telling a server's messages from whatever else it prints on stdout."""

from collections import deque

from msgspec import UNSET

from moorage.rpc import heavy
from moorage.wire import jsonrpc
from moorage.wire.jsonrpc import BadFrameError, Frame

_MOST_STARTS = 8
_TRACE_BYTES = 4096
_ONLY_CLIENTS_SEND = ("initialize", "server/", "tools/", "codex/")

_Found = tuple[Frame, tuple[int, bytes] | None]
"""The frame that ends a line, with its trace if it is not the whole line."""


class StdoutFilter:
    """Picks a server's messages out of its stdout, where it may also log, even the frames that it receives."""

    def __init__(self) -> None:
        self._states_version = False
        self._own_replies: deque[tuple[int, bytes]] = deque(maxlen=8)

    def note_sent(self, frame: bytes) -> None:
        if frame.startswith(b'{"id"'):
            self._own_replies.append(_trace(frame))

    def message_in(self, line: bytes) -> Frame | BadFrameError | None:
        """Returns the message that ends the line, or None."""
        return self._message(_find(line, jsonrpc.parse))

    async def message_in_heavy(self, chunks: list[bytes]) -> Frame | BadFrameError | None:
        try:
            return self._message(await heavy.read_heavy(_find, chunks))
        except BadFrameError as error:
            return error

    def _message(self, found: _Found | BadFrameError | None) -> Frame | BadFrameError | None:
        if not isinstance(found, tuple):
            return found
        frame, trace = found
        is_whole_line = trace is None
        if frame.method is not UNSET and frame.method.startswith(_ONLY_CLIENTS_SEND):
            return None  # the server logs what it receives
        if not is_whole_line and trace in self._own_replies:
            return None
        self._states_version |= frame.jsonrpc is not None
        # A log line in JSON can have an id and an error too. A few servers never state the version.
        is_message = frame.jsonrpc is not None or (is_whole_line and not self._states_version and bool(frame.result))
        return frame if is_message else None


def _find(line: bytes, parse: heavy.Parse) -> _Found | BadFrameError | None:
    """Looks for the frame at the end of a line. A print without its newline runs into the next frame."""
    start, fault = line.find(b"{"), None
    for _ in range(_MOST_STARTS):
        if start < 0:
            break
        try:
            return parse(line[start:]), _trace(line[start:].rstrip()) if start else None
        except BadFrameError as error:
            fault = fault or error
            start = line.find(b'{"', start + 1)
    return fault if fault and fault.is_reply and b'"jsonrpc"' in line else None


def _trace(frame: bytes) -> tuple[int, bytes]:
    """Gives enough of a frame to know it again."""
    return len(frame), frame[:_TRACE_BYTES]
