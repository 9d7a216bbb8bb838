"""Editing TOML text by rewriting only the statements that change, so that comments and layout stay.

Libraries that edit TOML move comments and mistake dotted keys when a table is written in several pieces, so this
works on the text.
"""

import json
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from moorage.config import toml
from moorage.config.edit.key_paths import KeyPath, value_at
from moorage.config.layers import without_typography

TOKEN = re.compile(
    r""""{3}(?:[^\\]|\\.)*?"{3,5}|'{3}.*?'{3,5}|"[^"\\]*(?:\\.[^"\\]*)*"|'[^']*'"""
    r"""|#[^\n]*|[^\s"'#=:,\[\]{}]+|\n|\S""",
    re.S,
)
"""A string, a comment, a bare word, a line end or a sign. It serves for plain JSON too."""


class Statement(NamedTuple):
    """A header, or a key with its value."""

    table: KeyPath
    path: KeyPath
    start: int
    value: slice | None
    end: int


def rewritten(text: str, before: dict[str, Any], after: dict[str, Any]) -> str:
    """Returns `text`, which parses to `before`, edited so that it parses to `after`."""
    text += "\n" if text and not text.endswith("\n") else ""
    for path in _differences(before, after, ()):
        text = _with(text, path, after)
    return text


def with_table(text: str, path: KeyPath, table: dict[str, Any] | None) -> str:
    """Replaces a whole table, however many pieces it is written in, or with None removes it.

    The new table keeps the old one's header, and so its place below the comments that introduce it.
    """
    body = "".join(f"{written_key(key)} = {inline(value)}\n" for key, value in (table or {}).items())
    whole = text if text.endswith("\n") else f"{text}\n"
    kept, at, is_placed = "", 0, table is None
    for is_inside, group in groupby(statements_of(whole), lambda each: _starts(each.table, path)):
        run = list(group)
        if not is_inside:
            for each in (each for each in run if _starts(each.path, path)):
                kept, at = kept + whole[at : each.start], each.end
            continue
        # The comments within the run go with it. Those after its last key introduce what comes next.
        kept, at = kept + whole[at : run[0].start], run[-1].end
        if not is_placed and (header := next((each for each in run if each.path == path), None)):
            kept, is_placed = kept + whole[header.start : header.end] + body, True
        else:
            at = len(whole) - len(whole[at:].lstrip("\r\n"))
    if at:
        rest = kept + text[at:]
        text = rest if text.endswith("\n\n") else re.sub(r"(?:\A|(?<=\n))\n{1,2}\Z", "", rest)
    if is_placed:
        return text
    # A new table is valid at the end however the others are written, and there it parts no comment from its key.
    gap = "" if not text.strip() or text.endswith("\n\n") else "\n" if text.endswith("\n") else "\n\n"
    return f"{text}{gap}[{dotted(path)}]\n{body}"


def _differences(before: Any, after: Any, path: KeyPath) -> Iterator[KeyPath]:
    if isinstance(after, dict) and (isinstance(before, dict) or (after and before is None)):
        for key in (before or {}) | after:
            yield from _differences(value_at(before, (key,)), after.get(key), (*path, key))
    elif canonical(before) != canonical(after):
        yield path


def _with(text: str, path: KeyPath, wanted: dict[str, Any]) -> str:
    statements = list(statements_of(text))
    for each in statements:
        if each.value and _starts(path, each.path) and (value := value_at(wanted, each.path)) is not None:
            return text[: each.value.start] + inline(value) + text[each.value.stop :]
    for each in reversed(statements):
        if _starts(each.path, path):
            text = text[: each.start] + text[each.end :]
    value = value_at(wanted, path)
    return text if value is None else _inserted(text, path, inline(value))


def _inserted(text: str, path: KeyPath, value: str) -> str:
    """Adds a key below the last of its siblings, since the comments after that introduce the next table."""
    parent = path[:-1]
    for each in reversed(list(statements_of(text))):
        if each.table == parent or (_starts(parent, each.table) and _starts(each.path, parent)):
            return f"{text[: each.end]}{dotted(path[len(each.table) :])} = {value}\n{text[each.end :]}"
    line = f"{dotted(path[-1:])} = {value}\n"
    if parent:
        gap = "\n" if text.strip() and not text.endswith("\n\n") else ""
        return f"{text}{gap}[{dotted(parent)}]\n{line}"
    # Comments that stand apart at the top are about the whole file.
    top = heading.end() if (heading := re.match(r"(?:#.*\n)+(?:\n|\Z)", text)) else 0
    return text[:top] + line + ("\n" if text[top:].strip() else "") + text[top:]


def statements_of(text: str) -> Iterator[Statement]:
    """Splits a valid text that ends with a line end into its statements."""
    table: KeyPath = ()
    tokens: list[re.Match[str]] = []
    start = depth = 0
    for token in TOKEN.finditer(text):
        word = token[0]
        depth += (word in ("[", "{")) - (word in ("]", "}"))
        if word == "\n" and not depth:
            if tokens and tokens[0][0] == "[":
                table = path_of(text[start : tokens[-1].end()])
                yield Statement(table, table, start, None, token.end())
            elif tokens:
                sign = next(index for index, each in enumerate(tokens) if each[0] == "=")
                path, value = path_of(f"{text[start : tokens[sign].end()]} 0"), tokens[sign + 1 :]
                yield Statement(table, table + path, start, slice(value[0].start(), value[-1].end()), token.end())
            tokens, start = [], token.end()
        elif not word.startswith("#"):
            tokens.append(token)


def path_of(statement: str) -> KeyPath:
    """Gives the keys that one header or assignment names."""
    path: list[str] = []
    value: Any = toml.loads(statement)
    while isinstance(value, dict) and value:
        [(key, value)] = value.items()
        path.append(key)
    return tuple(path)


def _starts(path: KeyPath, prefix: KeyPath) -> bool:
    return path[: len(prefix)] == prefix


def dotted(path: KeyPath) -> str:
    return ".".join(map(written_key, path))


def canonical(value: object) -> object:
    """Gives a value in a form to compare: with its leaves as text, since nan equals nothing."""
    return {key: canonical(each) for key, each in value.items()} if isinstance(value, dict) else repr(value)


def valid_toml(text: str) -> str:
    """Gives the text as the parser takes it, which is without curly quotes and odd spaces if it must be."""
    try:
        toml.loads(text)
    except ValueError:
        return without_typography(text)
    return text


def written_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else inline(key)


def inline(value: Any) -> str:
    """Writes a value as TOML, on one line."""
    if isinstance(value, dict):
        members = ", ".join(f"{written_key(key)} = {inline(each)}" for key, each in value.items())
        return f"{{ {members} }}" if value else "{}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(inline, value))}]"
    if not isinstance(value, str | int):
        return str(value)
    # JSON's escapes are valid in TOML, even in version 1.0.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
