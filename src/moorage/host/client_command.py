"""A command that a client runs for itself, outside any thread."""

import asyncio
import fcntl
import os
import shutil
import struct
import termios
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from moorage.config.load import Config
from moorage.domain.errors import InvalidInputError, SandboxError
from moorage.domain.settings import ClientContext, Sandbox
from moorage.host.confinement import confinement_for
from moorage.host.services import Services
from moorage.process.child import Child, Program, SpawnError
from moorage.runtime.streams import READ_SIZE, Writer
from moorage.runtime.tasks import settle
from moorage.sandbox.base import shield

TIMED_OUT = 124

Stream = Literal["stdout", "stderr"]
OnOutput = Callable[[Stream, bytes], Awaitable[None]]
"""No more is read from that stream until it returns."""

_MOST_READS_AT_EXIT = 32
_WRITE_SECONDS = 60


@dataclass(frozen=True, slots=True, kw_only=True)
class ExecSpec:
    argv: tuple[str, ...]
    cwd: str
    workspace: str
    sandbox: Sandbox
    env: Mapping[str, str | None]
    """Changes to the environment of the client's commands. None unsets."""
    timeout: float | None


class ClientCommand:
    """It takes input from the moment it is made, since a client does not hear when it has started. Close it."""

    def __init__(self, services: Services, *, has_input: bool, terminal: tuple[int, int] | None) -> None:
        """`terminal` is its rows and columns. Raises OSError."""
        self._services, self._has_terminal = services, terminal is not None
        self._child: Child | None = None
        self._is_ended = self._has_timed_out = False
        self._takes_input = has_input or self._has_terminal
        self._outputs: dict[Stream, int]
        if terminal:
            ours, theirs = os.openpty()
            to_it, self._outputs, self._stdio = os.dup(ours), {"stdout": ours}, [theirs, os.dup(theirs), os.dup(theirs)]
            self.resize(*terminal)
        else:
            (its_in, to_it), (out, its_out), (err, its_err) = os.pipe(), os.pipe(), os.pipe()
            self._outputs, self._stdio = {"stdout": out, "stderr": err}, [its_in, its_out, its_err]
        self._input = Writer(to_it, lambda: None, stall_seconds=None)
        if not self._takes_input:
            self._input.close()

    async def run(
        self,
        order: ExecSpec,
        config: Config,
        client: ClientContext,
        on_output: OnOutput,
        warn: Callable[[list[str]], None],
    ) -> int:
        """Its exit code, after the last of its output."""
        program = await self._confined(order, config, client, warn)
        stdio, self._stdio = self._stdio, []
        self._child = child = self._services.spawner.spawn(program, stdio)
        try:
            await child.wait_launched()
        except SpawnError as error:
            raise InvalidInputError(f"The command could not start: {error}") from None
        if self._is_ended:
            child.end()
        timer = None if order.timeout is None else asyncio.get_running_loop().call_later(order.timeout, self._expire)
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
        fcntl.ioctl(self._outputs["stdout"], termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def end(self) -> None:
        self._is_ended = True
        if self._child:
            self._child.end()

    def close(self) -> None:
        """What it left in the background is ended too."""
        self.end()
        self._input.close()
        for fd in (*self._stdio, *self._outputs.values()):
            os.close(fd)

    def _expire(self) -> None:
        self._has_timed_out = bool(self._child and not self._child.exited.done())
        self.end()

    async def _confined(
        self, order: ExecSpec, config: Config, client: ClientContext, warn: Callable[[list[str]], None]
    ) -> Program:
        given = {**config.command_env, "PWD": order.cwd, **order.env}
        env = {name: value for name, value in given.items() if value is not None}
        executable = await asyncio.to_thread(_executable, order.argv[0], order.cwd, env)
        confinement = await asyncio.to_thread(confinement_for, config, client, order.sandbox, order.workspace)
        if confinement is None:
            return Program(executable, order.argv, env, order.cwd, client.umask)
        try:
            backend = await self._services.backends.choose(config.sandbox_backend, client.env, confinement)
            argv, outer_env = shield((executable, *order.argv[1:]), env, confinement)
            wrapped = backend.wrap(argv, order.cwd, confinement)
        except SandboxError as error:
            raise SandboxError(f"The command was not run, since it cannot be confined. {error}") from None
        warn(backend.caveats(confinement))
        return Program(wrapped[0], tuple(wrapped), outer_env, order.cwd, client.umask)


def _executable(name: str, cwd: str, env: Mapping[str, str]) -> str:
    directories = [""] if "/" in name else env.get("PATH", os.defpath).split(":")
    if found := next(filter(None, (shutil.which(os.path.join(cwd, each, name)) for each in directories)), None):
        return found
    raise InvalidInputError(f"There is no program {name[:200]!r}. Give one on the PATH, and each argument on its own.")


async def _pump(child: Child, stream: Stream, fd: int, on_output: OnOutput) -> None:
    """Until the stream ends, or the command has exited and what it printed is read: a background job may hold on."""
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
