"""The keys that lead to a value in the configuration, and edits to such values."""

import re
from typing import Any, NamedTuple

from moorage.domain.errors import ConfigError

KeyPath = tuple[str, ...]

_SEGMENT = re.compile(r""" *(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^."' ](?:[^."]*[^." ])?)) *(?:\.(?!\Z)|\Z)""")


class VersionConflictError(ConfigError):
    """The file has changed since the client read it."""


class Edit(NamedTuple):
    """A new value for one key of the configuration."""

    path: KeyPath
    value: Any
    """None deletes."""
    merges: bool = False


def key_path(written: str) -> KeyPath:
    """Splits a dotted key as a client writes it. Raises ConfigError."""
    keys, at = [], 0
    while found := _SEGMENT.match(written, at):
        keys.append(re.sub(r"\\(.)", r"\1", found[1]) if found[1] else found[2] or found[3] or "")
        at = found.end()
    if not keys or at < len(written):
        raise ConfigError(f'The keyPath {written[:200]!r} cannot be read. Write keys with dots, as in a."b.c".d.')
    return tuple(keys)


def value_at(values: Any, path: KeyPath) -> Any:
    for key in path:
        values = values.get(key) if isinstance(values, dict) else None
    return values
