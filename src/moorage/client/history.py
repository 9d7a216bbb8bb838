"""Reading a thread in pages, when its history does not fit in one message."""

from typing import Any

from moorage.client.connection import ClientConnection, ReplyTooLongError
from moorage.client.errors import ServerError
from moorage.client.results import objects, text_at

_FIRST_PAGE, _LARGEST_PAGE = 16, 500


async def paged_turns(connection: ClientConnection, thread_id: str) -> list[dict[str, Any]]:
    """Reads a thread's turns in pages, and returns them as `thread/read` would. Raises ClientError."""
    params = {"threadId": thread_id, "sortDirection": "asc"}
    bare = await _all(connection, "thread/turns/list", params | {"itemsView": "notLoaded"})
    turns: dict[str | None, dict[str, Any]]
    turns = {text_at(each, "id"): each | {"items": [], "itemsView": "full"} for each in bare}
    for entry in await _all(connection, "thread/items/list", params):
        if turn := turns.get(text_at(entry, "turnId")):  # unless it began meanwhile
            turn["items"].append(entry.get("item"))
    return list(turns.values())


def note_cursor(method: str, cursor: str, seen: set[str]) -> None:
    """Adds a cursor to those seen. Raises ServerError if the listing goes round in a circle."""
    if cursor in seen:
        raise ServerError(f"{method} gave the cursor {cursor!r:.100} twice, so it has no end.")
    seen.add(cursor)


async def _all(connection: ClientConnection, method: str, params: dict[str, str]) -> list[dict[str, Any]]:
    """Reads every page of a listing. Entries are of any size, so the pages grow until one is too long."""
    entries: list[dict[str, Any]] = []
    limit, cursor, seen = _FIRST_PAGE, None, set[str]()
    while True:
        try:
            page = await connection.reply(connection.send(method, {**params, "limit": limit, "cursor": cursor}))
        except ReplyTooLongError:
            if limit == 1:
                raise
            limit = max(1, limit // 4)
            continue
        entries += objects(page, "data")
        if not (cursor := text_at(page, "nextCursor")):
            return entries
        note_cursor(method, cursor, seen)
        limit = min(2 * limit, _LARGEST_PAGE)
