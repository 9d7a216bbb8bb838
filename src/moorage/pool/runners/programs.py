"""Finding the program behind an npx or uvx line, and remembering it.

The runner itself does the finding: it is run once, with stand_in.sh in the place of the server. So its own rules for
registries, caches, versions and folders apply, and the variables that it would have set can be read off.
"""

import asyncio
import logging
import os
import re
import shlex
import shutil
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from msgspec import Struct

from moorage.domain.errors import ConfigError
from moorage.domain.ids import now_ms
from moorage.domain.secrets import redact, secrets_in
from moorage.files.atomic import rewrite
from moorage.home import server_folder
from moorage.pool.key import PROJECT_VARIABLE, Launch
from moorage.pool.runners.command import STAND_IN, ServerCommand, anchored_package, runner_folder, through_stand_in
from moorage.pool.runners.lines import PackageLine
from moorage.pool.server import executable
from moorage.process.child import Program, Spawner
from moorage.runtime.streams import Reader
from moorage.runtime.tasks import Tasks
from moorage.wire.codec import decode_own, encode

log = logging.getLogger(__name__)

FRESH_MS = 24 * 3600 * 1000
_RETRY_MS = 3600 * 1000
_LONGEST_SECONDS = 600
_LONGEST_REPORT = 1 << 20
_REPORT = b"\0moorage-report\0"
_SHELLS_VARIABLES = ("_", "SHLVL", "OLDPWD", "PATH")


class Resolved(Struct, frozen=True):
    """What a runner would start. It is stored: a record that cannot be read is made again."""

    program: str
    path: list[str]
    """The directories that the runner puts in front of PATH."""
    env: dict[str, str]
    """The other variables that it sets."""
    directory: str
    """Where it ran."""
    settings: str
    """A digest of the files that it read its settings from."""
    resolved_ms: int


class Package:
    """One server's npx or uvx line, as it is run to find the program."""

    def __init__(self, line: PackageLine, launch: Launch, home: Path, secret: bytes) -> None:
        self.line, self._launch, self._home = line, launch, home
        self._project = launch.cwd if launch.takes_code else None
        self._words = tuple(anchored_package(word, launch.cwd) for word in (*line.runner[1:], line.target))
        self._runner = executable.find(line.runner[0], self._env, launch.cwd) or ""
        # Any variable may come back in the result, as through ${NAME} in an .npmrc, so none is shared between clients.
        variables = sorted(each for each in launch.env.items() if each[0] not in ("PATH", PROJECT_VARIABLE))
        grounds = (executable.identity(line.runner[:1], self._env, launch.cwd), self._words, self._project, variables)
        digest = blake2b(ascii(grounds).encode(), key=secret, digest_size=16).hexdigest()
        self.record = Path(server_folder(str(home), "programs", launch.name), f"{digest}.json")

    def holds_secret(self, resolved: Resolved) -> bool:
        secrets = [*self._launch.definition.secrets, *secrets_in(self._launch.env, self._launch.argv)]
        return any(redact(value, secrets) != value for value in resolved.env.values())

    def settings(self) -> str:
        """Returns a digest of the runner, its settings and any local package, which changes when one of them does."""
        env = self._launch.env
        home = env.get("HOME", "")
        files = [self._runner, f"{home}/.npmrc", f"{env.get('XDG_CONFIG_HOME') or f'{home}/.config'}/uv/uv.toml"]
        specs = (anchored_package(spec, self._launch.cwd).rpartition("file:")[2] for spec in self.line.specs)
        paths = [re.sub(r"\[[\w,-]*\]$", "", home + spec[1:] if spec.startswith("~/") else spec) for spec in specs]
        files += [path for path in paths if os.path.isabs(path) and os.path.isfile(path)]  # a wheel or a tarball
        for folder in filter(os.path.isabs, [*paths, self._project or ""]):
            files += [f"{folder}/{name}" for name in ("package.json", ".npmrc", "pyproject.toml", "setup.py")]
        return executable.marks(files)

    def inquiry(self) -> Program:
        """Builds the npx or uvx command that reports the server's program instead of running it."""
        words = self._words
        if self.line.registry == "pypi":
            source = () if self.line.source else (f"--from={words[-1]}",)
            words = (*words[:-1], *source, STAND_IN, "-c", self.line.program or "")
        env = through_stand_in(self._env, "report") | {"npm_lifecycle_event": "npx"}
        directory = self._project or runner_folder(self._home)
        return Program(self._runner, (self.line.runner[0], *words), env, directory, self._launch.umask)

    def read(self, output: bytes, inquiry: Program, settings: str) -> Resolved | None:
        """Reads the stand-in's report. Returns None unless that names one program, which the runner has put on PATH."""
        if _REPORT not in output:
            return None
        command, *variables = os.fsdecode(output.partition(_REPORT)[2]).rstrip("\0").split("\0")
        env = {name: value for name, _, value in (each.partition("=") for each in variables)}
        given = inquiry.env.get("PATH", "").split(os.pathsep)
        path = env.get("PATH", "").split(os.pathsep)
        path = path[: len(path) - len(given)]
        words = shlex.split(command)
        program = executable.find(words[0], {"PATH": os.pathsep.join(path)}, "/") if path and len(words) == 1 else None
        is_npm = self.line.registry == "npm"
        left_out = _SHELLS_VARIABLES if is_npm else (*_SHELLS_VARIABLES, "PWD", "npm_lifecycle_event")
        added = {name: value for name, value in env.items() if name not in left_out and self._env.get(name) != value}
        return Resolved(program, path, added, inquiry.cwd, settings, now_ms()) if program else None

    def command(self, resolved: Resolved, *, is_trusted: bool) -> ServerCommand:
        """Returns the program with the server's arguments, as if the runner had started in the server's directory."""
        cwd, there = self._launch.cwd, resolved.directory
        moved = {there: cwd, f"{there}/package.json": f"{cwd}/package.json"}
        env = self._launch.env | {name: moved.get(value, value) for name, value in resolved.env.items()}
        path = [each for each in resolved.path if self._project or not each.startswith(f"{there}/")]
        if is_trusted and not self._project and self.line.registry == "npm":
            path[1:1] = (str(each / "node_modules/.bin") for each in (Path(cwd), *Path(cwd).parents))
        env["PATH"] = os.pathsep.join(dict.fromkeys([*path, *env.get("PATH", os.defpath).split(os.pathsep)]))
        return ServerCommand((resolved.program, *self.line.args), env, cwd)

    @property
    def _env(self) -> dict[str, str]:
        """The variables without relative directories on PATH, which would mean other ones where the runner starts."""
        path = filter(os.path.isabs, self._launch.env.get("PATH", os.defpath).split(os.pathsep))
        return self._launch.env | {"PATH": os.pathsep.join(path)}


class Programs:
    """Resolves the lines of all servers, and keeps each result in moorage's home, unless it holds a secret."""

    def __init__(self, spawner: Spawner) -> None:
        self._spawner, self._tasks = spawner, Tasks()
        self._unsaved: dict[Path, Resolved] = {}
        self._under_way: dict[Path, asyncio.Task[Resolved | None]] = {}
        self._tried_ms: dict[Path, int] = {}

    def remembered(self, package: Package) -> Resolved | None:
        with suppress(OSError, ValueError):
            return self._unsaved.get(package.record) or decode_own(package.record.read_bytes(), Resolved)
        return None

    async def resolve(self, package: Package) -> Resolved | None:
        """Runs the runner, or waits for the run under way. A caller that gives up does not end a download."""
        return await asyncio.shield(self._begin(package))

    def keep_fresh(self, package: Package, *, is_stale: bool = False) -> None:
        """Resolves the line again in the background if its result is stale, or unpinned and a day old."""
        if not is_stale:
            resolved = None if package.line.is_pinned else self.remembered(package)
            last_try = self._tried_ms.get(package.record, 0)
            if not resolved or now_ms() - resolved.resolved_ms < FRESH_MS or now_ms() - last_try < _RETRY_MS:
                return
        self._begin(package)

    def forget(self, home: Path, name: str) -> None:
        folder = forget_programs(home, name)
        self._unsaved = {path: each for path, each in self._unsaved.items() if path.parent != folder}

    async def close(self) -> None:
        await self._tasks.close()

    def _begin(self, package: Package) -> asyncio.Task[Resolved | None]:
        if package.record not in self._under_way:
            self._tried_ms[package.record] = now_ms()
            task = self._under_way[package.record] = self._tasks.start(self._resolve(package))
            task.add_done_callback(lambda _: self._under_way.pop(package.record))
        return self._under_way[package.record]

    async def _resolve(self, package: Package) -> Resolved | None:
        try:
            settings, inquiry = package.settings(), package.inquiry()
            resolved = package.read(await self._output_of(inquiry), inquiry, settings)
        except (OSError, ValueError):
            return None  # the line is run as written, and so its own error is the one that the user sees
        if resolved:
            self._unsaved[package.record] = resolved
            if not package.holds_secret(resolved):
                await self._save(package.record, resolved)
        return resolved

    async def _save(self, record: Path, resolved: Resolved) -> None:
        try:
            record.parent.mkdir(0o700, parents=True, exist_ok=True)
            await asyncio.to_thread(rewrite, record, lambda: encode(resolved))
            self._unsaved.pop(record, None)
        except (OSError, ConfigError) as error:
            log.warning("the program of an MCP server was not saved: %s", error)

    async def _output_of(self, program: Program) -> bytes:
        output = bytearray()

        def keep(data: bytes) -> None:
            output.extend(data)
            del output[:-_LONGEST_REPORT]

        with open(os.devnull, "r+b") as nothing:
            ours, its = os.pipe()
            reader = Reader(ours, keep)
            child = self._spawner.spawn(program, (os.dup(nothing.fileno()), its, os.dup(nothing.fileno())))
        try:
            await asyncio.wait([child.exited], timeout=_LONGEST_SECONDS)
            reader.read_what_is_left()
        finally:
            reader.close()
            child.end()
        return bytes(output) if child.exited.done() and not child.exited.result() else b""


def forget_programs(home: Path, name: str) -> Path:
    """Deletes a server's saved results, so that its next start resolves its line again. Returns their folder."""
    folder = Path(server_folder(str(home), "programs", name))
    shutil.rmtree(folder, ignore_errors=True)
    return folder
