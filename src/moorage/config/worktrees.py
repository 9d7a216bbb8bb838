"""What a repository says of its worktrees: which files they are given, and how they are set up."""

import sys
from collections.abc import Sequence
from pathlib import Path

from moorage.config.layers import Layer
from moorage.config.servers.repository import RepositoryFiles, parse_repositorys_toml
from moorage.config.table import Table
from moorage.files.text import decode_text

INCLUDE_FILE = ".worktreeinclude"
SETUP_FILE = ".codex/environments/environment.toml"


def include_patterns(checkout: str, homes: Sequence[Path]) -> str:
    """Reads the patterns of the ignored files that a worktree is given. Raises ConfigError."""
    path = Path(checkout, INCLUDE_FILE)
    data = RepositoryFiles(checkout, homes).read(path)
    return "\n".join(decode_text(data, path).splitlines()) if data else ""


def setup_script(checkout: str, homes: Sequence[Path]) -> str:
    """Reads the script that Codex's app would run in a new worktree on this system. Raises ConfigError."""
    path = Path(checkout, SETUP_FILE)
    if not (data := RepositoryFiles(checkout, homes).read(path)):
        return ""
    values = parse_repositorys_toml(path, data)
    setup = Table(values, [Layer(str(path), values)]).table("setup")
    return (setup.table(sys.platform).text("script") or "").strip() or (setup.text("script") or "").strip()
