"""Reading a thread's events from SQLite."""

import sqlite3
from collections.abc import Sequence

import msgspec

from moorage.domain.events import Event, Record
from moorage.store.base import PAGE_BYTES
from moorage.store.payloads import Outline, decode_body, record_of
from moorage.wire.codec import encode

_SMALL = 8 * 1024
# Joined in SQLite, since each row that Python fetches costs as much as decoding it, and hands the GIL around.
_JOINED = f"""
    SELECT group_concat(seq), group_concat(at_ms),
           CAST(group_concat(CASE WHEN length(body) < {_SMALL} THEN body ELSE 'null' END) AS BLOB)
    FROM events WHERE thread = ? AND
"""
_decode_numbers = msgspec.json.Decoder(list[int]).decode
_decode_small = msgspec.json.Decoder(list[Event | Outline | None]).decode


def outline(database: sqlite3.Connection, thread_id: str, seqs: Sequence[int]) -> list[Record]:
    """Reads a page of records, as `Log.outline` describes.

    Raises ValueError or TypeError for a damaged event, and LookupError for a missing one.
    """
    row = database.execute("SELECT seq FROM threads WHERE id = ?", (thread_id,)).fetchone()
    if row is None or not seqs or seqs[0] > row[0]:
        return []
    if isinstance(seqs, range):
        found = database.execute(f"{_JOINED} seq BETWEEN ? AND ?", (thread_id, seqs[0], seqs[-1]))
    else:
        found = database.execute(
            f"{_JOINED} seq IN (SELECT value FROM json_each(?))", (thread_id, encode(seqs).decode())
        )
    numbers, times, bodies = found.fetchone()
    if numbers is None:
        raise LookupError
    pairs = zip(_decode_numbers(f"[{times}]"), _decode_small(b"[%s]" % bodies), strict=True)
    rows = dict(zip(_decode_numbers(f"[{numbers}]"), pairs, strict=True))
    records, size = [], 0
    for seq in seqs:
        if seq > row[0] or size >= PAGE_BYTES:
            break
        at_ms, stored = rows[seq]
        if stored is None:
            (body,) = database.execute(
                "SELECT body FROM events WHERE thread = ? AND seq = ?", (thread_id, seq)
            ).fetchone()
            stored, size = decode_body(body), size + len(body)
        records.append(record_of(seq, at_ms, stored))
    return records
