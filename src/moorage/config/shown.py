"""The configuration as a client may see it: where each value comes from, and none of its secrets."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any

from moorage.config.edit.key_paths import KeyPath
from moorage.domain.secrets import HIDDEN, redact, secrets_in

_SECRET_TABLES = frozenset({"env", "headers", "http_headers", "query_params", "set"})
_SECRET_KEY = re.compile(
    r"(?:token|secret|password|(?:api|access|private|secret)[_-]?key|authorization|_helper)$", re.I
)
_NAMED_ENTRIES = frozenset({"mcp_servers", "model_providers", "profiles", "environments", "plugins", "tools"})
_PROSE = frozenset({"instructions", "developer_instructions", "compact_prompt"})
_COMMAND_LINES = frozenset({"args", "command", "launcher", "notify"})
_QUERY_VALUE = re.compile(r"([?&#][^=&#\s]{0,200}=)[^&#\s]+")
_VARIABLE = re.compile(r"[A-Z0-9_]*|[A-Za-z_]+\d{0,2}")
_DEEPEST = 32


def without_secrets(value: Any, path: KeyPath = ()) -> Any:
    """Copies a value with its secrets hidden. `value` is what the configuration has at `path`."""
    key = path[-1] if path else ""
    if len(path) > _DEEPEST:
        return HIDDEN
    if isinstance(value, dict):
        return {name: without_secrets(each, (*path, name)) for name, each in value.items()}
    if _is_in_secret_table(path) or (_SECRET_KEY.search(key) and not isinstance(value, bool)):
        return HIDDEN
    if key == "env_key" or key.endswith("_env_var") or path[-2:-1] == ("env_http_headers",):
        return value if not isinstance(value, str) or _VARIABLE.fullmatch(value) else HIDDEN  # pasted for its name
    if key == "store" and isinstance(value, str) and "@" in value:  # even a malformed URL has its password hidden
        scheme = "".join(re.findall(r"^\s*\w+://", value))
        is_ambiguous = "password=" in value.rpartition("@")[0].lower()
        value = scheme + (HIDDEN if is_ambiguous else f"{HIDDEN}@{value.rpartition('@')[2]}")
    if key in _PROSE:
        return value
    items = value if isinstance(value, list) else [value]
    texts = [str(each) for each in items if key in _COMMAND_LINES or (isinstance(each, str) and "://" in each)]
    secrets = secrets_in({}, ["", *texts])

    def shown(item: Any) -> Any:
        if isinstance(item, dict | list):
            return without_secrets(item, (*path, ""))
        if not isinstance(item, str):
            return item
        return redact(_QUERY_VALUE.sub(rf"\1{HIDDEN}", item) if "://" in item else item, secrets)

    return [shown(each) for each in value] if isinstance(value, list) else shown(value)


def leaves(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Each value that is neither a table nor a list, with its keys and indices."""
    if isinstance(value, dict | list) and len(path) <= _DEEPEST:
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, (*path, str(key)))
    else:
        yield path, value


def version_of(values: dict[str, Any]) -> str:
    """Gives a digest of what a layer means, so a new comment does not change it."""
    return f"sha256:{hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()}"


def _is_in_secret_table(path: KeyPath) -> bool:
    """Tells whether a key lies in a table of secrets. A server may well be called `env`, or `tools`."""
    is_name = False
    for key in path:
        if key in _SECRET_TABLES and not is_name:
            return True
        is_name = key in _NAMED_ENTRIES and not is_name
    return False
