"""Widens a search for the threads of a directory to the same directory in the project's worktrees."""

import asyncio
import os
from pathlib import Path

from msgspec.structs import replace

from moorage.config.project import in_main_checkout, project_root
from moorage.store.base import Query
from moorage.wire.codec import valid_text

_MOST_PLACES = 100


async def with_worktrees(query: Query, home: Path) -> Query:
    """The query that also finds threads in worktrees, even removed ones. Inside a worktree, it stays as it is."""
    return replace(query, worktree_cwds=await asyncio.to_thread(_places, query, home)) if query.cwds else query


def _places(query: Query, home: Path) -> list[tuple[str, str]]:
    from moorage.sandbox.worktree.layout import folder_for  # a daemon that only lists threads has no sandbox

    places = []
    for cwd in {Path(os.path.realpath(each)) for each in query.cwds if "\0" not in each}:
        if not in_main_checkout(cwd):
            top = project_root(cwd)
            below = "".join(f"/{name}" for name in cwd.relative_to(top).parts)
            places.append((valid_text(f"{folder_for(home, str(top))}/"), valid_text(below)))
    return places[:_MOST_PLACES]
