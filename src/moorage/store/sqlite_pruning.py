"""Finding threads that were opened and never used. Editors and chats leave one whenever they are closed unasked."""

import sqlite3

import msgspec

from moorage.domain import events as e

_MOST_EVENTS = 16
# Whatever else a log has, such as an injected message, somebody wanted kept.
_decode_setup = msgspec.json.Decoder(
    e.ThreadCreated | e.SettingsChanged | e.EditorServersChanged | e.ToolsFrozen
).decode


def unused(database: sqlite3.Connection, before_ms: int) -> list[tuple[str, int, str | None]]:
    """The id, epoch and owner of each. One that anybody loads later has another epoch."""
    rows = database.execute(
        "SELECT id, epoch, owner FROM threads AS it WHERE NOT has_turns AND NOT is_archived AND name IS NULL "
        "AND updated_ms < ? AND seq <= ? AND NOT EXISTS (SELECT 1 FROM threads WHERE forked_from = it.id)",
        (before_ms, _MOST_EVENTS),
    )
    return [row for row in rows.fetchall() if _holds_nothing(database, row[0], before_ms)]


def remove(database: sqlite3.Connection, thread_id: str, epoch: int) -> None:
    statement = "DELETE FROM threads WHERE id = ? AND epoch = ? AND NOT has_turns AND name IS NULL"
    if database.execute(statement, (thread_id, epoch)).rowcount:
        database.execute("DELETE FROM events WHERE thread = ?", (thread_id,))


def _holds_nothing(database: sqlite3.Connection, thread_id: str, before_ms: int) -> bool:
    for at_ms, body in database.execute("SELECT at_ms, body FROM events WHERE thread = ?", (thread_id,)).fetchall():
        try:
            event = _decode_setup(body)
        except ValueError:
            return False
        settings = event.settings if isinstance(event, e.ThreadCreated | e.SettingsChanged) else None
        told = settings and (settings.base_instructions or settings.developer_instructions or settings.compact_prompt)
        if told or at_ms >= before_ms:
            return False
    return True
