"""The daemon's side of the keeper: ordering it to start servers and commands, and following what becomes of them."""

import asyncio
import errno
import io
import marshal
import os
import signal
import socket
import subprocess
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from moorage.domain.errors import MORE_MEMORY
from moorage.home import bare_python, library_path, oom_counter, oom_kills
from moorage.process import ledger, tree
from moorage.runtime.streams import OUT_OF_DESCRIPTORS, is_among_the_last
from moorage.runtime.tasks import settle

_HEADER = 4
_START_SECONDS = 30
_END_SECONDS = 5
_FORMER_KEEPER_SECONDS = 11
_BUFFER_BYTES = 256 * 1024
# macOS gives these for descriptors sent into a nearly full socket, which may still count as writable.
_NO_ROOM = (errno.EMSGSIZE, errno.ENOBUFS)
_NO_ROOM_SECONDS = 0.01


class SpawnError(Exception):
    """A child could not be started."""


class Program(NamedTuple):
    """All that the keeper needs to start a child."""

    executable: str
    argv: tuple[str, ...]
    env: dict[str, str]
    cwd: str
    umask: int
    namespaces: tuple[io.FileIO, ...] = ()
    """The namespaces that it enters before it starts."""


class Child:
    """A process that the keeper was told to start, with a future for each stage of its life."""

    def __init__(self, spawner: "Spawner", ident: int) -> None:
        loop = asyncio.get_running_loop()
        self._spawner, self.id = spawner, ident
        self.pid: int | None = None
        self.mark = 0
        """What it and all that come of it carry: see `tree.set_mark`."""
        self.launched: asyncio.Future[None] = loop.create_future()
        self.exited: asyncio.Future[int] = loop.create_future()
        """The exit code; negative for a signal."""
        self.gone: asyncio.Future[None] = loop.create_future()
        """Done once nothing that the child started is left."""
        self._oom_kills, self._was_ended = oom_kills(spawner.oom_counter), False

    def lack_of_memory(self) -> str | None:
        """If it has failed, and the kernel has ended a process for lack of memory since its start, says so."""
        code = self.exited.result()
        if not code or self._was_ended or oom_kills(self._spawner.oom_counter) <= self._oom_kills:
            return None
        is_killed = code in (-signal.SIGKILL, 128 + signal.SIGKILL)  # the second is how a shell passes it on
        verdict = "It probably ran" if is_killed else "It may have run"
        return f"{verdict} out of memory: the kernel ended a process for that while it ran. {MORE_MEMORY}"

    async def wait_launched(self) -> None:
        """Waits until the process has started. Raises SpawnError."""
        if not (await asyncio.wait([self.launched], timeout=_START_SECONDS))[0]:
            raise SpawnError(f"the keeper process did not answer in {_START_SECONDS} s")
        self.launched.result()

    def interrupt(self) -> bool:
        """Sends SIGINT to the child's process group, as a terminal would. Returns False if it is not running."""
        if self.pid is None or self.exited.done():
            return False
        tree.send_signal({-self.pid}, signal.SIGINT)
        return True

    def end(self, grace: float = 0) -> None:
        """Ends the child and all it started, with SIGTERM after `grace` seconds and SIGKILL two seconds later."""
        self._was_ended = self._was_ended or not self.exited.done()
        if not self.gone.done():
            self._spawner.order(("end", self.id, grace))

    async def wait_gone(self) -> None:
        await asyncio.wait([self.gone], timeout=_END_SECONDS)


class Spawner:
    """Starts children through the keeper. The keeper starts with the first child, and again if it has died."""

    def __init__(self, home: Path, run_directory: Path) -> None:
        self._home, self._run_directory = home, run_directory
        self._ids, self._first_mark = count(1), 0
        self.oom_counter = oom_counter()
        self._children: dict[int, Child] = {}
        self._keeper: subprocess.Popen[bytes] | None = None
        self._control: socket.socket | None = None
        self._outbox: deque[tuple[bytes, list[int]]] = deque()
        self._inbox = b""
        self._retry: asyncio.TimerHandle | None = None
        self._lease_end: float | None = None
        if ledger.sweep(run_directory):  # the last daemon's keeper may yet be killed before its work is done
            asyncio.get_running_loop().call_later(_FORMER_KEEPER_SECONDS, ledger.sweep, run_directory)

    def spawn(self, program: Program, stdio: Sequence[int]) -> Child:
        """Starts a child, and takes over the three descriptors of `stdio`. Its `wait_launched` raises any failure."""
        ident = next(self._ids)
        child = Child(self, ident)
        if is_among_the_last(max(stdio)):
            _close_all(stdio)
            _never_started(child, OUT_OF_DESCRIPTORS)
            return child
        try:
            fds = self._ready_to_send(stdio, program.namespaces)
        except OSError as error:
            _never_started(child, str(error))
        else:
            self._children[ident], child.mark = child, self._first_mark + ident
            self.order(("spawn", ident, program[:5], len(program.namespaces)), fds)
        return child

    def ask_for_sockets(self, reply: int, namespaces: Sequence[io.FileIO], number: int) -> None:
        """Has a child of the keeper run `namespaces.serve`, and takes over the descriptor `reply`. Raises OSError."""
        self.order(("sockets", number, len(namespaces)), self._ready_to_send([reply], namespaces))

    def spawn_command(self, program: Program, stdio: Sequence[int]) -> Child:
        """Starts a thread's command. On a node of a cluster, that does not outlive the node's lease."""
        child = self.spawn(program, stdio)
        if self._lease_end and not child.gone.done():
            self.order(("lease", self._lease_end))
            self.order(("tie", child.id))
        return child

    def end_commands_at(self, moment: float) -> None:
        """Tells the keeper when the node's lease ends, on the monotonic clock, and the threads' commands with it."""
        self._lease_end = moment
        if self._control:
            self.order(("lease", moment))

    def order(self, order: tuple[Any, ...], fds: list[int] | None = None) -> None:
        body = marshal.dumps(order)
        header = len(body).to_bytes(_HEADER)
        # macOS sends a message with descriptors whole or not at all, so they go with the short header.
        self._outbox.extend([(header, fds), (body, [])] if fds else [(header + body, [])])
        self._flush()

    async def close(self) -> None:
        keeper = self._keeper
        self._disconnect()
        if keeper:
            try:
                await asyncio.wait_for(asyncio.to_thread(keeper.wait), _END_SECONDS)
            except TimeoutError:
                keeper.kill()
                keeper.wait()
        ledger.sweep(self._run_directory)

    def _ready_to_send(self, given: Sequence[int], namespaces: Sequence[io.FileIO]) -> list[int]:
        """Starts the keeper if need be, and returns an order's descriptors. Closes them if it raises OSError."""
        fds, step = list(given), "the keeper process could not start"
        try:
            if self._control is None:
                self._start_keeper()
            step = "its network could not be entered"
            for namespace in namespaces:
                fds.append(os.dup(namespace.fileno()))
        except (OSError, ValueError) as error:
            _close_all(fds)
            raise OSError(f"{step}: {error}") from None
        return fds

    def _start_keeper(self) -> None:
        ours, theirs = socket.socketpair()
        with suppress(OSError):  # macOS starts with 8 KB, and an order holds a whole environment
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        ledger_path = self._run_directory / f"{ledger.PREFIX}{os.urandom(8).hex()}"
        self._first_mark = tree.first_mark(str(ledger_path))
        with theirs:
            self._keeper = subprocess.Popen(
                [*bare_python("moorage.process.keeper"), str(theirs.fileno()), str(ledger_path)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={"MOORAGE_HOME": str(self._home)} | library_path(),
                cwd="/",
                start_new_session=True,
            )
        ours.setblocking(False)
        self._control = ours
        asyncio.get_running_loop().add_reader(ours.fileno(), self._read, ours)

    def _flush(self) -> None:
        if (control := self._control) is None:
            return
        loop = asyncio.get_running_loop()
        while self._outbox:
            data, fds = self._outbox[0]
            try:
                sent = socket.send_fds(control, [data], fds) if fds else control.send(data)
            except BlockingIOError:
                loop.add_writer(control.fileno(), self._flush)
                return
            except OSError as error:
                if error.errno not in _NO_ROOM:
                    self._keeper_died()
                    return
                loop.remove_writer(control.fileno())
                if self._retry:
                    self._retry.cancel()
                self._retry = loop.call_later(_NO_ROOM_SECONDS, self._flush)
                return
            _close_all(fds)
            if sent < len(data):
                self._outbox[0] = (data[sent:], [])
            else:
                self._outbox.popleft()
        loop.remove_writer(control.fileno())

    def _read(self, control: socket.socket) -> None:
        try:
            data = control.recv(1 << 16)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._keeper_died()
            return
        self._inbox += data
        while len(self._inbox) >= (end := _HEADER + int.from_bytes(self._inbox[:_HEADER])):
            report, self._inbox = marshal.loads(self._inbox[_HEADER:end]), self._inbox[end:]
            match report:
                case ("started", ident, pid):
                    self._children[ident].pid = pid
                    settle(self._children[ident].launched, None)
                case ("failed", ident, reason):
                    _never_started(self._children.pop(ident), reason)
                case ("exited", ident, code):
                    settle(self._children[ident].exited, code)
                case ("gone", ident):
                    settle(self._children.pop(ident).gone, None)

    def _keeper_died(self) -> None:
        """Ends the children of a keeper that has died. Servers start again on demand, under a new keeper."""
        if self._keeper:
            self._keeper.kill()
            self._keeper.wait()
        ledger.sweep(self._run_directory)
        running = [child for child in self._children.values() if child.pid and not child.exited.done()]
        tree.send_signal({-child.pid for child in running if child.pid}, signal.SIGKILL)
        self._disconnect()

    def _disconnect(self) -> None:
        if self._control:
            loop = asyncio.get_running_loop()
            loop.remove_reader(self._control.fileno())
            loop.remove_writer(self._control.fileno())
            self._control.close()
        for _, fds in self._outbox:
            _close_all(fds)
        for child in self._children.values():
            _never_started(child, "the keeper process ended")
        self._control, self._keeper, self._inbox = None, None, b""
        self._outbox.clear()
        self._children.clear()


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exit code {code}"
    return f"signal {-code} ({signal.strsignal(-code)})"


def _never_started(child: Child, reason: str) -> None:
    if reason == "MemoryError" or os.strerror(errno.ENOMEM) in reason:
        reason = f"moorage ran out of memory. {MORE_MEMORY}"
    settle(child.launched, SpawnError(reason))
    settle(child.exited, -signal.SIGKILL)
    settle(child.gone, None)


def _close_all(fds: Sequence[int]) -> None:
    for fd in fds:
        os.close(fd)
