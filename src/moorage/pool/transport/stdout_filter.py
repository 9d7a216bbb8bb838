"""Telling a server's messages from whatever else it prints on stdout."""

from collections import deque

from msgspec import UNSET

from moorage.wire import jsonrpc
from moorage.wire.jsonrpc import BadFrameError, Frame

_MOST_STARTS = 8
_ONLY_CLIENTS_SEND = ("initialize", "server/", "tools/", "codex/")


class StdoutFilter:
    """Picks a server's messages out of its stdout, where it may also log, even the frames that it receives."""

    def __init__(self) -> None:
        self._states_version = False
        self._own_replies: deque[bytes] = deque(maxlen=8)

    def note_sent(self, frame: bytes) -> None:
        if frame.startswith(b'{"id"'):
            self._own_replies.append(frame)

    def message_in(self, line: bytes) -> Frame | BadFrameError | None:
        """Returns the message that ends the line, or None. A print without its newline runs into the next frame."""
        start, fault = line.find(b"{"), None
        for _ in range(_MOST_STARTS):
            if start < 0:
                break
            try:
                frame = jsonrpc.parse(line[start:])
            except BadFrameError as error:
                fault = fault or error
                start = line.find(b'{"', start + 1)
            else:
                return frame if self._is_message(frame, line[start:], is_whole_line=start == 0) else None
        return fault if fault and fault.is_reply and b'"jsonrpc"' in line else None

    def _is_message(self, frame: Frame, text: bytes, *, is_whole_line: bool) -> bool:
        if frame.method is not UNSET and frame.method.startswith(_ONLY_CLIENTS_SEND):
            return False  # the server logs what it receives
        if not is_whole_line and text.rstrip() in self._own_replies:
            return False
        self._states_version |= frame.jsonrpc is not None
        # A log line in JSON can have an id and an error too. A few servers never state the version.
        return frame.jsonrpc is not None or (is_whole_line and not self._states_version and bool(frame.result))
