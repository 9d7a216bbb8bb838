"""A command that a client runs for itself, outside any thread."""

import asyncio
import os
import shutil
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from moorage.config.load import Config
from moorage.domain.errors import InvalidInputError, SandboxError
from moorage.domain.settings import ClientContext, Sandbox
from moorage.host.services import Services
from moorage.process.child import Child, Program, SpawnError
from moorage.process.terminal import open_terminal, resize_terminal
from moorage.runtime.streams import READ_SIZE, Writer
from moorage.runtime.tasks import settle
from moorage.sandbox import folders
from moorage.sandbox.bubblewrap import COMPLAINT, vanished_folder
from moorage.sandbox.confiner import MOST_STARTS, Confined, Confiner

TIMED_OUT = 124

Stream = Literal["stdout", "stderr"]
OnOutput = Callable[[Stream, bytes], Awaitable[None]]
"""Takes a piece of output. No more is read from that stream until it returns."""

_MOST_READS_AT_EXIT = 32
_WRITE_SECONDS = 60


@dataclass(frozen=True, slots=True, kw_only=True)
class ExecSpec:
    """What a client asks to have run."""

    argv: tuple[str, ...]
    cwd: str
    workspace: str
    sandbox: Sandbox
    env: Mapping[str, str | None]
    """Changes to the environment of the client's commands. None unsets."""
    timeout: float | None


class ClientCommand:
    """One command of a client's, which whoever makes it has to close.

    It takes input from the moment that it is made, since a client does not hear when it has started.
    """

    def __init__(self, services: Services, *, has_input: bool, terminal: tuple[int, int] | None) -> None:
        """Opens the command's pipes, or a terminal of these rows and columns. Raises OSError."""
        self._services, self._has_terminal = services, terminal is not None
        self._child: Child | None = None
        self._is_ended = self._has_timed_out = False
        self._takes_input = has_input or self._has_terminal
        self._outputs: dict[Stream, int]
        if terminal:
            to_it, out, stdio = open_terminal(*terminal)
            self._outputs, self._stdio = {"stdout": out}, [*stdio]
        else:
            (its_in, to_it), (out, its_out), (err, its_err) = os.pipe(), os.pipe(), os.pipe()
            self._outputs, self._stdio = {"stdout": out, "stderr": err}, [its_in, its_out, its_err]
        self._input = Writer(to_it, lambda: None, stall_seconds=None)
        if not self._takes_input:
            self._input.close()

    async def run(
        self,
        spec: ExecSpec,
        config: Config,
        client: ClientContext,
        on_output: OnOutput,
        warn: Callable[[list[str]], None],
    ) -> int:
        """Runs the command, and returns its exit code after the last of its output."""
        # Where nothing else is writable, it gets a temporary directory as a thread does.
        owner = os.urandom(16).hex() if spec.sandbox.mode == "read-only" else None
        confiner = self._services.confiner(config, client, thread_id=owner)
        program = await _program(spec, config, client)
        if worktree := confiner.worktree_of(spec.workspace):
            from moorage.tools.command.worktree import catch_up, catch_up_after  # only a worktree needs them

            await catch_up(worktree, client.env)
        try:
            if confined := await _confined(confiner, program, spec):
                warn(confined.caveats)
                return await self._run_confined(confiner, confined, spec, on_output)
            return await self._run(program, spec, on_output)
        finally:
            if worktree:
                if self._child and not self._child.gone.done():
                    catch_up_after(self._child, worktree, client.env)
                await catch_up(worktree, client.env)
            if owner:
                await asyncio.to_thread(folders.discard, folders.temporary_folder(self._services.home, owner))

    async def _run_confined(self, confiner: Confiner, confined: Confined, spec: ExecSpec, on_output: OnOutput) -> int:
        """Starts the command anew if its sandbox was not made because a protected folder vanished."""
        for _ in range(MOST_STARTS - 1 if confined.may_lose_a_folder else 0):
            began, output = time.time(), _WithoutComplaint(on_output)
            code = await self._run(confined.program, spec, output.take, keeps_stdio=True)
            if code != 1 or not (folder := vanished_folder(output.complaint, confined.confinement)):
                await output.release()
                return code
            confined = await confiner.wrap_anew(confined, folder, began)
        return await self._run(confined.program, spec, on_output)

    async def _run(self, program: Program, spec: ExecSpec, on_output: OnOutput, *, keeps_stdio: bool = False) -> int:
        stdio, self._stdio = self._stdio, [os.dup(fd) for fd in self._stdio if keeps_stdio]
        self._child = child = self._services.spawner.spawn(program, stdio)
        try:
            await child.wait_launched()
        except SpawnError as error:
            raise InvalidInputError(f"The command could not start: {error}") from None
        if self._is_ended:
            child.end()
        timer = None if spec.timeout is None else asyncio.get_running_loop().call_later(spec.timeout, self._expire)
        try:
            async with asyncio.TaskGroup() as group:
                for stream, fd in self._outputs.items():
                    group.create_task(_pump(child, stream, fd, on_output))
            code = await asyncio.shield(child.exited)
        finally:
            if timer:
                timer.cancel()
        return TIMED_OUT if self._has_timed_out else code if code >= 0 else 128 - code

    async def write(self, data: bytes, *, is_last: bool) -> None:
        if not self._takes_input:
            raise InvalidInputError("This command's input is closed. Start it with streamStdin or tty to write to it.")
        self._input.write(data + b"\x04" if is_last and self._has_terminal else data)
        if is_last:
            self._takes_input = False
            self._input.close_when_sent()
        try:
            await asyncio.wait_for(self._input.drained(), _WRITE_SECONDS)
        except TimeoutError:
            raise InvalidInputError(
                f"The command has left its input unread for {_WRITE_SECONDS} s. It stays queued."
            ) from None

    def resize(self, rows: int, columns: int) -> None:
        if not self._has_terminal:
            raise InvalidInputError("This command has no terminal. Start it with tty to resize it.")
        resize_terminal(self._outputs["stdout"], rows, columns)

    def end(self) -> None:
        self._is_ended = True
        if self._child:
            self._child.end()

    def close(self) -> None:
        """Ends the command and whatever it has left in the background, and closes its descriptors."""
        self.end()
        self._input.close()
        for fd in (*self._stdio, *self._outputs.values()):
            os.close(fd)

    def _expire(self) -> None:
        self._has_timed_out = bool(self._child and not self._child.exited.done())
        self.end()


class _WithoutComplaint:
    """Passes output on, but holds it back for as long as it is nothing but a complaint of bwrap's."""

    def __init__(self, on_output: OnOutput) -> None:
        self._on_output = on_output
        self._held: list[tuple[Stream, bytes]] = []
        self._is_released = False

    @property
    def complaint(self) -> str:
        return os.fsdecode(b"".join(data for _, data in self._held))

    async def take(self, stream: Stream, data: bytes) -> None:
        self._held.append((stream, data))
        if self._is_released or not COMPLAINT.fullmatch(self.complaint):
            await self.release()

    async def release(self) -> None:
        held, self._held, self._is_released = self._held, [], True
        for piece in held:
            await self._on_output(*piece)


async def _program(spec: ExecSpec, config: Config, client: ClientContext) -> Program:
    given = {**config.project(spec.workspace).env(config.command_env), "PWD": spec.cwd, **spec.env}
    env = {name: value for name, value in given.items() if value is not None}
    executable = await asyncio.to_thread(_executable, spec.argv[0], spec.cwd, env)
    return Program(executable, spec.argv, env, spec.cwd, client.umask)


async def _confined(confiner: Confiner, program: Program, spec: ExecSpec) -> Confined | None:
    if (confinement := await asyncio.to_thread(confiner.confinement, spec.sandbox, spec.workspace)) is None:
        return None
    try:
        return await confiner.wrap(program, confinement)
    except SandboxError as error:
        raise SandboxError(f"The command was not run, since it cannot be confined. {error}") from None


def _executable(name: str, cwd: str, env: Mapping[str, str]) -> str:
    directories = [""] if "/" in name else env.get("PATH", os.defpath).split(":")
    if found := next(filter(None, (shutil.which(os.path.join(cwd, each, name)) for each in directories)), None):
        return found
    raise InvalidInputError(f"There is no program {name[:200]!r}. Give one on the PATH, and each argument on its own.")


async def _pump(child: Child, stream: Stream, fd: int, on_output: OnOutput) -> None:
    """Passes output on until the stream ends or the command has exited: a background job may keep the stream open."""
    os.set_blocking(fd, False)
    reads_left = _MOST_READS_AT_EXIT
    while reads_left:
        await _readable_or_exited(child, fd)
        reads_left -= child.exited.done()
        try:
            data = os.read(fd, READ_SIZE)
        except BlockingIOError:
            if child.exited.done():
                return
            continue
        except OSError:  # how a terminal ends
            return
        if not data:
            return
        await on_output(stream, data)


async def _readable_or_exited(child: Child, fd: int) -> None:
    loop = asyncio.get_running_loop()
    readable: asyncio.Future[int] = loop.create_future()
    loop.add_reader(fd, settle, readable, fd)
    try:
        await asyncio.wait([readable, child.exited], return_when=asyncio.FIRST_COMPLETED)
    finally:
        loop.remove_reader(fd)
