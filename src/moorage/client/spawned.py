"""A server as a child process, and the ending of everything that it started."""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from moorage.client.errors import SpawnError
from moorage.client.options import PathLike, absolute
from moorage.client.transport import Receiver
from moorage.process import tree
from moorage.rpc.lines import LineSplitter
from moorage.runtime.streams import Reader, Writer

_TAIL_BYTES = 2000
_EXIT_SECONDS = 1
"""How long the exit status is waited for once a pipe has closed."""
_POLL = 0.02


class Spawned:
    """The transport to a server that the client starts, over that process's stdio."""

    def __init__(
        self,
        binary: PathLike | Sequence[PathLike] | None,
        arguments: Sequence[str],
        env: Mapping[str, str | None] | None,
        cwd: PathLike | None,
    ) -> None:
        if binary is None:
            self._name, command = "moorage", [sys.executable, "-P", "-m", "moorage"]
        else:
            command = [os.fspath(each) for each in ([binary] if isinstance(binary, str | os.PathLike) else binary)]
            if not command:
                raise ValueError("`binary` is empty. Name a program, or leave it out to run moorage.")
            self._name = command[0]
            if os.sep in command[0]:  # or it would be looked for from `cwd`
                command[0] = absolute(command[0])
        self._command = [*command, *arguments]
        self._env = {name: value for name, value in {**os.environ, **(env or {})}.items() if value is not None}
        self._cwd = None if cwd is None else absolute(cwd)
        self._stderr = b""
        self._pipes = ExitStack()
        self._process: asyncio.subprocess.Process | None = None

    async def open(self, receiver: Receiver) -> None:
        is_cut = asyncio.Event()
        with ExitStack() as theirs:
            try:
                stdin, ours = os.pipe()
                theirs.callback(os.close, stdin)
                self._writer = Writer(ours, is_cut.set)
                self._pipes.callback(self._writer.close)
                outputs, readers = [], []
                lines = LineSplitter(receiver.receive, receiver.receive_overlong)
                for on_data, on_end in ((lines.feed, is_cut.set), (self._note_stderr, None)):
                    ours, output = os.pipe()
                    theirs.callback(os.close, output)
                    outputs.append(output)
                    readers.append(Reader(ours, on_data, on_end))
                    self._pipes.callback(readers[-1].close)
                # In a session of its own, Ctrl-C reaches only the caller, who can then close in good order.
                self._process = await asyncio.create_subprocess_exec(
                    *self._command,
                    stdin=stdin,
                    stdout=outputs[0],
                    stderr=outputs[1],
                    env=self._env,
                    cwd=self._cwd,
                    start_new_session=True,
                )
            except (OSError, ValueError) as error:
                raise SpawnError(self._why_not(error)) from None
        self._family = _Family(self._process.pid)
        self._exit = asyncio.create_task(self._process.wait())
        self._exit.add_done_callback(lambda _: is_cut.set())
        self._watch = asyncio.create_task(self._report_end(receiver, is_cut, readers))

    def send(self, frame: bytes) -> None:
        self._writer.write(frame + b"\n")

    def last_words(self) -> str:
        said = self._stderr.decode(errors="replace").strip()
        shown = "".join(each if each.isprintable() or each in "\n\t" else "\ufffd" for each in said)
        return f" Its stderr ends:\n{shown}" if shown else ""

    async def close(self, patience: float) -> None:
        """Closes stdin, then sends SIGTERM, then SIGKILL, with `patience` seconds for each to work."""
        with self._pipes:
            if self._process is None:
                return
            self._watch.cancel()
            try:
                self._family.look()
                self._writer.close_when_sent()
                await asyncio.wait([self._exit], timeout=patience)
                await self._family.end(signal.SIGTERM, patience)
                await self._family.end(signal.SIGKILL, _EXIT_SECONDS)
                await asyncio.wait([self._exit], timeout=_EXIT_SECONDS)
            except asyncio.CancelledError:
                self._family.signal(signal.SIGKILL)
                raise

    async def _report_end(self, receiver: Receiver, is_cut: asyncio.Event, readers: list[Reader]) -> None:
        await is_cut.wait()
        await asyncio.wait([self._exit], timeout=_EXIT_SECONDS)
        for reader in readers:
            reader.read_what_is_left()
        if not self._exit.done():
            how = "closed its output or stopped reading"
        elif (status := self._exit.result()) < 0:
            how = f"was ended by signal {-status}"
        else:
            how = f"exited with status {status}"
        receiver.lose(f"{self._name} {how}.")

    def _note_stderr(self, data: bytes) -> None:
        self._stderr = (self._stderr + data)[-_TAIL_BYTES:]

    def _why_not(self, error: OSError | ValueError) -> str:
        if self._cwd is not None and not os.path.isdir(self._cwd):
            return f"Cannot start {self._name} in {self._cwd}, which is not a directory. Check `cwd`."
        cause = error.strerror if isinstance(error, OSError) else error
        return f"Cannot start {self._name}: {cause}. `binary` is a program's name or path, or a list of arguments."


class _Family:
    """A session leader, its session and their descendants, but for a moorage daemon, which serves others too."""

    def __init__(self, leader: int) -> None:
        self._leader = leader
        self._started: dict[int, int | None] = {}

    def look(self) -> None:
        """Records the server's present descendants, so that they can be ended even if their parent exits."""
        everyone = (int(entry.name) for entry in Path("/proc").glob("[0-9]*"))
        level = self._living() | {pid for pid in everyone if tree.session_of(pid) == self._leader}
        self._started = {}
        while level := {pid for pid in level - self._started.keys() if not _is_daemon(pid)}:
            self._started |= {pid: tree.start_time(pid) for pid in level}
            level = tree.children_of(level)

    def signal(self, number: int) -> None:
        self.look()
        tree.send_signal(self._living(), number)

    async def end(self, number: int, patience: float) -> None:
        self.signal(number)
        deadline = time.monotonic() + patience
        while self._living() and time.monotonic() < deadline:
            await asyncio.sleep(_POLL)

    def _living(self) -> set[int]:
        if tree.start_time(os.getpid()) is None:  # no /proc, so the process group is all that can be found
            with suppress(OSError):
                os.killpg(self._leader, 0)
                return {-self._leader}
        return {pid for pid, started in self._started.items() if tree.start_time(pid) == started and _runs(pid)}


def _about(pid: int, name: str) -> bytes:
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def _runs(pid: int) -> bool:
    return _about(pid, "stat").rpartition(b")")[2][1:2] not in (b"", b"Z")


def _is_daemon(pid: int) -> bool:
    """Says whether a process is a moorage daemon.

    A daemon detaches itself, but a wrapper that adopts orphans is its parent all the same.
    """
    return b"from moorage.daemon.main import main; " in _about(pid, "cmdline")
