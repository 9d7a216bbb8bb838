"""The settings that make a daemon one node of several. It reads them as it starts, from its own config.toml only."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from moorage.config.layers import FILE_NAME, Layer, parse_toml, read_file
from moorage.config.table import Table
from moorage.domain.errors import ConfigError
from moorage.files.text import decode_text

SCHEMES = ("postgresql://", "postgres://")
DEFAULT_LEASE_SECONDS = 10
_STORE_LINE = r"""(?m)^\s*["']?store["']?\s*="""


class NodeSettings(NamedTuple):
    """The Postgres store that a node joins, its name there, and how long its lease lasts."""

    url: str
    name: str
    lease_seconds: float = DEFAULT_LEASE_SECONDS

    def __repr__(self) -> str:
        return f"NodeSettings(name={self.name!r})"


def node_settings(home: Path) -> NodeSettings | None:
    """Reads the node's settings, or gives None where the store is SQLite. Raises ConfigError."""
    path, data = home / FILE_NAME, None
    try:
        data = read_file(path)
        values = parse_toml(path, data) if data else {}
    except ConfigError:
        if data and re.search(_STORE_LINE, decode_text(data, path)):
            raise  # or its threads would go to a store that the user did not choose
        return None  # each client is told of the fault
    root = Table(values, [Layer(str(path), values)])
    if (url := (root.text("store") or "sqlite").strip()).lower() == "sqlite":
        return None
    if not url.startswith(SCHEMES):
        raise root.error("store", 'must be "sqlite", or a URL such as "postgresql://moorage@db.example.com/moorage".')
    if not 1 <= (seconds := root.number("node_lease_sec", DEFAULT_LEASE_SECONDS)) <= 300:
        raise root.error("node_lease_sec", f"must be from 1 to 300. The default is {DEFAULT_LEASE_SECONDS}.")
    return NodeSettings(url, " ".join((root.text("node_name") or os.uname().nodename).split())[:100], seconds)
