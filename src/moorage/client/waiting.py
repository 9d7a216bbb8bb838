"""Waiting for the daemon, and telling the user when it cannot answer.

The relay imports this, so it imports only what a bare interpreter has at hand.
"""

import _socket
import select
import sys
import time

from moorage import home as files
from moorage.client import launch
from moorage.domain.errors import DaemonError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

PATIENCE = 30
LOOK_SECONDS = 1.0
_QUEUE_SECONDS = 0.05
_GREETING_SECONDS = 3
_BETWEEN_KNOCKS_SECONDS = 5


def to_stderr(text: str) -> None:
    try:
        print(f"moorage: {text}", file=sys.stderr, flush=True)
    except (OSError, ValueError):
        return  # a client may have closed its relay's stderr


class DaemonWatch:
    """Watches a daemon that is silent, and says so once if it cannot answer.

    Silence alone proves nothing, since a turn or a call may take long. So the watch looks whether the process is
    stopped, and knocks: it opens another connection, which a daemon that runs greets at once.
    """

    def __init__(self, home: str | None, say: "Callable[[str], object]" = to_stderr) -> None:
        """Watches the daemon of `home`. With None, for a moorage inside this process, it only keeps deadlines."""
        self._home, self._say = home, say
        self._knock: _socket.socket | None = None
        self.reset()

    def reset(self) -> None:
        """Ends a wait, since the daemon has been heard or nothing is wanted of it."""
        self._looks_at = self._knocks_at = time.monotonic() + LOOK_SECONDS
        self._has_said = False
        if self._knock:
            self._knock.close()
            self._knock = None

    def look(self) -> None:
        """Looks at the daemon, if that is due. Call it every LOOK_SECONDS of a wait, or more often."""
        if self._home is None or (now := time.monotonic()) < self._looks_at:
            return
        pid = launch.daemon_pid(self._home)
        if self._knock and _is_ready(self._knock, select.POLLIN, 0):
            self.reset()
            self._knocks_at = now + _BETWEEN_KNOCKS_SECONDS
        elif not self._knock and now >= self._knocks_at and (knock := _knock_at(self._home)):
            self._knock, self._knocks_at = knock, now
        self._looks_at = now + LOOK_SECONDS / 2
        if not self._has_said and (now > self._knocks_at + _GREETING_SECONDS or _is_stopped(pid)):
            self._has_said = True
            self._say(f"Waiting for the daemon. {_trouble(pid)}")

    def connect(self, sock: _socket.socket, home: str) -> None:
        """Connects the socket, and waits for room if very many clients have queued. Raises OSError or DaemonError."""
        sock.setblocking(False)
        for _ in range(int(PATIENCE / _QUEUE_SECONDS)):
            try:
                files.attach_socket(sock, home, listen=False)
            except BlockingIOError:
                time.sleep(_QUEUE_SECONDS)
                self.look()
            else:
                sock.setblocking(True)
                return
        raise self.no_answer(PATIENCE)

    def send(self, sock: _socket.socket, data: bytes) -> None:
        """Sends all of `data`. Raises DaemonError if the daemon takes none of it for PATIENCE."""
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[sock.send(rest, _socket.MSG_DONTWAIT) :]
            except BlockingIOError:
                self._wait(sock, select.POLLOUT)

    def read_line(self, sock: _socket.socket) -> bytes:
        """Reads one line. The daemon says nothing more until it is answered, so this cannot read too far."""
        line = b""
        while not line.endswith(b"\n"):
            self._wait(sock, select.POLLIN)
            if not (data := sock.recv(4096)):
                break
            line += data
        return line.partition(b"\n")[0]

    def _wait(self, sock: _socket.socket, event: int) -> None:
        self.reset()
        try:
            for _ in range(int(PATIENCE / LOOK_SECONDS)):  # counted, since this process may be stopped too
                if _is_ready(sock, event, LOOK_SECONDS):
                    return
                self.look()
        finally:
            self.reset()
        raise self.no_answer(PATIENCE)

    def no_answer(self, seconds: float) -> DaemonError:
        trouble = _trouble(launch.daemon_pid(self._home)) if self._home else ""
        return DaemonError(f"The daemon did not answer in {seconds:g} s. {trouble}".rstrip())


def watch_over(sock: _socket.socket) -> DaemonWatch:
    """Returns a watch for the other end of a connection. A moorage inside this process has no address."""
    try:
        return DaemonWatch(files.find_home() if sock.getpeername() else None)
    except OSError:
        return DaemonWatch(None)


def _knock_at(home: str) -> _socket.socket | None:
    sock = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    sock.setblocking(False)
    try:
        files.attach_socket(sock, home, listen=False)
    except OSError:
        sock.close()
        return None
    return sock


def _trouble(pid: int | None) -> str:
    """Says why the daemon does not answer, as far as that can be seen, and the fix."""
    if pid is None:
        return "See daemon.log in moorage's home, or add --no-daemon."
    if _is_stopped(pid):
        return f"Its process, pid {pid}, is stopped. Continue it with `kill -CONT {pid}`, or add --no-daemon."
    return f"Its process, pid {pid}, is busy or frozen. If that lasts, end it with `kill -9 {pid}`, or add --no-daemon."


def _is_stopped(pid: int | None) -> bool:
    """Says whether a signal or a debugger has stopped the process. Only Linux tells."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return stat.read().rpartition(b")")[2][1:2] in (b"T", b"t")
    except OSError:
        return False


def _is_ready(sock: _socket.socket, event: int, seconds: float) -> bool:
    poller = select.poll()
    poller.register(sock, event)
    return bool(poller.poll(seconds * 1000))
