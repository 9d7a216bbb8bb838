"""Carries stdio to the daemon's socket, and outlives the daemon.

There is one of these for each editor window, so it runs in a bare interpreter and imports almost nothing.
"""

import _socket
import os
import select
import sys
import time

from moorage import home as files
from moorage.client import bare_json, launch, link
from moorage.client.waiting import LOOK_SECONDS, watch_over
from moorage.domain.errors import OUT_OF_MEMORY, DaemonError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

MAX_FRAME_BYTES = 64 << 20
LINGER = 3.0
"""How long replies are waited for after the end of input."""
MCP_LINGER = 1.0
"""For mcp-server the end of input is how a client leaves, and its turns go on until the relay has gone too."""
RESTART_PAUSE = 0.25
MOST_CRASHES = 6
"""That many in a row, with no request answered between them, end the relay."""
_READ = 1 << 16
_LONGEST_HELD = 16 << 20
"""A longer frame is passed on as it comes. If the daemon dies meanwhile, the client gets one line that is not JSON."""
_BOM = b"\xef\xbb\xbf"
_STOPPED = "The moorage daemon stopped"
"""How each message about a lost daemon begins."""
_LOST = f"{_STOPPED} before it answered. The request was not sent again, and may or may not have taken effect."


class Relay:
    """The loop that passes lines between a client on stdio and the daemon, and reconnects when the daemon is lost.

    It notes the ids of the requests under way, so that it can fail them if the daemon goes; none is sent twice. Lines
    from the daemon that begin with `#` are for the relay itself, and `daemon/connection.py` describes them. They give
    it the frames with which to set the next daemon up as this one was.
    """

    def __init__(self, front: str, sock: _socket.socket, reconnect: "Callable[[], _socket.socket]") -> None:
        self._is_hub = front == "hub"
        self._is_mcp = self._is_hub or front == "mcp-server"
        self._version = {} if front == "app-server" else {"jsonrpc": "2.0"}
        self._sock: _socket.socket | None = sock
        sock.setblocking(False)
        self._reconnect, self._watch = reconnect, watch_over(sock)
        self._from_client, self._from_daemon, self._to_daemon = bytearray(), bytearray(), bytearray()
        self._in_flight: list[object] = []
        self._streams: set[object] = set()
        """The requests under way that stay open for notifications, so that nobody waits for their replies."""
        self._last_words: dict[object, bytes] = {}
        self._kept: dict[bytes, bytes] = {}
        self._kept_with_next: dict[bytes, bytes] = {}
        self._long_frame = b""
        """The beginning of the frame that is being passed on as it comes."""
        self._said_goodbye = False
        self._restart_at: float | None = None
        self._crashes = 0
        self._exit_at: float | None = None

    def run(self) -> None:
        """Relays until the input has ended, and the replies that are due have come or been waited for long enough."""
        while self._exit_at is None or ((self._in_flight or self._to_daemon) and time.monotonic() < self._exit_at):
            sock = self._sock
            daemon = [sock.fileno()] if sock else []
            client = [0] if self._exit_at is None and len(self._to_daemon) < _READ else []
            due = self._exit_at or self._restart_at
            timeout = None if due is None else max(0, due - time.monotonic())
            if is_waiting := bool(sock and (self._to_daemon or len(self._in_flight) > len(self._streams))):
                timeout = LOOK_SECONDS if timeout is None else min(timeout, LOOK_SECONDS)
            readable = _readable(client + daemon, daemon if self._to_daemon else [], timeout)
            if is_waiting and daemon[0] not in readable:
                self._watch.look()
            else:
                self._watch.reset()
            if sock and daemon[0] in readable:
                self._read_daemon(sock)
            if 0 in readable:
                self._read_client()
            if self._sock is None and (self._to_daemon or (self._restart_at or float("inf")) <= time.monotonic()):
                self._restart()
            if self._sock and self._to_daemon:
                self._write_daemon(self._sock)
        self._fail_requests("The input ended before the reply was ready. Keep stdin open until it comes.")

    def _read_client(self) -> None:
        try:
            data = os.read(0, _READ)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            linger = MCP_LINGER if self._is_mcp and not self._is_hub else LINGER
            self._exit_at, self._restart_at, data = time.monotonic() + linger, None, b"\n"
        lines = [line for line in _whole_lines(self._from_client, data) if line and not line.isspace()]
        self._to_daemon += b"\n".join([*lines, b""])
        if self._sock and lines:  # first, so that the daemon works on them while they are read here
            self._write_daemon(self._sock)
        for line in lines:
            self._note_request(line)
        # The daemon refuses a line that is too long, and needs its two ends to find its id.
        del self._from_client[MAX_FRAME_BYTES:-_READ]

    def _note_request(self, line: bytes) -> None:
        frame = (len(line) > 4 * _READ and _envelope(line)) or _parsed(line)
        if isinstance(frame, dict) and "method" in frame and type(frame.get("id")) in (int, float, str):
            self._in_flight.append(_as_echoed(frame["id"]))
            if frame["method"] == "subscriptions/listen":
                self._streams.add(self._in_flight[-1])
        elif self._is_mcp and isinstance(frame, dict) and frame.get("method") == "notifications/cancelled":
            params = frame.get("params")
            self._forget(params.get("requestId") if isinstance(params, dict) else None)  # it gets no reply

    def _read_daemon(self, sock: _socket.socket) -> None:
        try:
            data = sock.recv(4 * _READ if self._from_daemon else _READ)  # a larger buffer costs three system calls
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._lose_daemon(sock)
            return
        if self._long_frame:
            part, end, data = data.partition(b"\n")
            _write_out(part + end)
            if end:
                self._note_passed(self._long_frame)
                self._long_frame = b""
        frames = []
        for line in _whole_lines(self._from_daemon, data):
            if line.startswith(b"#"):
                self._obey(line)
                continue
            self._note_passed(line)
            frames.append(line)
        if frames and len(frames[0]) > _READ:  # only the first can be long, and is not worth a copy
            _write_out(frames[0])
            frames[0] = b""
        if frames:
            _write_out(b"\n".join([*frames, b""]))
        if len(self._from_daemon) > _LONGEST_HELD and not self._from_daemon.startswith(b"#"):
            self._long_frame, self._from_daemon = bytes(self._from_daemon), bytearray()
            _write_out(self._long_frame)

    def _note_passed(self, frame: bytes) -> None:
        if frame.startswith(b'{"id":'):
            self._crashes = 0
            self._forget(_id_of(frame))
        if self._kept_with_next:
            self._kept |= self._kept_with_next
            self._kept_with_next.clear()

    def _forget(self, request_id: object) -> None:
        if request_id in self._in_flight:
            self._in_flight.remove(request_id)
            self._streams.discard(request_id)
            self._last_words.pop(request_id, None)

    def _obey(self, line: bytes) -> None:
        """Carries out one of the daemon's `#` lines."""
        if line == b"#bye":
            self._said_goodbye = True
        elif line.startswith(b"#lost "):
            if (request_id := _id_of(line[6:])) in self._in_flight:
                self._last_words[request_id] = line[6:]
        elif line.startswith(b"#then "):
            key, _, frame = line[6:].partition(b" ")
            self._kept_with_next[key] = frame + b"\n"
        elif line.startswith(b"#keep "):
            key, _, frame = line[6:].partition(b" ")
            self._kept_with_next.pop(key, None)
            if frame:
                self._kept[key] = frame + b"\n"
            else:
                self._kept.pop(key, None)

    def _write_daemon(self, sock: _socket.socket) -> None:
        try:
            del self._to_daemon[: sock.send(self._to_daemon)]
        except BlockingIOError:
            pass
        except OSError:
            self._to_daemon.clear()  # the next read finds the end, after what the daemon had still sent

    def _lose_daemon(self, sock: _socket.socket) -> None:
        """Answers the requests under way, now that the daemon has gone.

        After a crash the relay starts a new daemon at once, to tell the client how its turns ended. After a goodbye it
        starts one only on demand.
        """
        sock.close()
        self._sock = None
        self._kept_with_next.clear()
        if cause := launch.cause_of_death(files.find_home()):
            try:
                os.write(2, f"moorage: {cause}\n".encode())
            except OSError:
                pass  # the client has closed that stream
        self._end_long_frame()
        for request_id, reply in list(self._last_words.items()):
            self._forget(request_id)
            _write_out(reply.replace(_STOPPED.encode(), (cause + _STOPPED).encode()) + b"\n")
        self._fail_requests(cause + _LOST)
        if not self._said_goodbye:
            self._plan_restart("The daemon keeps dying; daemon.log in moorage's home may say why.")

    def _plan_restart(self, trouble: str) -> None:
        self._crashes += 1
        if self._crashes > MOST_CRASHES:
            if self._is_hub:  # few agents start a server again, so it stays, and tries at the next request
                return
            raise DaemonError(trouble)
        if self._exit_at is None:
            self._restart_at = time.monotonic() + RESTART_PAUSE * 2 ** (self._crashes - 1)

    def _restart(self) -> None:
        self._restart_at, self._said_goodbye = None, False
        try:
            self._sock = self._reconnect()
        except DaemonError as error:
            self._fail_requests(str(error))
            self._plan_restart(str(error))
        else:
            self._sock.setblocking(False)
            self._to_daemon[:0] = b"".join(self._kept.values())

    def _end_long_frame(self) -> None:
        if self._long_frame:
            self._long_frame = b""
            _write_out(b"\n")

    def _fail_requests(self, message: str) -> None:
        self._end_long_frame()
        error = {"code": -32603, "message": message, "data": link.DAEMON_LOST}
        failure = {"error": error, **self._version}
        for request_id in self._in_flight:
            _write_out(bare_json.dumps({"id": request_id, **failure}).encode() + b"\n")
        self._in_flight.clear()
        self._streams.clear()
        self._to_daemon.clear()
        self._from_daemon.clear()


def _parsed(line: bytes) -> object:
    return bare_json.loads(line.removeprefix(_BOM).decode(errors="replace"))


def _envelope(line: bytes) -> object:
    """Returns a long request without its params, which could take seconds and a gigabyte to parse.

    It returns None unless the two ends of the line show the id and the method.
    """
    head, tail = line[:_READ].partition(b'"params"')[0], line[-_READ:].rstrip()
    before = _parsed(head + b'"params":0}')
    after = _parsed(b'{"params":0' + tail[tail.rfind(b"}", 0, -1) + 1 :])
    frame = before | after if isinstance(before, dict) and isinstance(after, dict) else {}
    return frame if "id" in frame and "method" in frame else None


def _id_of(reply: bytes) -> object:
    """Returns the id of a reply that begins with it, without parsing the rest."""
    found = bare_json.loads(reply[6:8192].decode(errors="replace"), may_go_on=True)
    if found is None and reply.startswith(b'"', 6):  # a very long one
        return bare_json.loads(reply[6:].decode(errors="replace"), may_go_on=True)
    return found


def _as_echoed(request_id: object) -> object:
    """Returns the id as the daemon will repeat it, which is with U+FFFD for each lone surrogate."""
    if isinstance(request_id, str) and not request_id.isascii():
        return "".join("\ufffd" if "\ud800" <= each <= "\udfff" else each for each in request_id)
    return request_id


def _readable(readers: list[int], writers: list[int], timeout: float | None) -> list[int]:
    """Waits until any descriptor is ready, and returns those that can be read.

    macOS cannot poll a terminal, so `select` comes first.
    """
    try:
        return select.select(readers, writers, [], timeout)[0]
    except ValueError:  # a descriptor above 1023, as when a client leaks its own to its children
        poller = select.poll()
        for fd in readers:
            poller.register(fd, select.POLLIN | (select.POLLOUT if fd in writers else 0))
        return [fd for fd, events in poller.poll(timeout and timeout * 1000) if events & ~select.POLLOUT]


def _whole_lines(pending: bytearray, data: bytes) -> list[bytes]:
    """Returns the lines that `data` completes, and keeps the rest in `pending`.

    Only whole lines are passed on, so that neither side gets half a frame when the other dies.
    """
    *lines, rest = data.split(b"\n") if b"\n" in data else (data,)  # `in` is thirty times as quick
    if lines and pending:
        lines[0] = b"".join((pending, lines[0]))
        pending.clear()
    pending += rest
    return lines


def _write_out(data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(1, rest) :]
        except BlockingIOError:
            select.select([], [1], [])


def relay(front: str, sock: _socket.socket, reconnect: "Callable[[], _socket.socket]") -> None:
    """Runs a Relay until the client leaves. It exits with a message if the daemon cannot be kept running."""
    try:
        Relay(front, sock, reconnect).run()
    except (ConnectionError, KeyboardInterrupt):
        pass  # the client has gone
    except DaemonError as error:
        sys.exit(f"moorage: {error}")
    except MemoryError:
        sys.exit(f"moorage: {OUT_OF_MEMORY}")


def main() -> None:
    """Takes over the connection that the full interpreter made, given its front, descriptor and how to reconnect."""
    front, fd, profile, hub, *overrides = sys.argv[1:]
    home, caller = files.find_home(), link.DaemonCaller(front, profile or None, overrides, bare_json.loads(hub))
    caller.may_restart = front != "hub"  # a daemon of another version is then the newer, and serves it as it is
    os.set_inheritable(int(fd), False)
    relay(front, _socket.socket(fileno=int(fd)), lambda: link.connect(home, caller))
