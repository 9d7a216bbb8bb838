"""Running a login shell to its end, whatever its start-up files do."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable

from moorage.process import tree
from moorage.process.child import Program, Spawner
from moorage.runtime.streams import Reader
from moorage.tools.command.login.shells import INPUT, LoginShell, printed_variables

PATIENCE = 4.0
"""How long start-up files may take before the program that they wait for is ended. They then get as long again."""

_KEPT_BYTES = 1 << 20
# An interactive shell ignores SIGTERM, and goes on to its next line. On SIGHUP, bash prints what it has so far.
_NUDGES = (signal.SIGTERM, signal.SIGTERM, signal.SIGHUP)

Wrap = Callable[[Program], Awaitable[Program]]


async def read_login(spawner: Spawner, shell: LoginShell, wrap: Wrap) -> dict[str, str] | None:
    """Gives the variables of an interactive login, or else of a plain one. Raises OSError, and what `wrap` does."""
    for is_interactive in (True, False):
        argv, cwd = shell.argv(is_interactive=is_interactive), shell.home if os.path.isdir(shell.home) else "/"
        program = await wrap(Program(shell.path, argv, dict(shell.variables), cwd, 0o022))
        if found := printed_variables(await _output(spawner, program, _NUDGES if is_interactive else ())):
            return found
    return None


async def _output(spawner: Spawner, program: Program, nudges: tuple[int, ...]) -> bytes:
    """The shell gets no terminal: with one, a start-up file could attach to the user's own session."""
    output = bytearray()

    def take(data: bytes) -> None:
        output.extend(data)
        del output[:-_KEPT_BYTES]

    (its_in, to_it), (from_it, its_out) = os.pipe(), os.pipe()
    os.write(to_it, INPUT)
    os.close(to_it)
    reader = Reader(from_it, take)
    child = spawner.spawn(program, (its_in, its_out, os.open(os.devnull, os.O_WRONLY)))
    try:
        await asyncio.wait([child.exited], timeout=PATIENCE)
        for number in nudges:
            if child.pid and not child.exited.done():
                await asyncio.to_thread(_end_awaited_programs, child.pid, number)
                await asyncio.wait([child.exited], timeout=PATIENCE / len(nudges))
        reader.read_what_is_left()
        return bytes(output)
    finally:
        reader.close()
        child.end()


def _end_awaited_programs(leader: int, number: int) -> None:
    """Signals the processes that have no children, since the others are probably waiting for those."""
    tree.send_signal({pid for pid in tree.with_descendants({leader}) if not tree.children_of({pid})}, number)
