"""Confining one client's commands. Every confined command is wrapped here."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from moorage.config.layers import codex_home
from moorage.config.load import Config
from moorage.domain.errors import SandboxError
from moorage.domain.settings import ClientContext, Sandbox
from moorage.process.child import Program
from moorage.sandbox.base import shield
from moorage.sandbox.detect import Backends
from moorage.sandbox.policy import Confinement, confine


class Confined(NamedTuple):
    """A program inside its sandbox, ready to be started."""

    program: Program
    backend: str
    caveats: list[str]
    """Sentences for the user on where the backend falls short of the confinement."""


class Confiner:
    """Turns a sandbox's settings into the rules for one client, and wraps programs in those rules."""

    def __init__(
        self,
        backends: Backends,
        home: Path,
        client: ClientContext,
        config: Config | None,
        spill: Callable[[], Path] | None = None,
    ) -> None:
        """With no `config` the defaults apply. `spill` makes the one folder of the home that commands may read."""
        self._backends, self._home, self._client, self._spill = backends, home, client, spill
        self._config = config
        self.plugin_paths = config.plugin_paths if config else ()

    def confinement(self, sandbox: Sandbox, workspace: str) -> Confinement | None:
        """The rules for one command or patch, or None under full access. Raises SandboxError.

        They are worked out from the files as they are now, since the last command may have made a repository.
        """
        if sandbox.mode == "danger-full-access":
            return None
        try:
            spill = self._spill() if self._spill else None
        except OSError as error:
            raise SandboxError(f"{error.filename} cannot be made: {error.strerror}. Check its disk.") from None
        return self._confine(sandbox, workspace, spill)

    def in_workspace(self, paths: Iterable[str], workspace: str, folders: tuple[str, ...]) -> bool:
        """Whether all these real paths are in the workspace or its other folders, and in no protected part."""
        only = Sandbox("workspace-write", folders, exclude_slash_tmp=True, exclude_tmpdir_env_var=True)
        return all(map(self._confine(only, workspace, None).may_write, paths))

    async def wrap(self, program: Program, confinement: Confinement) -> Confined:
        """Puts the program into a sandbox that works on this machine. Raises SandboxError if there is none."""
        wanted = self._config.sandbox_backend if self._config else None
        backend = await self._backends.choose(wanted or "auto", self._client.env, confinement)
        argv, env = shield((program.executable, *program.argv[1:]), program.env, confinement)
        wrapped = backend.wrap(argv, program.cwd, confinement)
        program = program._replace(executable=wrapped[0], argv=tuple(wrapped), env=env)
        return Confined(program, backend.name, backend.caveats(confinement))

    def _confine(self, sandbox: Sandbox, workspace: str, spill: Path | None) -> Confinement:
        client = self._client
        return confine(sandbox, workspace, client.env, self._home, codex_home(client), spill, self.plugin_paths)
