"""Choosing the command for each start of a local server: its line as written, or the program behind it."""

from __future__ import annotations

import asyncio
import os
from contextlib import suppress
from typing import TYPE_CHECKING

from moorage.home import server_folder
from moorage.pool import scope
from moorage.pool.context import PoolContext
from moorage.pool.key import Launch
from moorage.pool.runners.command import ServerCommand
from moorage.pool.runners.guard import Guard
from moorage.pool.runners.lines import package_line
from moorage.pool.server import executable

if TYPE_CHECKING:
    from moorage.pool.runners.programs import Package


class Starter:
    """Chooses the command for one start of a server, and falls back on its written line if that fails."""

    def __init__(self, launch: Launch, context: PoolContext) -> None:
        self._launch, self._context = launch, context
        self._package = package_of(launch, context)
        self.command = ServerCommand(launch.argv, launch.env, launch.cwd)
        self.direct: tuple[str, ...] | None = None
        """The program and arguments that run in place of the runner."""
        self.note: str | None = None
        """What an untrusted workspace was kept from supplying."""
        self._is_remembered = self._is_stale = False

    async def prepare(self) -> None:
        """Sets `command`: the remembered program if there is one, and guarded if the workspace is not trusted."""
        launch, home = self._launch, self._context.home
        neutral = server_folder(str(home), "neutral", launch.name)
        command = written = ServerCommand(launch.argv, launch.env, launch.cwd)
        is_exposed = launch.is_in_workspace and (
            self._package is not None or Guard(written, launch.definition.env).is_needed
        )
        is_trusted = not is_exposed or scope.is_trusted(launch, home)
        self.direct = None
        if self._package and (direct := await self._direct(self._package, is_trusted)):
            command, self.direct = direct, direct.argv
        if not is_trusted:
            command, self.note = await asyncio.to_thread(scope.guarded, launch, command, home, neutral)
        if command.cwd == neutral:
            with suppress(OSError):  # the start then says that the directory is missing
                os.makedirs(neutral, 0o700, exist_ok=True)
        self.command = command

    def gives_up_on_program(self) -> bool:
        """Tells, after a failed start, whether to try the written line, since a remembered program may be stale."""
        is_retry, self._is_remembered = self._is_remembered, False
        self._is_stale |= is_retry
        return is_retry

    def started(self) -> None:
        """Refreshes the package if that is due. Any sooner, a runner might replace files that the start has to read."""
        if self._package:
            self._context.programs.keep_fresh(self._package, is_stale=self._is_stale)

    async def _direct(self, package: Package, is_trusted: bool) -> ServerCommand | None:
        if self._is_stale:
            return None
        resolved = self._context.programs.remembered(package)
        if resolved is None or resolved.settings != package.settings():
            resolved = await self._context.programs.resolve(package)
        elif executable.find(resolved.program, {}, "/"):
            self._is_remembered = True
        else:
            self._is_stale = True
            return None
        return (
            package.command(resolved, is_trusted=is_trusted and not self._launch.is_machine_wide) if resolved else None
        )


def package_of(launch: Launch, context: PoolContext) -> Package | None:
    """Returns the server's npx or uvx line, if its program is to be started directly."""
    definition = launch.definition
    if not definition.direct_start or definition.environment or not (line := package_line(launch.argv)):
        return None
    from moorage.pool.runners.programs import Package  # only these servers need it

    return Package(line, launch, context.home, context.store.secret)
