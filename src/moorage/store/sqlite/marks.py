"""Reading and clearing threads' marks in SQLite. `Store` describes each function."""

import sqlite3
from collections.abc import Callable, Sequence
from functools import cache

from moorage.domain.attention import Mark
from moorage.wire.codec import encode

IsAlive = Callable[[str], bool]

_MARKED = "FROM threads INDEXED BY threads_marked WHERE mark != 'idle' AND (parent_id IS NULL OR mark = 'waiting')"
"""A sub-agent needs the user only for a question."""
_OF_SOME = (
    "SELECT threads.id, mark, owner, is_archived FROM json_each(?) it CROSS JOIN threads ON threads.id = it.value"
)


def find(thread_ids: Sequence[str], is_alive: IsAlive, database: sqlite3.Connection) -> dict[str, Mark]:
    rows = database.execute(f"{_OF_SOME} WHERE mark != 'idle'", (encode(thread_ids).decode(),))
    is_alive = cache(is_alive)
    return {key: Mark(mark, bool(owner and is_alive(owner)), bool(archived)) for key, mark, owner, archived in rows}


def count(is_alive: IsAlive, database: sqlite3.Connection) -> list[tuple[Mark, int]]:
    rows = database.execute(f"SELECT mark, owner, is_archived, count() {_MARKED} GROUP BY mark, is_archived, owner")
    return [(Mark(mark, bool(owner and is_alive(owner)), bool(archived)), n) for mark, owner, archived, n in rows]


def marked(limit: int, database: sqlite3.Connection) -> list[str]:
    is_busy = "mark IN ('working', 'waiting')"
    statement = f"SELECT id {_MARKED} AND ({is_busy} OR NOT is_archived) ORDER BY {is_busy} DESC, id DESC LIMIT ?"
    return [row[0] for row in database.execute(statement, (limit,))]


def clear(thread_id: str, is_alive: IsAlive, database: sqlite3.Connection) -> bool:
    mark = find([thread_id], is_alive, database).get(thread_id)
    if mark is None or mark.attention in ("working", "waiting"):
        return False
    database.execute("UPDATE threads SET mark = 'idle' WHERE id = ?", (thread_id,))
    return True
