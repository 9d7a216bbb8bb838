"""Pages of a list that is in memory. A cursor is the id to go on after, or with a leading "=", to go on from."""

from collections.abc import Sequence
from typing import TypeVar

from moorage.domain.errors import InvalidInputError
from moorage.wire.appserver import Page
from moorage.wire.mcp import JsonObject

DEFAULT_PAGE = 25
LARGEST_PAGE = 500

T = TypeVar("T")


def page_size(limit: int | None, largest: int = LARGEST_PAGE) -> int:
    return min(limit or DEFAULT_PAGE, largest)


def cursor_from(entry_id: str | None) -> str | None:
    return entry_id and f"={entry_id}"


def after(entries: Sequence[tuple[str, T]], cursor: str | None, descending: bool) -> Sequence[tuple[str, T]]:
    """Gives the entries from a cursor on, in the order asked for."""
    entries, start = entries[::-1] if descending else entries, 0
    if cursor:
        ids = [entry_id for entry_id, _ in entries]
        if (anchor := cursor.removeprefix("=")) not in ids:
            raise InvalidInputError(f"invalid cursor: {cursor[:100]}; pass one from a page, or begin again without")
        start = ids.index(anchor) + (anchor == cursor)
    return entries[start:]


def cursors(rest: Sequence[tuple[str, object]], size: int) -> JsonObject:
    """Gives the cursors of a page that has the first `size` of these entries."""
    return {
        "nextCursor": rest[size - 1][0] if size < len(rest) else None,
        "backwardsCursor": cursor_from(rest[0][0]) if rest else None,
    }


def numbered_page(entries: Sequence[JsonObject], params: Page) -> JsonObject:
    """Pages by position through a short list that is made afresh for each request, and whose entries have no ids."""
    cursor = params.cursor or "0"
    if cursor not in map(str, range(len(entries) + 1)):
        raise InvalidInputError(f"invalid cursor: {cursor[:100]}; pass the nextCursor of the page before")
    end = len(entries) if params.limit is None else int(cursor) + max(params.limit, 1)
    return {"data": entries[int(cursor) : end], "nextCursor": str(end) if end < len(entries) else None}
