"""A JSON-RPC connection that expects to be cut."""

import json
import socket
import threading
import time
from contextlib import suppress
from itertools import count
from queue import Empty, SimpleQueue

from websocket_wire import WebSocket

PATIENCE = 60


class GoneError(Exception):
    """The connection has ended."""


class RefusedError(Exception):
    pass


class StuckError(Exception):
    """The connection is open, and what is due does not come."""


class Link:
    def __init__(self, lines, write, end, hear, envelope):
        """`hear(link, message, text)` gets everything first, on the reader's thread."""
        self._write, self._end, self._hear, self._envelope = write, end, hear, envelope
        self._ids, self._writing = count(1), threading.Lock()
        self._inbox, self._passed = SimpleQueue(), []
        self._stalled_until = 0
        self._reader = threading.Thread(target=self._read, args=(lines,), daemon=True)
        self._reader.start()

    @classmethod
    def to_process(cls, process, hear, envelope):
        def write(line):
            process.stdin.write(line + b"\n")
            process.stdin.flush()

        def end():
            process.kill()
            process.wait()
            with suppress(OSError):
                process.stdin.close()

        return cls(_whole_lines(process.stdout), write, end, hear, envelope)

    @classmethod
    def to_websocket(cls, url, path, headers, hear, envelope):
        try:
            wire = WebSocket(url, path, headers)
        except (OSError, IndexError) as error:
            raise GoneError from error
        if wire.status != 101:
            raise GoneError
        return cls(wire.stdout, wire.send, lambda: wire.sock.shutdown(socket.SHUT_RDWR), hear, envelope)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stalled_until = 0
        with suppress(OSError):
            self._end()
        self._reader.join(PATIENCE)

    def stall(self, seconds):
        self._stalled_until = time.monotonic() + seconds

    def send(self, **message):
        with self._writing, suppress(OSError, ValueError):  # the reader finds the end
            self._write(json.dumps(self._envelope | message).encode())

    def call(self, method, /, **params):
        self.send(id=(request_id := next(self._ids)), method=method, params=params)
        reply = self.wait(lambda it: "method" not in it and it.get("id") == request_id, f"the reply to {method}")
        if "error" in reply:
            raise RefusedError(json.dumps(reply["error"]))
        return reply["result"]

    def wait(self, matches, what):
        """The first match since `forget`."""
        deadline, found = time.monotonic() + PATIENCE, next(filter(matches, self._passed), None)
        while found is None:
            try:
                message = self._inbox.get(timeout=max(0, deadline - time.monotonic()))
            except Empty:
                raise StuckError(f"{what}, after {str(self._passed[-4:])[-1500:]}") from None
            if message is None:
                self._inbox.put(None)
                raise GoneError
            self._passed.append(message)
            found = message if matches(message) else None
        return found

    def forget(self):
        self._passed.clear()

    def _read(self, lines):
        try:
            for line in lines:
                try:
                    message = json.loads(line)
                except ValueError:  # its writer was killed halfway
                    break
                self._hear(self, message, line.decode())
                self._inbox.put(message)
                while time.monotonic() < self._stalled_until:
                    time.sleep(0.02)
        except (OSError, IndexError):
            pass
        finally:
            self._inbox.put(None)


def _whole_lines(pipe):
    with pipe:
        yield from pipe
