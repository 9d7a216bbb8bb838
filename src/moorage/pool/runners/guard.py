"""Keeping a workspace's files from becoming part of a server that was installed elsewhere.

Python, npx and other runners look in their working directory first. Until the user trusts a workspace, each is
started in a way that leaves that directory out, and the server still works in it wherever that is possible.
"""

import glob
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from moorage.pool.runners.command import Command, anchored, runner_folder, through_stand_in
from moorage.pool.runners.lines import PackageLine, package_line, python_line
from moorage.pool.server import executable

_NPM = "node_modules .npmrc package.json"
_RUNNERS = {
    r"npx|npm (exec|x|run|run-script|start)": _NPM,
    r"pnpx|pnpm": f"{_NPM} pnpm-workspace.yaml .pnpmfile.cjs",
    r"yarn": f"{_NPM} .yarnrc .yarnrc.yml",
    r"bunx|bun x|bun run [\w:-]+": f"{_NPM} bunfig.toml",
    r"bun": "bunfig.toml",
    r"deno": f"{_NPM} deno.json deno.jsonc",
    r"node( -\S+)* (-[epr]|--(eval|print|require|import|loader))(=| )[^/\s]\S*": "node_modules package.json",
    r"uv( -\S+)* run": "uv.toml pyproject.toml .venv .python-version",
    r"(poetry|pdm|hatch|pipenv|pixi) run": "pyproject.toml .venv Pipfile pixi.toml",
    r"pipx run": "__pypackages__",
    r"bundle exec": "Gemfile .bundle",
    r"go run": "go.mod go.work",
    r"cargo run": "Cargo.toml .cargo",
}
"""How each runner looks in a command line, and the files that let a directory supply code to it."""
_PYTHON = r"(python|pypy)[\d.]*t?( -[^\sIP]+| -[WX] [^\s-]\S*)*? -[a-zA-HJ-OQ-Z]*[mc]\S*|pipx"
_NAMES_A_DIRECTORY = r"(cd|-C|--directory|--project|--prefix|--cwd|--dir)[ =][/~$]\S*"
_RUNS_ELSEWHERE = ("docker", "podman", "nerdctl", "kubectl", "ssh")
_SHELL_SCRIPT = re.compile(rb"#!.*\b(ba|da|z)?sh\b")
_SCRIPT_BYTES = 16 * 1024
_MANIFEST_BYTES = 1 << 20

# PYTHONSAFEPATH covers what Python imports before this runs, but it came with 3.11, and the server's own children
# must not inherit it.
_SAFE_START = (
    "import sys; sys.path[:1] == [''] and sys.path.pop(0); import os, runpy; del os.environ['PYTHONSAFEPATH']; "
)
_RUN_MODULE = "runpy._run_module_as_main(sys.argv.pop(1))"  # what `-m` itself calls, so its errors read the same
_RUN_CODE = "exec(sys.argv.pop(1))"


@lru_cache(maxsize=256)
def looks_in_directory(argv: tuple[str, ...]) -> bool:
    """Whether the line itself shows a runner that would take code from its directory."""
    text = _as_text(argv)
    return bool(_has(_PYTHON, text) or _project_files(text))


def may_take_code(command: Command) -> bool:
    """The same for the whole command, which may be a shell script or have a relative directory on its PATH."""
    return _has_relative_path(command) or looks_in_directory(_words(command))


def names_program_inside(command: Command) -> bool:
    """Whether the program lies in the command's directory, which makes that directory's code the user's choice."""
    program = command.argv[0]
    return "/" in program and (not os.path.isabs(program) or program.startswith(f"{command.cwd}/"))


def supplied(command: Command) -> list[str]:
    """The files of the command's directory that would become part of the server. It may block."""
    found, text = [], _as_text(_words(command))
    program = executable.find(command.argv[0], command.env, command.cwd)
    if program and program != executable.find(command.argv[0], _with_absolute_path(command).env, command.cwd):
        found.append(os.path.normpath(program))
    if (line := package_line(command.argv)) and line.registry == "npm":
        found += _taken_by_npx(line, command)
    else:
        found += _existing(_project_files(text), command)
    if _has(_PYTHON, text):
        found += _shadowing_modules(command, text)
    return found


def guarded(command: Command, home: Path, neutral: str) -> Command:
    """The command, changed so that its directory supplies no code. `neutral` is where it runs as a last resort."""
    command = _with_absolute_path(command)
    argv, env, cwd = command
    text = _as_text(_words(command))
    if python := python_line(argv):
        run = (_RUN_MODULE, python.module) if python.code is None else (_RUN_CODE, python.code)
        argv = (*python.interpreter, "-c", _SAFE_START + run[0], run[1] or "", *python.args)
    if _has(_PYTHON, text):
        env = env | {"PYTHONSAFEPATH": "1"}
    if python or not _existing(_project_files(text), command):
        return Command(argv, env, cwd)
    if os.path.basename(argv[0]) == "npx":
        # The server's own arguments stay as they are, since it is taken back to its directory.
        end = len(argv) - len(line.args) if (line := package_line(argv)) else len(argv)
        words = (argv[0], *(anchored(word, cwd) for word in argv[1:end]), *argv[end:])
        return Command(words, through_stand_in(env, cwd), runner_folder(home))
    return Command((argv[0], *(_named_file(word, cwd) for word in argv[1:])), env, neutral)


def _words(command: Command) -> tuple[str, ...]:
    """The command line, followed by the lines of its program if that is a shell script of the user's."""
    if looks_in_directory(command.argv) or package_line(command.argv):
        return command.argv
    with suppress(OSError), open(executable.find(command.argv[0], command.env, command.cwd) or "", "rb") as file:
        if _SHELL_SCRIPT.match(script := file.read(_SCRIPT_BYTES)):
            lines = os.fsdecode(script).splitlines()
            return (*command.argv, *(line for line in lines if not line.lstrip().startswith("#")))
    return command.argv


def _as_text(words: Sequence[str]) -> str:
    """The words that run here, without a shell's quotes and operators, and with one space between them."""
    if os.path.basename(words[0]) in _RUNS_ELSEWHERE:
        return ""
    return " ".join(re.sub(r"""["'`;&|()]""", " ", " ".join(words)).split())


def _has(pattern: str, text: str) -> bool:
    return bool(re.search(rf"(?<![^\s/])(?:{pattern})(?!\S)", text))


def _project_files(text: str) -> list[str]:
    """A line that names a project's directory takes its code from there, which is the user's choice."""
    if not re.search(r"np[mx]|yarn|bun|deno|node | run\b", text) or _has(_NAMES_A_DIRECTORY, text):
        return []  # the first test spares most servers the compiling of every pattern
    return [name for runner, names in _RUNNERS.items() if _has(runner, text) for name in names.split()]


def _upward(command: Command) -> Iterator[Path]:
    """The directory and those above it, up to the user's home: what lies there is the user's own."""
    here, home = Path(command.cwd), Path(command.env.get("HOME", "/"))
    return (each for each in (here, *here.parents) if not home.is_relative_to(each))


def _existing(names: Sequence[str], command: Command) -> list[str]:
    paths = (os.path.join(directory, name) for directory in _upward(command) for name in dict.fromkeys(names))
    return [path for path in paths if os.path.lexists(path)]


def _taken_by_npx(line: PackageLine, command: Command) -> list[str]:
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


def _shadowing_modules(command: Command, text: str) -> list[str]:
    """The modules that have the name of the server's, of a standard one, or of one that is installed beside it."""
    program = executable.find(command.argv[0], command.env, command.cwd) or ""
    libraries = glob.glob(f"{glob.escape(os.path.dirname(os.path.dirname(program)))}/lib/python*/site-packages")
    libraries += filter(os.path.isabs, command.env.get("PYTHONPATH", "").split(os.pathsep))
    named = {*sys.stdlib_module_names, *re.findall(r" -[a-zA-Z]*m ?(\w+)", text)}
    named.update(name for library in libraries if library != command.cwd for name in _modules_in(library))
    return sorted(path for name, path in _modules_in(command.cwd).items() if name in named)


def _modules_in(directory: str) -> dict[str, str]:
    found = {}
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            marks = (f"{entry.path}/{name}.py" for name in ("__init__", "__main__"))
            if entry.name.endswith((".py", ".pyc", ".so")) or (entry.is_dir() and any(map(os.path.exists, marks))):
                found[entry.name.partition(".")[0]] = entry.path
    return found


def _has_relative_path(command: Command) -> bool:
    return not all(map(os.path.isabs, command.env.get("PATH", "/").split(os.pathsep)))


def _with_absolute_path(command: Command) -> Command:
    if not _has_relative_path(command):
        return command
    path = os.pathsep.join(filter(os.path.isabs, command.env["PATH"].split(os.pathsep)))
    return command._replace(env=command.env | {"PATH": path or os.defpath})


def _named_file(word: str, directory: str) -> str:
    path = os.path.join(directory, word)
    return path if word.endswith(executable.SCRIPTS) and os.path.isfile(path) else anchored(word, directory)
