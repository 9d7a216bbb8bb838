"""Copies of agents' files, from before each change. They may hold secrets, so they stay in moorage's home."""

import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from moorage.config.adopt.entries import AgentEntry, entries_in, parse_agent_file, read_agent_file
from moorage.config.edit.key_paths import KeyPath
from moorage.domain.errors import ConfigError

NEWEST_KEPT = 10
_SUFFIX, _VARIABLES_SUFFIX = ".bak", ".names"


class Original(NamedTuple):
    """An entry as it was before it went through the hub."""

    entry: AgentEntry
    standard: list[str] | None
    """The standard variables that were set when it was adopted, if that is known."""


class Backups:
    """The copies of agents' files.

    Those of /a/b.json are backups/a/b.json/TIME.bak. Beside one, TIME.names lists its `standard`.
    """

    def __init__(self, home: Path) -> None:
        self.root = home / "backups"

    def keep(self, path: Path, data: bytes, standard: Sequence[str] | None = None) -> Path:
        """Stores a copy of a file's bytes, and gives the copy's path."""
        copy = self._directory(path) / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}{_SUFFIX}"
        copy.parent.mkdir(parents=True, exist_ok=True)
        with open(copy, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if standard is not None:
            copy.with_suffix(_VARIABLES_SUFFIX).write_text("".join(f"{name}\n" for name in standard))
        self._prune(path)
        return copy

    def files(self) -> list[Path]:
        """The files that have a backup, and are still there."""
        paths = {"/" / copy.parent.relative_to(self.root) for copy in self.root.rglob(f"*{_SUFFIX}")}
        return sorted(filter(os.path.isfile, paths))

    def originals(self, path: Path) -> dict[KeyPath, Original]:
        """Each entry as it last was when it did not go through the hub."""
        return {key: Original(entry, _standard(copy)) for key, (entry, copy) in self._originals(path).items()}

    def _prune(self, path: Path) -> None:
        """Deletes old copies. The first copy stays, as do the newest, and any that undoing would draw on."""
        if older := self._copies(path)[1:-NEWEST_KEPT]:
            for copy in set(older) - {copy for _, copy in self._originals(path).values()}:
                with suppress(OSError):
                    copy.unlink()
                    copy.with_suffix(_VARIABLES_SUFFIX).unlink()

    def _originals(self, path: Path) -> dict[KeyPath, tuple[AgentEntry, Path]]:
        found: dict[KeyPath, tuple[AgentEntry, Path]] = {}
        for copy in self._copies(path):
            with suppress(ConfigError):
                entries = entries_in(path, parse_agent_file(path, read_agent_file(copy)))
                found |= {entry.path: (entry, copy) for entry in entries if not entry.fault and not entry.hub}
        return found

    def _copies(self, path: Path) -> list[Path]:
        return sorted(self._directory(path).glob(f"*{_SUFFIX}"))

    def _directory(self, path: Path) -> Path:
        return self.root / os.path.realpath(path).lstrip("/")


def _standard(copy: Path) -> list[str] | None:
    with suppress(OSError, ValueError):
        return copy.with_suffix(_VARIABLES_SUFFIX).read_text().split()
    return None
