"""Making a TOML text mean something else by changing only the statements that differ.

tomlkit moves comments and mistakes dotted keys when a table is written in several pieces, so this works on the text.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from moorage.config import toml
from moorage.config.edit.key_paths import KeyPath, value_at
from moorage.config.edit.servers import canonical, inline, written_key

_TOKEN = re.compile(
    r""""{3}(?:[^\\]|\\.)*?"{3,5}|'{3}.*?'{3,5}|"(?:[^"\\]|\\.)*"|'[^']*'|#[^\n]*|[^\s"'#=\[\]{}]+|[\n=\[\]{}]""", re.S
)


class Statement(NamedTuple):
    """A header, or a key with its value."""

    table: KeyPath
    path: KeyPath
    start: int
    value: slice | None
    end: int


def rewritten(text: str, before: dict[str, Any], after: dict[str, Any]) -> str:
    """`text` is valid, and means `before`."""
    text += "\n" if text and not text.endswith("\n") else ""
    for path in _differences(before, after, ()):
        text = _with(text, path, after)
    return text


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
    """Below the last of its siblings, since the comments after that introduce the next table."""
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
    table: KeyPath = ()
    tokens: list[re.Match[str]] = []
    start = depth = 0
    for token in _TOKEN.finditer(text):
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
