"""Splits a command line into the commands that a rule can allow.

Beyond what `syntax` reads, it takes what can neither write a file nor run a program: a quoted heredoc, as input or
through `"$(cat ...)"` as an argument, and redirections to /dev/null or between stdout and stderr.
"""

import re
import shlex
import sys
from typing import NamedTuple

from moorage.shell.syntax import MAX_BYTES, PIECE, simple_commands

_END = r"(?=[ \t\n;|]|&&|\Z)"
# To dash, `&>` ends the command, so no word may follow it.
_QUIET = re.compile(rf"(?:[12]?>>? */dev/null|< */dev/null|2>&1|1?>&2){_END}|&> */dev/null(?= *(?:[\n;|]|&&|\Z))")
_OPENING = r"""<<(?P<tabs>-?) *(?P<quote>['"])(?P<name>\w[\w-]*)(?P=quote)"""
_HEREDOC = re.compile(_OPENING + _END)
_CAT = re.compile(rf'"\$\(cat *{_OPENING} *\n')
_CAT_END = re.compile(r'[ \t\n]*\)"')
_PAIR = re.compile(r"""(?<!\\)\([^()'"`\\#\n]*\)""")
_HAS_OLD_BASH = sys.platform == "darwin"


class Part(NamedTuple):
    """One command of a line."""

    argv: tuple[str, ...]
    source: str
    """Its words as a shell would read them."""
    expands: bool
    """Whether a word is a glob or starts with `~`, so that the program gets other text."""
    has_heredoc: bool
    joint: str
    """What joins it to the command before it: `&&`, `||`, `|`, or else `;`."""


def parts_of(line: str) -> list[Part] | None:
    """Gives the line's commands, or None if its meaning is not certain."""
    if len(line) > MAX_BYTES or not line.replace("\n", "").replace("\t", "").isprintable():
        return None
    if (simpler := _simplified(line)) is None or (commands := simple_commands(simpler[0])) is None:
        return None
    (text, heredocs), parts, end = simpler, [], 0
    limits = [*(words[0].start for words in commands[1:]), len(text) + 1]
    for words, limit in zip(commands, limits, strict=True):
        joint, start, end = text[end : words[0].start].strip() or ";", words[0].start, words[-1].end
        argv, has_heredoc = tuple(word.text for word in words), any(start < at < limit for at in heredocs)
        parts.append(Part(argv, text[start:end], any(word.expands for word in words), has_heredoc, joint))
    return parts


def _simplified(line: str) -> tuple[str, list[int]] | None:
    """Gives the line without its heredocs and quiet redirections, and the places where heredocs were input."""
    text, at, heredocs = "", 0, []
    waiting: re.Match[str] | None = None
    has_words = is_after_gap = has_cat = False
    while at < len(line):
        may_redirect, is_after_gap = has_words and is_after_gap, line[at] in " \t"
        if may_redirect and (found := _QUIET.match(line, at)):
            at = found.end()
        elif may_redirect and not waiting and (found := _HEREDOC.match(line, at)):
            at, waiting = found.end(), found
            heredocs.append(len(text) - 1)
        elif has_words and not waiting and (found := _CAT.match(line, at)):
            if not (body := _body(line, found.end(), found)) or not (closing := _CAT_END.match(line, body[1])):
                return None
            text, at, has_cat = text + shlex.quote(body[0].rstrip("\n")), closing.end(), True
        elif found := PIECE.match(line, at):
            text, at, has_words = text + found[0], found.end(), True
        elif line[at] == "\n" and waiting:
            if not (body := _body(line, at + 1, waiting)):
                return None
            text, at, waiting, has_words = text + "\n", body[1], None, False
        elif line[at] in " \t\n;&|":
            text, at, has_words = text + line[at], at + 1, has_words and is_after_gap
        else:
            return None
    # Bash 3.2 finds the end of `$(` by counting brackets, even those in a heredoc.
    is_unclear = _HAS_OLD_BASH and has_cat and _PAIR.sub("", line).count(")") != len(_CAT.findall(line))
    return None if waiting or is_unclear else (text, heredocs)


def _body(line: str, start: int, opening: re.Match[str]) -> tuple[str, int] | None:
    """Gives a heredoc's text, and the place after its last line."""
    text, name = "", opening["name"]
    for row in line[start:].split("\n"):
        start += len(row) + 1
        if (row := row.lstrip("\t") if opening["tabs"] else row) == name:
            return text, start
        if row.startswith(name) and ")" in row:  # inside `$(`, bash ends the heredoc here
            return None
        text += row + "\n"
    return None
