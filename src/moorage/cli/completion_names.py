"""The user's own names, for completion. They are read from files: nothing is started, and a fault gives no names."""

import os
from contextlib import closing, suppress
from pathlib import Path

from moorage.domain.errors import MoorageError
from moorage.home import find_home

_MOST_THREADS = 50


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
    """The ids and names of the latest."""
    import sqlite3

    query = (
        "SELECT id, name, substr(preview, 1, 200) FROM threads "
        "WHERE has_turns AND is_archived = coalesce(?, is_archived) ORDER BY updated_ms DESC LIMIT ?"
    )
    address, found = f"{Path(find_home(), 'threads.db').as_uri()}?mode=ro", {}
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, timeout=0.5, uri=True)) as database:
        for thread_id, name, preview in database.execute(query, (archived, _MOST_THREADS)):
            found[thread_id if whole_ids else thread_id[-8:]] = name or preview
            if name:
                found[name] = preview
    return found


def agents() -> dict[str, str]:
    from moorage.config.agents.places import AGENTS

    return dict.fromkeys(AGENTS, "")
