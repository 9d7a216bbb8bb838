"""A blocking app-server client for moorage's own commands, which unlike the SDK loads neither asyncio nor msgspec."""

import _socket
import json
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from queue import Empty, SimpleQueue
from typing import Any

from moorage import __version__
from moorage.client.launch import cause_of_death
from moorage.client.waiting import LOOK_SECONDS, PATIENCE, watch_over
from moorage.domain.errors import OUT_OF_MEMORY, DaemonError, MoorageError, for_a_person
from moorage.home import find_home

Message = dict[str, Any]

_NO_MEMORY = b"#no memory"


class Conversation:
    """An initialised app-server connection on a socket, whose messages are plain dictionaries."""

    def __init__(self, sock: _socket.socket, client_name: str, *, experimental: bool = False) -> None:
        self._sock, self._watch = sock, watch_over(sock)
        # Read on a thread, since the daemon gives up a client that stalls, as one does when its pager is not scrolled.
        self._lines: SimpleQueue[bytes] = SimpleQueue()
        # It has a descriptor of its own, since the socket's may be closed and reused between two of its reads.
        threading.Thread(target=self._read_lines, args=[os.dup(sock.fileno())], daemon=True).start()
        self._ids = count(1)
        self.unread: deque[Message] = deque()
        """What came while a reply was awaited."""
        opting_in = {"capabilities": {"experimentalApi": True}} if experimental else {}
        self.call("initialize", {"clientInfo": {"name": client_name, "version": __version__}, **opting_in})

    def call(self, method: str, params: Message, patience: float | None = PATIENCE) -> Message:
        """Sends a request, and returns its result. Raises MoorageError if it is refused or not answered in time.

        A `patience` of None is for a request that waits for servers, whose own timeouts bound it.
        """
        request_id = self.begin(method, params)
        deadline = time.monotonic() + (patience or 0)
        while (message := self._read(patience, deadline)).get("id") != request_id or "method" in message:
            self.unread.append(message)
        if "error" in message:
            raise MoorageError(for_a_person(message["error"]["message"]))
        result: Message = message["result"]
        return result

    def begin(self, method: str, params: Message) -> int:
        """Sends a request without waiting, and returns its id."""
        request_id = next(self._ids)
        self.send({"id": request_id, "method": method, "params": params})
        return request_id

    def send(self, message: Message) -> None:
        try:
            self._watch.send(self._sock, json.dumps(message).encode() + b"\n")
        except OSError:
            raise _daemon_gone() from None

    def is_moot(self, request_id: object) -> bool:
        """Says whether a request of the daemon's has had its answer from elsewhere. It does not wait."""
        while not self._lines.empty():
            self.unread.append(self._read())
        resolved = (each["params"] for each in self.unread if each.get("method") == "serverRequest/resolved")
        return any(params["requestId"] == request_id for params in resolved)

    def receive(self, patience: float | None = None) -> Message:
        """Waits for the next message of any kind, beginning with those in `unread`."""
        return self.unread.popleft() if self.unread else self._read(patience, time.monotonic() + (patience or 0))

    def _read_lines(self, descriptor: int) -> None:
        try:
            with suppress(OSError, ValueError), open(descriptor, "rb") as lines:
                for line in lines:
                    if not line.startswith(b"#"):
                        self._lines.put(line)
        except MemoryError:
            self._lines.put(_NO_MEMORY)
        self._lines.put(b"")

    def _read(self, patience: float | None = None, deadline: float = 0) -> Message:
        while True:
            try:
                line = self._lines.get(timeout=LOOK_SECONDS if patience is None else min(patience, LOOK_SECONDS))
                break
            except Empty:
                if patience is not None and time.monotonic() >= deadline:
                    raise self._watch.no_answer(patience) from None
                self._watch.look()
        self._watch.reset()
        if line is _NO_MEMORY:
            raise DaemonError(OUT_OF_MEMORY)
        if not line.endswith(b"\n"):
            raise _daemon_gone()
        message: Message = json.loads(line)
        return message


@contextmanager
def conversing(sock: _socket.socket, client_name: str, *, experimental: bool = False) -> Iterator[Conversation]:
    """Holds a conversation, and then hangs up. Closing the socket alone tells nobody while a thread is reading."""
    try:
        yield Conversation(sock, client_name, experimental=experimental)
    finally:
        with suppress(OSError):
            sock.shutdown(_socket.SHUT_RDWR)


def _daemon_gone() -> DaemonError:
    what = "The daemon stopped before it was done. What it had finished is stored; daemon.log may say more."
    return DaemonError(cause_of_death(find_home()) + what)
