"""Reading back a command that `shlex.join` wrote. `shlex.split` is so slow that loading a long thread shows it."""

import re

_QUOTE = """'"'"'"""
_WORD = re.compile(rf"'([^']*(?:{_QUOTE}[^']*)*)'|(\S+)")


def words_of(command: str) -> list[str]:
    """Splits a command that `shlex.join` wrote into its words."""
    return [bare or quoted.replace(_QUOTE, "'") for quoted, bare in _WORD.findall(command)]


def without_shell(command: str) -> str:
    """Gives the command as the model wrote it, without the `SHELL -c` around it."""
    words = words_of(command)
    return words[2] if len(words) == 3 else command
