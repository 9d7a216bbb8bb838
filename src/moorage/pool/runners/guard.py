"""Keeping a workspace's files from becoming part of a server that was installed elsewhere.

Python, npx and other runners look in their working directory first. Until the user trusts a workspace, each is
started in a way that leaves that directory out, and the server still works in it wherever that is possible.
"""

import glob
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from moorage.pool.runners.command import ServerCommand, anchored, anchored_package, runner_folder, through_stand_in
from moorage.pool.runners.invocations import Argv, Invocations
from moorage.pool.runners.lines import PYTHON, PackageLine, package_line, python_line
from moorage.pool.runners.projects import project_files
from moorage.pool.server import executable

_LIBRARY_PATHS = ("PYTHONPATH", "NODE_PATH", "RUBYLIB", "PERL5LIB", "LD_LIBRARY_PATH")
_MANIFEST_BYTES = 1 << 20

# PYTHONSAFEPATH covers what Python imports before this runs, but it came with 3.11, and the server's own children
# must not inherit it.
_SAFE_START = (
    "import sys; sys.path[:1] == [''] and sys.path.pop(0); import os, runpy; del os.environ['PYTHONSAFEPATH']; "
)
_RUN_MODULE = "runpy._run_module_as_main(sys.argv.pop(1))"  # what `-m` itself calls, so its errors read the same
_RUN_CODE = "exec(sys.argv.pop(1))"


class Move(Enum):
    """What has to run outside the workspace."""

    NOTHING = auto()
    NPX = auto()
    """Only npx does, and the server is taken back, so it sees no difference."""
    LAUNCHER = auto()
    """The server is taken back too, but a script or a wrapper around npx may miss the directory."""
    SERVER = auto()


class Guard:
    """Finds what a command would take from its directory, and changes the command so that it takes nothing.

    `entry_env` holds the variables that the server's entry spells out. Everything here may block.
    """

    def __init__(self, command: ServerCommand, entry_env: Mapping[str, str]) -> None:
        self._written, self._entry_env = command, entry_env
        self._command = command._replace(env=_without_relative_paths(command.env, entry_env))
        self._lines = Invocations(self._command).in_directory
        self._runners = [argv for argv in self._lines if project_files(argv)]
        self._pythons = [argv for argv in self._lines if python_line(argv) or os.path.basename(argv[0]) == "pipx"]

    @property
    def is_needed(self) -> bool:
        """Whether the command would look in its directory at all. This does not depend on what lies there."""
        return bool(self._runners or self._pythons or self._command != self._written)

    def supplied(self) -> list[str]:
        """Returns the files that the directory would supply, or for whose sake `guarded` makes a change that shows."""
        files = self._found_by_relative_paths()
        if (move := self.move()) is Move.NPX:
            lines = filter(None, map(package_line, self._runners))
            files += [path for line in lines for path in _taken_by_npx(line, self._command)]
        elif move is not Move.NOTHING:
            files += self._project_files()
        return list(dict.fromkeys(files + self._withheld_modules()))

    def move(self) -> Move:
        """Decides what has to run outside the workspace, which depends on the project files that lie there."""
        if not self._project_files():
            return Move.NOTHING
        # One npx among the arguments of another would run after the way back to the workspace.
        is_nested = len(self._runners) > 1 and any("npx" in " ".join(argv[1:]) for argv in self._runners)
        if is_nested or any(os.path.basename(argv[0]) != "npx" for argv in self._runners):
            return Move.SERVER
        lines = [package_line(argv) for argv in self._lines]
        if not all(line and line.registry == "npm" for line in lines):
            return Move.LAUNCHER
        words = [word for line in lines if line for word in line.specs]
        has_lost_path = not self._ends_with(self._runners[0]) and any(w != anchored_package(w, "/") for w in words)
        return Move.LAUNCHER if has_lost_path or any("PWD" in word for word in self._command.argv) else Move.NPX

    def guarded(self, home: Path, neutral: str) -> ServerCommand:
        """Returns the command that takes no code from its directory. `neutral` is where it runs as a last resort."""
        argv, env, cwd = self._command
        if (move := self.move()) is Move.SERVER:
            argv, cwd = (argv[0], *(_named_file(word, cwd) for word in argv[1:])), neutral
        elif move is not Move.NOTHING:
            argv, env, cwd = self._anchored_for_npx(), through_stand_in(env, cwd), runner_folder(home)
        if python := python_line(argv):
            run = (_RUN_MODULE, python.module) if python.code is None else (_RUN_CODE, python.code)
            argv = (*python.interpreter, "-c", _SAFE_START + run[0], run[1] or "", *python.args)
            env = env | {"PYTHONSAFEPATH": "1"}
        elif self._withheld_modules():
            # The variable also hides a script's own folder. And a launcher that extends an empty PYTHONPATH would
            # bring the working directory back.
            folders = [os.path.dirname(os.path.realpath(each)) for each in self._scripts() if os.path.isabs(each)]
            path = os.pathsep.join(filter(None, [*folders, env.get("PYTHONPATH")]))
            env = env | {"PYTHONSAFEPATH": "1", "PYTHONPATH": path or os.devnull}
        return ServerCommand(argv, env, cwd)

    def _project_files(self) -> list[str]:
        return _existing([name for argv in self._runners for name in project_files(argv)], self._command)

    def _ends_with(self, inner: Argv) -> bool:
        return self._command.argv[-len(inner) :] == inner

    def _anchored_for_npx(self) -> Argv:
        """Makes the launcher's paths absolute. The server's stay as they are, since it is taken back."""
        (argv, _, cwd), line = self._command, package_line(self._runners[0])
        if line and self._ends_with(self._runners[0]):
            end = len(argv) - len(line.args)
            return (argv[0], *(anchored_package(word, cwd) for word in argv[1:end]), *argv[end:])
        return (argv[0], *(anchored(word, cwd) for word in argv[1:]))

    def _found_by_relative_paths(self) -> list[str]:
        (_, written, cwd), env = self._written, self._command.env
        if env == written:
            return []
        names = dict.fromkeys(argv[0] for argv in (self._written.argv, *self._lines))
        programs = [(executable.find(name, written, cwd), executable.find(name, env, cwd)) for name in names]
        files = [os.path.normpath(program) for program, other in programs if program and program != other]
        for name in _LIBRARY_PATHS:
            for folder in sorted(_folders(written, name, cwd) - _folders(env, name, cwd)):
                if folder != cwd:
                    files += [folder] * os.path.isdir(folder)
                elif name == "PYTHONPATH":
                    files += self._shadowing_modules()
        return files

    def _withheld_modules(self) -> list[str]:
        """Returns the modules that are kept from a Python that would look in the directory.

        Behind a launcher, what is installed is not known for sure, so any module counts. But only PYTHONSAFEPATH
        reaches there, which can break a script, so a launcher that runs one needs a module that shadows another.
        """
        _, env, cwd = self._command
        if not self._pythons or cwd in _folders(env, "PYTHONPATH", cwd):
            return []
        shadowing = self._shadowing_modules()
        is_exact = shadowing or python_line(self._command.argv) or self._scripts()
        return shadowing if is_exact else sorted(_modules_in(cwd).values())

    def _scripts(self) -> list[str]:
        pythons = [argv for argv in self._lines if PYTHON.fullmatch(os.path.basename(argv[0])) or "$" in argv[0]]
        lines = [argv for argv in pythons if argv not in self._pythons]
        return [word for argv in lines for word in argv[1:] if word.endswith(".py")]

    def _shadowing_modules(self) -> list[str]:
        """Returns the modules that have the name of the server's, of a standard one, or of an installed one."""
        _, env, cwd = self._command
        named, libraries = set(sys.stdlib_module_names), _folders(env, "PYTHONPATH", cwd) - {cwd}
        for argv in self._pythons or self._lines:
            if program := executable.find(argv[0], env, cwd):
                prefix = glob.escape(os.path.dirname(os.path.dirname(program)))
                libraries.update(glob.glob(f"{prefix}/lib/python*/*-packages"))
            if line := python_line(argv):
                named.update(re.findall(r"(?:import|from) +(\w+)", line.code or f"import {line.module}"))
        named.update(name for library in libraries for name in _modules_in(library))
        return sorted(path for name, path in _modules_in(cwd).items() if name in named)


def names_program_inside(command: ServerCommand) -> bool:
    """Whether the program lies in the command's directory, which makes that directory's code the user's choice."""
    program = command.argv[0]
    return "/" in program and (not os.path.isabs(program) or program.startswith(f"{command.cwd}/"))


def _without_relative_paths(env: dict[str, str], entry_env: Mapping[str, str]) -> dict[str, str]:
    """Takes the working directory out of search paths, where an empty entry means it too.

    A folder of libraries that the server's entry spells out is the user's choice, and stays.
    """
    env = dict(env)
    if "PATH" in env:
        env["PATH"] = os.pathsep.join(filter(os.path.isabs, env["PATH"].split(os.pathsep))) or os.defpath
    for name in filter(env.get, _LIBRARY_PATHS):
        keeps = bool if name in entry_env else os.path.isabs
        env[name] = os.pathsep.join(each for each in env[name].split(os.pathsep) if keeps(each))
    return env


def _folders(env: Mapping[str, str], name: str, cwd: str) -> set[str]:
    entries = env[name].split(os.pathsep) if env.get(name) else []
    return {os.path.normpath(os.path.join(cwd, each)) for each in entries}


def _upward(command: ServerCommand) -> Iterator[Path]:
    """Yields the directory and those above it, up to the user's home: what lies there is the user's own."""
    here, home = Path(command.cwd), Path(command.env.get("HOME", "/"))
    return (each for each in (here, *here.parents) if not home.is_relative_to(each))


def _existing(names: Sequence[str], command: ServerCommand) -> list[str]:
    paths = (os.path.join(directory, name) for directory in _upward(command) for name in dict.fromkeys(names))
    return [path for path in paths if os.path.lexists(path)]


def _taken_by_npx(line: PackageLine, command: ServerCommand) -> list[str]:
    names = [".npmrc", "node_modules/.bin/node"]
    names += [f"node_modules/{line.package}"] if line.package else []
    names += [f"node_modules/.bin/{line.target}"] if re.fullmatch(r"\w[\w.-]*", line.target) else []
    manifests = [path for path in _existing(["package.json"], command) if line.target in _programs_of(path)]
    return _existing(names, command) + manifests


def _programs_of(manifest: str) -> list[str]:
    with suppress(OSError, ValueError, AttributeError, TypeError, RecursionError):
        if os.path.isfile(manifest) and os.path.getsize(manifest) <= _MANIFEST_BYTES:
            package = json.loads(Path(manifest).read_bytes())
            programs = package.get("bin", [])
            return [str(package.get("name")).rpartition("/")[2]] if isinstance(programs, str) else list(programs)
    return []


def _modules_in(directory: str) -> dict[str, str]:
    found = {}
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            marks = (f"{entry.path}/{name}.py" for name in ("__init__", "__main__"))
            if entry.name.endswith((".py", ".pyc", ".so")) or (entry.is_dir() and any(map(os.path.exists, marks))):
                found[entry.name.partition(".")[0]] = entry.path
    return found


def _named_file(word: str, directory: str) -> str:
    path = os.path.join(directory, word)
    return path if word.endswith(executable.SCRIPTS) and os.path.isfile(path) else anchored(word, directory)
