"""Finding a server's program, and noticing when it has changed."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from hashlib import blake2b

from moorage.pool.key import Launch
from moorage.pool.runners.lines import PYTHON

SCRIPTS = (".cjs", ".jar", ".js", ".mjs", ".php", ".py", ".rb", ".sh", ".ts")

_WRAPPERS = ("sh", "bash", "dash", "zsh", "env", "nice", "timeout")
_INTERPRETER = re.compile(rb"#! ?\S*/env +(?:-S +)?(\S+)")


def find(command: str, env: Mapping[str, str], cwd: str) -> str | None:
    """Returns the file that a command names, looking along the PATH that the server gets and not the daemon's."""
    directories = [""] if "/" in command else env.get("PATH", os.defpath).split(os.pathsep)
    paths = (os.path.join(cwd, directory, command) for directory in directories)
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def identity(argv: Sequence[str], env: Mapping[str, str], cwd: str) -> list[str]:
    """Returns the programs that PATH chooses for a command: its own, its interpreter, and those given to a wrapper."""
    names = [argv[0]]
    if os.path.basename(argv[0]) in _WRAPPERS:
        names += (word for word in " ".join(argv[1:]).split() if re.fullmatch(r"\w[\w.-]*", word))
    programs = [path for name in names if (path := find(name, env, cwd))]
    for program in list(programs):
        with suppress(OSError), open(program, "rb", buffering=0) as file:
            if (line := _INTERPRETER.match(file.read(200))) and (path := find(os.fsdecode(line[1]), env, cwd)):
                programs.append(path)
    return [_real(program) for program in programs]


def why_not_found(launch: Launch) -> str:
    command = launch.argv[0]
    if "/" in command and os.path.exists(os.path.join(launch.cwd, command)):
        return "its command is not an executable file. Run chmod +x on it, or name its interpreter as `command`"
    if " " in command:
        return "its command was not found. Put only the program in `command`, and the rest in `args`"
    return "its command was not found. Install it, or give its full path as `command`"


def fingerprint(launch: Launch, program: str | None = None) -> str:
    """Returns a digest that changes with the program, or with a script among its arguments.

    Other files there are usually its data. `program` is the one behind the launch's runner.
    """
    scripts = [os.path.join(launch.cwd, argument) for argument in launch.argv[1:] if argument.endswith(SCRIPTS)]
    return marks([program or find(launch.argv[0], launch.env, launch.cwd) or "", *scripts])


def marks(paths: Iterable[str]) -> str:
    """Returns a digest that changes when one of the files does."""
    return blake2b(repr([_mark(path) for path in paths]).encode(), digest_size=12).hexdigest()


def _real(program: str) -> str:
    """Resolves a program's links. That to a Python is not followed, since its place selects a virtual environment."""
    directory, name = os.path.split(program)
    return os.path.join(os.path.realpath(directory), name) if PYTHON.fullmatch(name) else os.path.realpath(program)


def _mark(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
