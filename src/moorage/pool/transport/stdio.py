"""One server process with its three pipes, here or behind an environment's launcher."""

import asyncio
import os

from moorage.domain.errors import ServerError
from moorage.pool.runners.command import ServerCommand
from moorage.pool.server import executable
from moorage.pool.server.log import LONGEST_LINE
from moorage.pool.server.resolved import ResolvedServer
from moorage.pool.transport.link import CutOffError, Link
from moorage.pool.transport.stdout_filter import StdoutFilter
from moorage.process.child import Program, SpawnError, describe_exit
from moorage.process.launcher import NO_INPUT, Passage, passage
from moorage.rpc.intake import Intake
from moorage.rpc.peer import Handler, Peer
from moorage.runtime.streams import HIGH_WATER, Reader, Writer
from moorage.wire.jsonrpc import BadFrameError, Frame

_STDERR_BYTES = 8192
_FLOOD_BYTES = 16 * 1024
_FLOOD_LINES = 100
_FLOOD_REST = 0.005
_EXIT_GRACE = 0.5
_WAIT_FOR_EXIT_CODE = 1.0


class ServerProcess(Link):
    """A link over the pipes of a process, which it starts and whose other output it logs."""

    def __init__(self, server: ResolvedServer, command: ServerCommand, handler: Handler) -> None:
        """Starts the process. Raises ServerError if there is nothing to run."""
        super().__init__(server)
        program, self._passage = _program(server, command)
        try:
            (its_in, stdin), (stdout, its_out), (stderr, its_err) = _three_pipes()
        except OSError as error:
            raise ServerError(server.describe(f"cannot start: {error.strerror}")) from None
        self._loop = asyncio.get_running_loop()
        self._stderr_tail = self._unfinished_line = b""
        self._noise: list[bytes] = []
        self._held: list[bytes] = []
        self._stdout_filter = StdoutFilter()
        # A server that is busy with a long call reads nothing, so only the calls' own deadlines apply.
        self._stdin = Writer(stdin, self._on_pipe_closed, stall_seconds=None)
        self._stderr = Reader(stderr, self._on_stderr)
        self.peer = Peer(self._send, handler, states_version=True)
        self._stdout = Intake(
            stdout, self._on_line, self._on_heavy, self.peer.receive_overlong, self._on_pipe_closed, self._log_noise
        )
        self._child = server.context.spawner.spawn(program, (its_in, its_out, its_err))
        self._child.exited.add_done_callback(self._on_exit)
        if self._passage:
            self._stdin.write(self._passage.script)

    @property
    def pid(self) -> int | None:
        return self._child.pid

    def error(self, what: str, *, with_stderr: bool = True) -> ServerError:
        self._stderr.read_what_is_left()
        return ServerError(self.server.describe(what, self._stderr_tail if with_stderr else b""))

    async def wait_gone(self) -> None:
        await self._child.wait_gone()
        self._stderr.read_what_is_left()
        self._log("stderr", [self._unfinished_line])
        self._stdout.close()
        self._stderr.close()
        await self.peer.wait_closed()

    def _close(self) -> None:
        """Closes the server's input. The keeper ends the process if that does not."""
        self._stdin.close()
        self._child.end(0 if self._child.exited.done() else _EXIT_GRACE)

    def _log_noise(self, seconds: float) -> None:
        """Logs what was no message in a read whose lines took `seconds`."""
        if self._noise:
            began = self._loop.time() - seconds
            noise, self._noise = self._noise, []
            self._log("stdout", noise)
            if len(noise) > _FLOOD_LINES:
                self._stdout.reader.rest(_FLOOD_REST + 10 * (self._loop.time() - began))

    def _on_line(self, line: bytes) -> None:
        if self._passage and line.rstrip().endswith(self._passage.ready.rstrip()):
            self._passage, held, self._held = None, self._held, []
            self._stdin.write(b"".join(held))
        elif self._passage and self._passage.is_echo(line):
            return
        else:
            self._take(self._stdout_filter.message_in(line), line)

    async def _on_heavy(self, chunks: list[bytes]) -> None:
        found = await self._stdout_filter.message_in_heavy(chunks)
        self._take(found, b"[a line of %d bytes is left out]" % sum(map(len, chunks)))

    def _take(self, found: Frame | BadFrameError | None, as_noise: bytes) -> None:
        if isinstance(found, Frame):
            self.peer.receive_frame(found)
        elif found:
            self.peer.receive_bad_frame(found)
        else:
            self._noise.append(as_noise)

    def _send(self, frame: bytes) -> None:
        self._stdout_filter.note_sent(frame)
        if self._passage:
            self._held.append(frame + b"\n")
        elif len(frame) > HIGH_WATER:  # not worth a copy
            self._stdin.write(frame)
            self._stdin.write(b"\n")
        else:
            self._stdin.write(frame + b"\n")

    def _on_stderr(self, data: bytes) -> None:
        tail = self._stderr_tail + data
        if len(tail) > _STDERR_BYTES:
            tail = tail[-_STDERR_BYTES:]
            tail = tail.partition(b"\n")[2] or tail  # half a secret would not be recognised as one
        self._stderr_tail = tail
        *lines, rest = (self._unfinished_line + data).split(b"\n")
        self._unfinished_line = rest[: 4 * LONGEST_LINE + 4]  # enough to be left out as too long, in any script
        self._log("stderr", lines)
        if len(data) > _FLOOD_BYTES:
            self._stderr.rest(_FLOOD_REST)

    def _log(self, pipe: str, lines: list[bytes]) -> None:
        if text := b"\n".join(filter(None, lines)).decode(errors="replace"):
            self.server.log.write(f"{self.pid or '-'} {pipe}", text.split("\n"))

    def _on_pipe_closed(self) -> None:
        if self.is_open:
            self.is_open = False
            self._loop.call_later(_WAIT_FOR_EXIT_CODE, self._ended_by_itself, "closed its pipes without exiting")

    def _on_exit(self, exited: asyncio.Future[int]) -> None:
        failure = self._child.launched.exception()
        if isinstance(failure, SpawnError):
            self.end(self.error(f"cannot start: {failure}"))
            return
        self._stdout.reader.read_what_is_left()
        how = ". ".join(filter(None, (describe_exit(exited.result()), self._child.lack_of_memory())))
        if self._passage:
            advice = "" if exited.result() else f". {NO_INPUT}"
            self.end(self.error(f"cannot start in its environment: the launcher ended with {how}{advice}"))
        self._ended_by_itself(f"ended with {how}")

    def _ended_by_itself(self, how: str) -> None:
        """Ends the link, once the server's last messages have been read."""

        def end() -> None:
            if not self.ended.done():
                self.end(CutOffError(str(self.error(how))))

        self.is_open = False
        self._stdout.in_turn(end)


def _program(server: ResolvedServer, command: ServerCommand) -> tuple[Program, Passage | None]:
    launch, way = server.launch, None
    (argv, env, cwd), environment = command, launch.definition.environment
    if environment:
        workspace = "~" if launch.definition.scope == "machine" else launch.workspace
        way = passage(environment.launcher, argv, env, launch.definition.cwd, workspace)
        argv, env = way.argv, launch.launcher_env
    if not os.path.isdir(cwd):
        raise ServerError(server.describe("cannot start: its directory does not exist. Create it, or set `cwd`"))
    if (path := executable.find(argv[0], env, cwd)) is None:
        missing = f"the launcher {argv[0]} was not found. Install it, or give its full path in `launcher`"
        raise ServerError(server.describe(f"cannot start: {missing if way else executable.why_not_found(launch)}"))
    return Program(path, argv, env, cwd, launch.umask), way


def _three_pipes() -> list[tuple[int, int]]:
    pipes: list[tuple[int, int]] = []
    try:
        pipes.extend(os.pipe() for _ in range(3))
    except OSError:
        for fd in (fd for pipe in pipes for fd in pipe):
            os.close(fd)
        raise
    return pipes
