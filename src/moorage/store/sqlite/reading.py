"""Reading a thread's events from SQLite."""

import sqlite3
from operator import attrgetter

import msgspec

from moorage.domain.events import Event, Record

_SMALL = 64 * 1024
_PAGE = 2000
# Joined in SQLite, since each row that Python fetches costs as much as decoding it, and hands the GIL around.
_JOINED = f"""
    SELECT group_concat(seq), group_concat(at_ms),
           CAST(group_concat(CASE WHEN length(body) < {_SMALL} THEN body ELSE 'null' END) AS BLOB)
    FROM events WHERE thread = ? AND seq > ? AND seq <= ?
"""
_decode_numbers = msgspec.json.Decoder(list[int]).decode
_decode_small = msgspec.json.Decoder(list[Event | None]).decode
_decode_one = msgspec.json.Decoder(Event).decode


def read(database: sqlite3.Connection, thread_id: str, after: int, limit: int | None) -> list[Record]:
    """Reads a thread's records after number `after`.

    Raises ValueError or TypeError for a damaged event, and LookupError for a missing one.
    """
    row = database.execute("SELECT seq FROM threads WHERE id = ?", (thread_id,)).fetchone()
    end = 0 if row is None else min(row[0], after + limit) if limit else row[0]
    records: list[Record] = []
    for start in range(after, end, _PAGE):
        page = _page(database, thread_id, start, stop := min(start + _PAGE, end))
        if len(page) != stop - start:
            raise LookupError
        records += page
    return records


def _page(database: sqlite3.Connection, thread_id: str, after: int, last: int) -> list[Record]:
    seqs, times, bodies = database.execute(_JOINED, (thread_id, after, last)).fetchone()
    if seqs is None:
        return []

    def large(seq: int) -> Event:
        found = database.execute("SELECT body FROM events WHERE thread = ? AND seq = ?", (thread_id, seq))
        event: Event = _decode_one(found.fetchone()[0])
        return event

    columns = _decode_numbers(f"[{seqs}]"), _decode_numbers(f"[{times}]"), _decode_small(b"[%s]" % bodies)
    records = [Record(seq, at_ms, event or large(seq)) for seq, at_ms, event in zip(*columns, strict=True)]
    return sorted(records, key=attrgetter("seq"))
