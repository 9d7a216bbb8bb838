"""Reading a thread's turns and items a page at a time, so that a thread of any size takes little memory."""

from collections.abc import AsyncIterator
from typing import Any

from moorage.client import AppServer, Item, Turn, results

Turns = AsyncIterator[tuple[Turn, AsyncIterator[Item]]]

_PAGE = 5000
"""The daemon folds a stored thread's log for each page, and ends a heavy page early."""


async def listed_items(
    server: AppServer, thread_id: str, *, cursor: str | None = None, limit: int = _PAGE, **extra: Any
) -> AsyncIterator[tuple[str, Item]]:
    """Yields the items of every page, each after the id of its turn. `extra` is spelled as on the wire."""
    while True:
        page = await server.list_items(thread_id, limit=limit, cursor=cursor, extra=extra)
        for entry in zip(page.turn_ids, page.items, strict=True):
            yield entry
        if not (cursor := page.next_cursor):
            return
        del page  # or two would be held


async def whole_turns(server: AppServer, thread_id: str) -> Turns:
    """Yields each turn with its items, which are to be read to their end before the next turn."""
    turns, entries = await _bare_turns(server, thread_id), listed_items(server, thread_id)
    ahead = await anext(entries, None)

    async def items_of(turn: Turn) -> AsyncIterator[Item]:
        nonlocal ahead
        while ahead and ahead[0] == turn.id:
            yield ahead[1]
            ahead = await anext(entries, None)

    for turn in map(results.turn, turns):
        yield turn, items_of(turn)


async def _bare_turns(server: AppServer, thread_id: str) -> list[dict[str, Any]]:
    params = {"threadId": thread_id, "sortDirection": "asc", "itemsView": "notLoaded", "limit": _PAGE}
    turns: list[dict[str, Any]] = []
    while True:
        page = await server.request("thread/turns/list", params)
        turns += page["data"]
        if not page["nextCursor"]:
            return turns
        params["cursor"] = page["nextCursor"]
