"""Reads a shell command line, if it is simple enough that its meaning is certain.

tree-sitter-bash is an editor's grammar: it forgives text that a shell reads differently, and it does not remove
quotes. So a strict scanner also splits the text, and a line counts only when both find the same words.
"""

from __future__ import annotations

import re
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tree_sitter import Language

MAX_BYTES = 16 * 1024
# tree-sitter needs quadratic time and memory for a long pipeline that ends in a parse error.
MAX_COMMANDS = 256

PIECE = re.compile(
    r"""(?P<bare>[^ \t\n'"\\$`#&|;<>(){}])"""
    r"""|'(?P<single>[^']*)'"""
    r"""|"(?P<double>(?:[^"\\$`]|\\.)*\$?)\""""
    r"""|\\(?P<escaped>.)"""
)
_GAP = re.compile(r"[ \t]+|(?P<joint>&&|\|\||[|;\n])")
_DOUBLE_ESCAPE = re.compile(r"""\\([$`"\\])""")
# In locales such as GBK, the last byte of a UTF-8 character can swallow a backslash or a bar.
_AMBIGUOUS = re.compile(r"\\\n|[^\x00-\x7f][\\|]")


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_KEYWORDS = names(
    "! - [ [[ ]] case coproc declare do done elif else end esac export fi float for foreach function if in integer "
    "local nocorrect noglob readonly repeat select then time typeset unset until while"
)


class Word(NamedTuple):
    """A word without its quotes. If it expands (a glob or a home directory), the program gets other text."""

    text: str
    expands: bool
    start: int
    end: int


def plain_commands(command: str) -> list[tuple[str, ...]] | None:
    """Gives each command's argv, or None unless the text is only literal words joined by && || ; | or newlines."""
    commands = simple_commands(command)
    if commands is None or any(word.expands for words in commands for word in words):
        return None
    return [tuple(word.text for word in words) for words in commands]


def simple_commands(command: str) -> list[list[Word]] | None:
    """Like plain_commands, but arguments may hold globs or start with `~/`. The list is never empty."""
    if len(command) > MAX_BYTES or _AMBIGUOUS.search(command):
        return None
    if not command.replace("\n", "").replace("\t", "").isprintable() or len(command.encode()) > MAX_BYTES:
        return None
    commands = _scan(command)
    if not commands or len(commands) > MAX_COMMANDS or not all(_is_program(words[0]) for words in commands):
        return None
    scanned = [[command[word.start : word.end].encode() for word in words] for words in commands]
    return commands if scanned == _parse(command.encode()) else None


def _is_program(word: Word) -> bool:
    # A leading % resumes a job.
    return not (word.expands or word.text in _KEYWORDS or "=" in word.text or word.text[:1] in ("", "%"))


def _scan(text: str) -> list[list[Word]] | None:
    commands: list[list[Word]] = [[]]
    at, unfinished = 0, False
    while at < len(text):
        if gap := _GAP.match(text, at):
            at, joint = gap.end(), gap["joint"]
            if joint and commands[-1]:
                commands.append([])
                unfinished = joint not in (";", "\n")
            elif joint and joint != "\n":
                return None
        elif word := _word(text, at):
            commands[-1].append(word)
            at, unfinished = word.end, False
        else:
            return None
    return None if unfinished else [words for words in commands if words]


def _word(text: str, start: int) -> Word | None:
    value, expands, at = "", False, start
    while piece := PIECE.match(text, at):
        at, bare = piece.end(), piece["bare"]
        # These look at the value, not the position, because zsh expands ''~ and ''=ls too.
        if bare == "~" and not value:
            if piece.start() != start or text[at : at + 1] not in "/ \t\n;&|":
                return None
            expands = True
        elif (bare == "~" and value[-1] in "=:") or (bare in ("=", "^") and not value):
            return None
        elif bare in ("*", "?", "[", "]"):
            expands = True
        value += bare or piece["single"] or piece["escaped"] or _DOUBLE_ESCAPE.sub(r"\1", piece["double"] or "")
    return Word(value, expands, start, at) if at > start else None


@cache
def _language() -> Language:
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


_LISTS = names("program list pipeline")
_JOINTS = names("&& || ; |")
_LITERALS = names('command_name word number concatenation raw_string string string_content " $')


def _parse(source: bytes) -> list[list[bytes]] | None:
    """The source of each word of each command, as tree-sitter reads it."""
    from tree_sitter import Parser

    root = Parser(_language()).parse(source).root_node
    if root.has_error:
        return None
    commands = []
    pending = [root]
    while pending:
        node = pending.pop()
        if node.type in _LISTS:
            pending.extend(reversed(node.children))
        elif node.type == "command":
            commands.append([source[word.start_byte : word.end_byte] for word in node.children])
            parts = list(node.children)
            while parts:
                part = parts.pop()
                if part.type not in _LITERALS:
                    return None
                parts.extend(part.children)
        elif node.type not in _JOINTS:
            return None
    return commands
