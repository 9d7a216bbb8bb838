"""Adding and removing a server in moorage's config.toml, while everything else in the file stays as it is."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.container import Container
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AbstractTable, AoT, Comment, InlineTable, Item, Table, Whitespace

from moorage.config import toml
from moorage.config.layers import parse_toml, read_file, without_typography
from moorage.domain.errors import ConfigError
from moorage.files.atomic import rewrite
from moorage.files.text import decode_text, opened_for_editing

_SECTION = "mcp_servers"

Entry = dict[str, Any]


def change_server(path: Path, name: str, change: Callable[[Any], Entry | None]) -> None:
    """`change` takes the entry as it is, and gives it as it should be. None stands for no entry."""

    def content() -> bytes:
        data = read_file(path) or b""
        before = parse_toml(path, data)
        if not isinstance(servers := before.get(_SECTION, {}), dict):
            raise ConfigError(f"{path}: {_SECTION} must be a table. Write each server as [{_SECTION}.NAME].")
        if (entry := change(servers.get(name))) == servers.get(name):
            return data
        text, save = opened_for_editing(data, path)
        wanted = {key: value for key, value in (servers | {name: entry}).items() if value is not None}
        try:
            text = _without(text, name, entry) if name in servers else text
            is_replaced = name in _document(text).get(_SECTION, {})
            edited = save(text if entry is None or is_replaced else _with(text, name, entry))
            after = toml.loads(valid_toml(decode_text(edited, path)))
        except (TOMLKitError, ValueError, RecursionError):
            after = None
        # Whatever its layout, a file that would come to mean anything else is left alone.
        if after is None or canonical({_SECTION: {}} | after) != canonical(before | {_SECTION: wanted}):
            raise ConfigError(f"{path} is laid out in a way that moorage cannot keep. Edit '{name}' there by hand.")
        return edited

    rewrite(path, content)


def canonical(value: object) -> object:
    """As text, since nan equals nothing."""
    return {key: canonical(each) for key, each in value.items()} if isinstance(value, dict) else repr(value)


def valid_toml(text: str) -> str:
    try:
        toml.loads(text)
    except ValueError:
        return without_typography(text)
    return text


def _document(text: str) -> tomlkit.TOMLDocument:
    return tomlkit.parse(valid_toml(text))


def _with(text: str, name: str, entry: Entry) -> str:
    document = _document(text)
    if isinstance(servers := document.get(_SECTION), InlineTable):
        servers[name] = tomlkit.value(inline(entry))
        return document.as_string()
    # A new table is valid at the end however the others are written, and there it parts no comment from its key.
    gap = "" if not text.strip() or text.endswith("\n\n") else "\n" if text.endswith("\n") else "\n\n"
    return f"{text}{gap}{_as_table(name, entry)}"


def _as_table(name: str, entry: Entry, remark: str = "") -> str:
    lines = [f"{key} = {inline(value)}\n" for key, value in entry.items()]
    return f"[{_SECTION}.{written_key(name)}]{remark}\n{''.join(lines)}"


def written_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else inline(key)


def inline(value: Any) -> str:
    if isinstance(value, dict):
        members = ", ".join(f"{written_key(key)} = {inline(each)}" for key, each in value.items())
        return f"{{ {members} }}" if value else "{}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(inline, value))}]"
    if not isinstance(value, str | int):
        return str(value)
    # JSON's escapes are valid in TOML, whereas tomlkit writes some that only TOML 1.1 has.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _without(text: str, name: str, successor: Entry | None) -> str:
    """If the entry has a header of its own, `successor` takes its place, below the comments that introduce it."""
    document = _document(text)
    if isinstance(servers := document.get(_SECTION), InlineTable):
        del servers[name]
        return document.as_string()
    _blank_out(document, (_SECTION, name), successor)
    rest = document.as_string()
    return rest if text.endswith("\n\n") else re.sub(r"(?:\A|(?<=\n))\n{1,2}\Z", "", rest)


def _blank_out(container: Container, path: tuple[str, ...], successor: Entry | None) -> None:
    """A table may be written in several pieces. Deleting one would take along the comments that follow it."""
    for index, (key, item) in enumerate(container.body):
        if key is None or key.key != path[0]:
            continue
        if len(path) == 1:
            following = "".join(reversed([each.as_string() for each in _tail(item)]))
            if successor and isinstance(item, Table) and not item.is_super_table() and not key.is_dotted():
                following = _as_table(key.key, successor, item.trivia.comment_ws + item.trivia.comment) + following
            container.body[index] = None, Whitespace(following.lstrip("\r\n"))
        elif isinstance(item, AbstractTable):
            _blank_out(item.value, path[1:], successor)


def _tail(item: Item) -> Iterator[Item]:
    """The comments and empty lines after a table's last key, from the last one back. They introduce what comes next."""
    item = item.body[-1] if isinstance(item, AoT) else item
    for _, inner in reversed(item.value.body) if isinstance(item, Table) else ():
        if not isinstance(inner, Comment | Whitespace):
            yield from _tail(inner)
            return
        yield inner
