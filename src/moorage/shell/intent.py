"""What a command line is for, where that is certain, so that a client can show it as a read or a search."""

import shlex
from itertools import pairwise
from typing import Literal, NamedTuple

from moorage.shell import read_only, syntax

_READS = syntax.names("cat head tail nl sed")
_LISTS = syntax.names("ls tree find")
_SEARCHES = syntax.names("rg grep")
_TAKES_A_VALUE = {
    "head": syntax.names("-n -c"),
    "tail": syntax.names("-n -c"),
    "tree": syntax.names("-L -I -P"),
    "grep": syntax.names("-A -B -C -m --include --exclude"),
    "rg": syntax.names("-A -B -C -m -g -t -T --glob --type"),
}


class Intent(NamedTuple):
    """What one command of a line does, and to which path."""

    kind: Literal["read", "list_files", "search", "unknown"]
    command: str
    path: str | None = None
    query: str | None = None


def intents(line: str) -> list[Intent]:
    """Tells what each part of a line is for. If any part could do more than look, the whole line is one unknown."""
    unknown = [Intent("unknown", line)]
    if line.lstrip().partition(" ")[0] not in _READS | _LISTS | _SEARCHES or not read_only.only_reads(line):
        return unknown
    parts = [_intent(argv) for argv in syntax.plain_commands(line) or ()]
    return parts if parts and all(part.kind != "unknown" for part in parts) else unknown


def _intent(argv: tuple[str, ...]) -> Intent:
    program, text, valued = argv[0], shlex.join(argv), _TAKES_A_VALUE.get(argv[0], ())
    operands = [word for before, word in pairwise(argv) if not word.startswith("-") and before not in valued]
    if program == "find":
        return Intent("list_files", text, operands[0] if operands and operands[0] == argv[1] else None)
    if program in _LISTS or (program == "rg" and "--files" in argv):
        return Intent("list_files", text, operands[0] if operands else None)
    if program in _SEARCHES and operands:
        return Intent("search", text, operands[1] if operands[1:] else None, operands[0])
    files = operands[1:] if program == "sed" else operands
    return Intent("read", text, files[0]) if program in _READS and len(files) == 1 else Intent("unknown", text)
