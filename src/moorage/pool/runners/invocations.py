"""Finding the programs that a server's command runs, also behind `env`, `sh -c` and launcher scripts.

This is a lenient reading, which executes nothing and knows only the variables that a script itself sets. It takes every
branch, so it may find a program that never runs.
"""

import os
import re
import shlex
from contextlib import suppress
from functools import lru_cache
from itertools import dropwhile, pairwise

from moorage.pool.runners.command import ServerCommand
from moorage.pool.runners.lines import PYTHON
from moorage.pool.runners.projects import RUNNERS, changes_directory, is_users_directory
from moorage.pool.server import executable

Argv = tuple[str, ...]

_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "fish")
_RUNS_ELSEWHERE = ("docker", "podman", "nerdctl", "kubectl", "ssh")
_RUNS_NOTHING = re.compile(r"echo|printf|which|type|hash|test|\[\[?|export|local|readonly|set|unset|for|case")
_PREFIXES = {
    **dict.fromkeys(("!", "{", "if", "then", "elif", "else", "while", "until", "do"), ""),
    **dict.fromkeys(("command", "nohup", "setsid", "time", "stdbuf", "nice", "caffeinate"), ""),
    "exec": "-a",
    "env": "-u --unset -C --chdir",
    "sudo": "-u --user -g --group -D --chdir",
    "doas": "-u",
    "timeout": "-s --signal -k --kill-after",
}
"""The words that run what follows them, each with its options that take a value."""
_UNMISTAKABLE = re.compile(rf"npx|pnpx|bunx|uv|{PYTHON.pattern}")
"""The runners that are recognised even among the arguments of a wrapper that is not known."""
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?[-=]([^}]*))?\}")

_WORD = r"""(?:[^\s'"\\;&|()<>]|\\(?s:.)|'[^']*'|"(?:[^"\\]|\\(?s:.))*")+"""
_TOKEN = re.compile(rf"(?:[ \t]|\\\n)+|#.*|\d*[<>]+&?[ \t]*(?:{_WORD})?|(?P<word>{_WORD})|(?P<operator>(?s:.))")
_HERE_DOCUMENT = re.compile(r"""<<-? ?['"]?(\w+)['"]?(.*\n)(?:.*\n)*?\t*\1$""", re.MULTILINE)
_LOOKUP = re.compile(r"\$\((?:which|command -v) ([\w.-]+)\)")
_SHELL_SCRIPT = re.compile(rb"#!.*\b(ba|da|k|z)?sh\b")
_SCRIPT_BYTES = 16 * 1024
_MOST_SCRIPTS = 8
_DEEPEST = 8


class Invocations:
    """The simple commands that a server's command runs on this machine. Making this reads scripts, so it may block."""

    def __init__(self, command: ServerCommand) -> None:
        self._command = command
        self._scripts: set[str] = set()
        self.everywhere: list[Argv] = []
        self.in_directory: list[Argv] = []
        """Those that run in the command's directory, and not in one that the line or a script has named."""
        self._add(command.argv, is_here=True, depth=0)

    def _add(self, words: Argv, is_here: bool, depth: int) -> None:
        argv = _without_prefixes(words)
        prefixes = pairwise(words[: len(words) - len(argv)])
        is_here &= not any(flag in ("-C", "-D", "--chdir") and is_users_directory(value) for flag, value in prefixes)
        if not argv or depth > _DEEPEST or _RUNS_NOTHING.fullmatch(name := os.path.basename(argv[0])):
            return
        if (text := self._text_run_by(argv)) is not None:
            self._add_text(text, is_here, depth + 1)
            if name in _SHELLS:
                return
        else:
            self.in_directory += [argv] * is_here
        self.everywhere.append(argv)
        if name not in _RUNS_ELSEWHERE and (inner := _wrapped_by(argv)):
            self._add(inner, is_here and not changes_directory(argv), depth + 1)

    def _add_text(self, text: str, is_here: bool, depth: int) -> None:
        outer: list[bool] = []  # a subshell's `cd` ends with it
        variables: dict[str, str] = {}
        for words in _simple_commands(text):
            if words == ("(",):
                outer.append(is_here)
            elif words == (")",):
                is_here = outer.pop() if outer else is_here
            elif (argv := _without_prefixes(words))[:1] in (("cd",), ("pushd",)):
                is_here &= not any(map(is_users_directory, argv[1:]))
            else:
                self._add(_with_program_expanded(words, len(words) - len(argv), variables), is_here, depth)
                variables |= {found[1]: found[2] for found in map(_ASSIGNMENT.fullmatch, words) if found}
            for word in words:
                if "$(" in word and depth <= _DEEPEST:  # it stood in quotes
                    self._add_text(word.partition("$(")[2], is_here, depth + 1)

    def _text_run_by(self, argv: Argv) -> str | None:
        """Returns the shell text that the command runs: what follows `sh -c`, or the content of a script."""
        name, path = os.path.basename(argv[0]), None
        if name == "eval":
            return " ".join(argv[1:])
        if is_shell := name in (*_SHELLS, ".", "source"):
            for flag, value in pairwise(argv):
                if re.fullmatch(r"-[a-z]*c[a-z]*", flag):
                    return value
            path = next((word for word in argv[1:] if os.path.isabs(word) and os.path.isfile(word)), None)
        elif name not in RUNNERS and not _UNMISTAKABLE.fullmatch(name) and name != "uvx":  # these may be shims
            path = executable.find(argv[0], self._command.env, self._command.cwd)
        if path and path not in self._scripts and len(self._scripts) < _MOST_SCRIPTS:
            with suppress(OSError), open(path, "rb", buffering=0) as file:
                script = file.read(_SCRIPT_BYTES)
                if is_shell or _SHELL_SCRIPT.match(script):
                    self._scripts.add(path)
                    return os.fsdecode(script.partition(b"\0")[0])  # an installer may carry an archive
        return None


@lru_cache(maxsize=32)
def _simple_commands(text: str) -> tuple[Argv, ...]:
    """Splits shell text at its operators, and removes quotes. Each parenthesis is returned as a command of its own."""
    text = _LOOKUP.sub(r"\1", re.sub(r"`([^`\n]*)`", r"$(\1)", _HERE_DOCUMENT.sub(r"\2", text)))
    commands: list[list[str]] = [[]]
    for token in _TOKEN.finditer(text):
        if token["word"]:
            commands[-1] += _split(token["word"].replace("\\\n", ""))
        elif token["operator"]:
            commands += [[token["operator"]], []] if token["operator"] in "()" else [[]]
    return tuple(tuple(words) for words in commands if words)


def _split(text: str) -> list[str]:
    with suppress(ValueError):
        return shlex.split(text)
    return text.split()


def _without_prefixes(words: Argv) -> Argv:
    """Returns the command that is left after assignments and words such as `exec`, `env A=1` and `timeout 5`."""
    while words := tuple(dropwhile(_ASSIGNMENT.fullmatch, words)):
        if (valued := _PREFIXES.get(os.path.basename(words[0]))) is None:
            break
        if words[:2] in (("command", "-v"), ("command", "-V")):
            return ()
        words = words[1:]
        while words and re.fullmatch(r"-.*|[\d.]+[smhd]?", words[0]):
            words = words[2 if words[0] in valued.split() else 1 :]
    return words


def _with_program_expanded(words: Argv, index: int, variables: dict[str, str]) -> Argv:
    def value(found: re.Match[str]) -> str:
        return variables.get(found[1] or found[2]) or found[3] or found[0]

    if index == len(words) or "$" not in words[index]:
        return words
    program = _VARIABLE.sub(value, _VARIABLE.sub(value, words[index]))  # a value may have a default in turn
    return (*words[:index], *([program] if "$" in program else program.split()), *words[index + 1 :])


def _wrapped_by(argv: Argv) -> Argv | None:
    """Returns the command among a wrapper's arguments, as in `op run -- npx x` or `conda run python -m x`."""
    for index, (before, word) in enumerate(pairwise(argv), 1):
        if " " in word and _UNMISTAKABLE.fullmatch(word.partition(" ")[0]):
            return tuple(_split(word))
        is_value = re.fullmatch(r"-[^=]*", before)
        is_runner = _UNMISTAKABLE.fullmatch(word) and argv[index + 1 :] and not is_value
        if before == "--" or is_runner or PYTHON.fullmatch(os.path.basename(word)):
            return argv[index:]
    return None
