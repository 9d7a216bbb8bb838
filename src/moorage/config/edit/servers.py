"""Adding and removing a server in moorage's config.toml, while everything else in the file stays as it is."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from moorage.config.edit.source_text import SourceText
from moorage.config.edit.toml_text import canonical, inline, statements_of, valid_toml, with_table
from moorage.config.layers import parse_toml, read_file
from moorage.domain.errors import ConfigError
from moorage.files.atomic import rewrite
from moorage.files.text import opened_for_editing

_SECTION = "mcp_servers"

Entry = dict[str, Any]


def change_server(path: Path, name: str, change: Callable[[Any], Entry | None]) -> None:
    """Rewrites one server's entry. `change` takes it as it is, and gives it as it should be. None is no entry."""

    def content() -> bytes:
        data = read_file(path) or b""
        before = parse_toml(path, data)
        if not isinstance(servers := before.get(_SECTION, {}), dict):
            raise ConfigError(f"{path}: {_SECTION} must be a table. Write each server as [{_SECTION}.NAME].")
        if (entry := change(servers.get(name))) == servers.get(name):
            return data
        text, save = opened_for_editing(data, path)
        wanted = {key: value for key, value in (servers | {name: entry}).items() if value is not None}
        for base in (text, valid_toml(text)):  # pasted quotes are straightened only if the edit needs that
            with suppress(LookupError, ValueError, RecursionError):
                edited = save(_with_server(base, name, entry))
                # Whatever its layout, a file that would come to mean anything else is left alone.
                with suppress(ConfigError):
                    if canonical({_SECTION: {}} | parse_toml(path, edited)) == canonical(before | {_SECTION: wanted}):
                        return edited
        raise ConfigError(f"{path} is laid out in a way that moorage cannot keep. Edit '{name}' there by hand.")

    rewrite(path, content)


def _with_server(text: str, name: str, entry: Entry | None) -> str:
    path = (_SECTION, name)
    if not any(each.path == (_SECTION,) and each.value for each in statements_of(f"{text}\n")):
        return with_table(text, path, entry)
    # All servers are in one inline table, where dotted keys may give this one several members.
    source = SourceText(text, is_toml=True)
    while member := next((each for each in source.members((_SECTION,)) if each[:2] == path), None):
        source.remove(member)
        source = SourceText(source.edited(), is_toml=True)
    if entry is not None:
        source.add(path, inline(entry))
    return source.edited()
