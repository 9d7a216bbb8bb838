"""The scripts that a hook's command runs. A hook is not confined, so whoever can change one can leave the sandbox."""

import os
import re
from collections.abc import Iterator, Mapping
from hashlib import sha256
from pathlib import Path

from moorage.config.hooks.declarations import Hook
from moorage.config.layers import read_file
from moorage.config.project import project_root
from moorage.domain.errors import ConfigError

_INTERPRETER = re.compile(r"(ba|z|da|k)?sh|fish|python[\d.]*|node|bunx?|deno|tsx|npx|ruby|perl|php|lua|uvx?|source|\.")
_BEFORE_SCRIPT = ("run", "exec")
_TOP = re.compile(r"\$\(git rev-parse --show-toplevel[^)]*\)|`git rev-parse --show-toplevel`")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?-[^}]*)?\})")


def project_directory(hook: Hook, workspace: str) -> str:
    """The value of CLAUDE_PROJECT_DIR."""
    return hook.directory or str(project_root(Path(workspace)))


def scripts_of(hook: Hook, workspace: str, env: Mapping[str, str]) -> list[str]:
    """Gives each program that the command names by a path, and each interpreter's script. They may be relative."""
    from moorage.shell.survey import TooIntricateError, commands_in  # only those who have hooks pay for it

    known = {**env, "CLAUDE_PROJECT_DIR": project_directory(hook, workspace), "PWD": hook.directory or workspace}
    known["TOP"] = str(project_root(Path(known["PWD"])))
    # A mark stands for each value, which may have spaces or quotes.
    line = _VARIABLE.sub(lambda found: f"@@{found[1] or found[2]}@@", _TOP.sub("${TOP}", hook.line))
    try:
        commands = commands_in(re.sub(r"(?<![^\s;&|(])~/", "@@HOME@@/", line))
    except TooIntricateError:
        return []
    words = [[re.sub(r"@@(\w+)@@", lambda it: known.get(it[1], ""), each or "") for each in argv] for argv in commands]
    return list(dict.fromkeys(_named(words)))


def digest_of(path: str) -> str:
    try:
        data = read_file(Path(path))
    except ConfigError:
        return f"unread {os.path.getsize(path)}" if os.path.isfile(path) else "unread"
    return "absent" if data is None else sha256(data).hexdigest()


def _named(commands: list[list[str]]) -> Iterator[str]:
    folder = ""
    for program, *rest in filter(None, commands):
        operands = [each for each in rest if each and not each.startswith("-") and each not in _BEFORE_SCRIPT]
        if program == "cd" and operands:
            folder = os.path.join(folder, operands[0])
        if "/" in program:
            yield os.path.join(folder, program)
        if _INTERPRETER.fullmatch(os.path.basename(program)) and {"-c", "-e", "-lc"}.isdisjoint(rest[:1]):
            script = next((each for each in operands if not _INTERPRETER.fullmatch(each)), None)
            if script:
                yield os.path.join(folder, f"{script.replace('.', '/')}.py" if rest[0] == "-m" else script)
