"""The variables in a `.mcp.json`: ${NAME}, ${NAME:-default}, ${env:NAME} and a leading ~."""

import os
import re
import shlex
from collections.abc import Container, Iterator, Mapping
from pathlib import Path

_REFERENCE = re.compile(r"\$\{(?:env:)?([A-Za-z_][\w-]{0,199})(?::-((?:[^{}]|\{[^{}]{0,500}\}){0,2000}))?\}")
_EDITORS_OWN = re.compile(r"\$\{(?:input|config|command):\w[\w.-]{0,199}\}")


class UnsetError(ValueError):
    """A variable has no value. The message continues a sentence about the key that holds the variable."""


def project_variables(directory: Path) -> dict[str, str]:
    """What editors and Claude Code call the project's directory."""
    names = dict.fromkeys(("workspaceFolder", "workspaceRoot", "CLAUDE_PROJECT_DIR"), str(directory))
    return names | {"workspaceFolderBasename": directory.name, "pathSeparator": os.sep}


def variables_in(text: str) -> Iterator[str]:
    for found in _REFERENCE.finditer(text):
        yield _name(found)
        yield from variables_in(found[2] or "")


def expand(text: str, values: Mapping[str, str], left: Container[str] = ()) -> str:
    """Fills in the variables in a text.

    What a variable holds is never expanded in turn. An unset one stays if it is in `left`, or raises UnsetError.
    """
    if asked := _EDITORS_OWN.search(text):
        raise UnsetError(f"uses {asked[0]}, which only an editor can fill in. Use a variable: ${{NAME}}.")

    def value_of(found: re.Match[str]) -> str:
        name, default = _name(found), found[2]
        if default is not None:
            return values.get(name) or expand(default, values, left)
        if name not in values and name not in left:
            raise UnsetError(
                f"uses {name}, which is not set. Export it where the client starts, or write ${{{name}:-default}}."
            )
        return values.get(name, f"${{{name}}}")

    return _REFERENCE.sub(value_of, text.replace("${/}", os.sep))


def with_home(text: str) -> str:
    """Writes a leading ~ as the variable that it stands for."""
    return "${HOME}" + text[1:] if text == "~" or text.startswith("~/") else text


def for_shell(command: str, directory: Path, known: Mapping[str, str]) -> str:
    """A script that runs `command` in `directory`. The shell expands its variables, so their values stay text."""
    exports = [f"export {name}={shlex.quote(value)}" for name, value in known.items() if name in command]
    return "\n".join([f"cd {shlex.quote(str(directory))} || exit", *exports, command.replace("${env:", "${")])


def shell_word(text: str, known: Mapping[str, str]) -> str:
    """Quotes `text` as one word of a script, whose shell fills in the variables that are not `known`."""
    pieces, at = [], 0
    for found in _REFERENCE.finditer(text):
        name, default = _name(found), "" if found[2] is None else f":-{shell_word(found[2], known)}"
        reference = _in_double_quotes(known[name]) if name in known else f"${{{name}{default}}}"
        pieces += [_in_double_quotes(text[at : found.start()]), reference]
        at = found.end()
    return f'"{"".join(pieces)}{_in_double_quotes(text[at:])}"'


def _in_double_quotes(text: str) -> str:
    return re.sub(r'[\\$`"]', r"\\\g<0>", text)


def _name(found: re.Match[str]) -> str:
    return "HOME" if found[1] == "userHome" else found[1]
