"""What carries a client's frames, and the daemon's socket as one such carrier."""

import asyncio
import os
import subprocess
import sys
from contextlib import suppress
from typing import Protocol

from moorage import home as files
from moorage.client import launch, link
from moorage.client.background import off_the_loop
from moorage.client.errors import TransportError
from moorage.client.waiting import PATIENCE
from moorage.domain.errors import DaemonError
from moorage.rpc.lines import LineSplitter
from moorage.runtime.streams import Reader, Writer

_START = """
import sys
from moorage.client import launch
try:
    print(launch.start_in_background(sys.argv[1]))
except launch.DaemonError as error:
    sys.exit(str(error))
"""


class Receiver(Protocol):
    """Where a transport delivers the frames that it reads."""

    def receive(self, frame: bytes) -> None: ...

    def receive_overlong(self, head: bytes, tail: bytes) -> None: ...

    def lose(self, why: str) -> None:
        """Reports that nothing more will come, and why."""


class Transport(Protocol):
    """A way to exchange frames with a server: a child process, a WebSocket or the daemon's socket."""

    async def open(self, receiver: Receiver) -> None: ...

    def send(self, frame: bytes) -> None: ...

    def last_words(self) -> str:
        """Returns what the other side wrote to stderr, as a sentence to add to an error."""

    async def close(self, patience: float) -> None:
        """Releases everything, also after an `open` that failed or was cancelled."""


class DaemonSocket:
    """The transport to this user's daemon, which is started if need be."""

    def __init__(self) -> None:
        self._reader: Reader | None = None
        self._writer: Writer | None = None

    async def open(self, receiver: Receiver) -> None:
        caller = link.DaemonCaller("app-server")
        caller.say = lambda _: None  # stderr is the program's own
        try:
            sock = await off_the_loop(link.connect)(files.find_home(), caller, _start)
        except (DaemonError, OSError, subprocess.TimeoutExpired) as error:
            raise TransportError(str(error)) from None

        def on_line(line: bytes) -> None:
            if not line.startswith(b"#"):  # those are for a relay
                receiver.receive(line)

        def lose() -> None:
            cause = launch.cause_of_death(files.find_home())
            receiver.lose(f"{cause}The daemon closed the connection; daemon.log in moorage's home may say why.")

        self._writer = Writer(os.dup(sock.fileno()), lose)
        self._reader = Reader(sock.detach(), LineSplitter(on_line, receiver.receive_overlong).feed, lose)

    def send(self, frame: bytes) -> None:
        if self._writer:
            self._writer.write(frame + b"\n")

    def last_words(self) -> str:
        return ""

    async def close(self, patience: float) -> None:
        if self._reader and self._writer:
            try:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._writer.drained(0), patience)
            finally:
                self._writer.close()
                self._reader.close()


def _start(home: str) -> bool:
    """Starts the daemon from another process, since that takes a fork, which a program with threads cannot afford."""
    if launch.is_running(home):
        return False
    command = [sys.executable, "-P", "-c", _START, home]
    ended = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE)
    if ended.returncode:
        raise DaemonError(ended.stderr.decode(errors="replace").strip()[-2000:] or "The daemon could not be started.")
    return ended.stdout.endswith(b"True\n")
