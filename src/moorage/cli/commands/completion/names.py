"""The user's own names, for completion. Nothing is started, and a fault gives no names."""

import os
from contextlib import closing, suppress
from pathlib import Path

from moorage.domain.errors import MoorageError
from moorage.home import find_home

_MOST_THREADS = 50
_POSTGRES_SECONDS = 2
_Listed = tuple[str, str | None, str]
"""A thread's id, name and preview."""


def servers(profile: str | None, directory: str | None) -> dict[str, str]:
    from moorage.config.load import Config
    from moorage.domain.settings import ClientContext

    with suppress(MoorageError, OSError):
        cwd = os.path.abspath(os.path.expanduser(directory or "."))
        client = ClientContext(cwd=cwd, env=dict(os.environ), profile=profile)
        return dict.fromkeys(Config(Path(find_home()), client).servers, "")
    return {}


def profiles() -> dict[str, str]:
    from moorage.config.layers import FILE_NAME, codex_home, read_layers
    from moorage.domain.settings import ClientContext

    found: list[str] = []
    with suppress(MoorageError, OSError):
        home, client = Path(find_home()), ClientContext(cwd=os.getcwd(), env=dict(os.environ))
        for directory in (home, codex_home(client)):
            found += [each.name.removesuffix(f".{FILE_NAME}") for each in directory.glob(f"*.{FILE_NAME}")]
        for layer in read_layers(home, client, [], None):
            found += table if isinstance(table := layer.values.get("profiles"), dict) else ()
    return dict.fromkeys(sorted(found), "")


def threads(*, archived: bool | None, whole_ids: bool = False) -> dict[str, str]:
    """Returns the ids and names of the latest threads, each with a description."""
    from moorage.config.node import node_settings

    found = {}
    with suppress(MoorageError, OSError):
        node = node_settings(home := Path(find_home()))
        for thread_id, name, preview in _in_postgres(node.url, archived) if node else _in_sqlite(home, archived):
            found[thread_id if whole_ids else thread_id[-8:]] = name or preview
            if name:
                found[name] = preview
    return found


def agents() -> dict[str, str]:
    from moorage.config.adopt.agent_files import AGENTS

    return dict.fromkeys(AGENTS, "")


def _in_sqlite(home: Path, archived: bool | None) -> list[_Listed]:
    import sqlite3

    query = (
        "SELECT id, name, substr(preview, 1, 200) FROM threads "
        "WHERE has_turns AND is_archived = coalesce(?, is_archived) ORDER BY updated_ms DESC LIMIT ?"
    )
    path = (home / "threads.db").resolve()
    # Without a write-ahead log nobody has it open, and SQLite would make one.
    address = f"{path.as_uri()}?mode=ro&immutable={int(not Path(f'{path}-wal').exists())}"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, timeout=0.5, uri=True)) as database:
        return database.execute(query, (archived, _MOST_THREADS)).fetchall()
    return []


def _in_postgres(url: str, archived: bool | None) -> list[_Listed]:
    import asyncio

    from moorage.store.base import Query
    from moorage.store.postgres.overview import latest_threads

    kinds = (False, True) if archived is None else (archived,)
    queries = [Query(limit=_MOST_THREADS, order="updated", archived=each) for each in kinds]
    found = sorted(asyncio.run(latest_threads(url, queries, _POSTGRES_SECONDS)), key=lambda each: -each.updated_ms)
    return [(each.id, each.name, each.preview) for each in found[:_MOST_THREADS]]
