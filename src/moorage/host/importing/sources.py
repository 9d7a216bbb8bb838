"""Finding the files of conversations, by their names alone.

Codex's SQLite database is never opened, since even a reader writes to its side files.
"""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from moorage.config.layers import codex_home
from moorage.domain.settings import ClientContext
from moorage.host.importing.rows import Rows

Agent = Literal["codex", "claude-code"]

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_ROLLOUT = re.compile(rf"rollout-.*?({_UUID})(?:_({_UUID}))?\.jsonl(?:\.zst)?")
_TRANSCRIPT = re.compile(rf"({_UUID})\.jsonl")


class Source(NamedTuple):
    """The file that has the end of a conversation."""

    id: str
    agent: Agent
    home: str
    path: str
    size: int
    changed_ns: int
    name: str | None = None
    is_archived: bool = False

    @property
    def stamp(self) -> str:
        """Differs once there may be something new to import."""
        return repr((self.size, self.changed_ns, self.name, self.is_archived))


def homes_of(client: ClientContext) -> dict[Agent, Path]:
    user_home = client.env.get("HOME") or os.path.expanduser("~")
    claude = client.env.get("CLAUDE_CONFIG_DIR") or os.path.join(user_home, ".claude")
    return {"codex": codex_home(client), "claude-code": Path(client.cwd, claude)}


def find(homes: dict[Agent, Path]) -> tuple[list[Source], list[str]]:
    """Lists the conversations in the order of their ids, and says which folders could not be read."""
    errors: list[OSError] = []
    found = [each for agent, home in homes.items() for each in _FINDERS[agent](home, errors)]
    latest = {each.id: each for each in found}
    unread = (each for each in errors if not isinstance(each, FileNotFoundError))
    return sorted(latest.values()), [f"{each.filename} cannot be read: {each.strerror}." for each in unread]


def rollouts(home: Path, errors: list[OSError]) -> Iterator[tuple[str, str, str]]:
    """Yields the thread, the segment and the path of each of Codex's files. A revert begins a segment."""
    for top in ("archived_sessions", "sessions"):
        for folder, _, names in os.walk(home / top, onerror=errors.append):
            for name in sorted(names, reverse=True):  # of two copies, the one that is not compressed comes last
                if parts := _ROLLOUT.fullmatch(name):
                    yield parts[1], parts[2] or "", os.path.join(folder, name)


def _of_codex(home: Path, errors: list[OSError]) -> Iterator[Source]:
    names = {}
    with suppress(OSError):
        names = {str(row.get("id")): row.get("thread_name") for row in Rows().of(str(home / "session_index.jsonl"))}
    for thread_id, _, path in sorted(rollouts(home, errors), key=lambda each: each[:2]):  # segments sort by time
        if facts := _facts(path, errors):
            name, is_archived = names.get(thread_id), path.startswith(str(home / "archived_sessions"))
            yield Source(thread_id, "codex", str(home), path, *facts, name if type(name) is str else None, is_archived)


def _of_claude(home: Path, errors: list[OSError]) -> list[Source]:
    found, top = [], str(home / "projects")
    for folder, below, names in os.walk(top, onerror=errors.append, followlinks=True):
        if folder != top:
            below.clear()  # what lies deeper belongs to sub-agents
        for name in filter(None, map(_TRANSCRIPT.fullmatch, names)):
            if facts := _facts(path := os.path.join(folder, name[0]), errors):
                found.append(Source(name[1], "claude-code", str(home), path, *facts))
    return sorted(found, key=lambda each: each.changed_ns)


def _facts(path: str, errors: list[OSError]) -> tuple[int, int] | None:
    try:
        found = os.stat(path)
    except OSError as error:
        errors.append(error)
        return None
    return (found.st_size, found.st_mtime_ns) if stat.S_ISREG(found.st_mode) else None


_FINDERS = {"codex": _of_codex, "claude-code": _of_claude}
