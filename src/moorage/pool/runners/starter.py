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
    """One start of a server."""

    def __init__(self, launch: Launch, means: PoolContext) -> None:
        self._launch, self._means = launch, means
        self._package = package_of(launch, means)
        self.command = ServerCommand(launch.argv, launch.env, launch.cwd)
        self.direct: tuple[str, ...] | None = None
        """The program and arguments that run in place of the runner."""
        self.note: str | None = None
        """What an untrusted workspace was kept from supplying."""
        self._is_remembered = self._is_stale = False

    async def prepare(self) -> None:
        launch, home = self._launch, self._means.home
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
        """Called when the start has failed. A program that was remembered may be stale, so the line is tried next."""
        is_retry, self._is_remembered = self._is_remembered, False
        self._is_stale |= is_retry
        return is_retry

    def started(self) -> None:
        """Only now is the package resolved again, since a runner may replace files that the start has to read."""
        if self._package:
            self._means.programs.keep_fresh(self._package, is_stale=self._is_stale)

    async def _direct(self, package: Package, is_trusted: bool) -> ServerCommand | None:
        if self._is_stale:
            return None
        resolved = self._means.programs.remembered(package)
        if resolved is None or resolved.settings != package.settings():
            resolved = await self._means.programs.resolve(package)
        elif executable.find(resolved.program, {}, "/"):
            self._is_remembered = True
        else:
            self._is_stale = True
            return None
        return (
            package.command(resolved, is_trusted=is_trusted and not self._launch.is_machine_wide) if resolved else None
        )


def package_of(launch: Launch, means: PoolContext) -> Package | None:
    """The server's npx or uvx line, if its program is to be started directly."""
    definition = launch.definition
    if not definition.direct_start or definition.environment or not (line := package_line(launch.argv)):
        return None
    from moorage.pool.runners.programs import Package  # only these servers need it

    return Package(line, launch, means.home, means.store.secret)
