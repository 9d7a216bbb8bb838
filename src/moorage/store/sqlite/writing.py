"""Adding a thread's events and payloads to SQLite."""

import sqlite3
from collections.abc import Sequence

from moorage.domain.events import Record


def insert_events(thread_id: str, records: Sequence[Record], bodies: list[bytes], database: sqlite3.Connection) -> None:
    rows = ((thread_id, record.seq, record.at_ms, body) for record, body in zip(records, bodies, strict=True))
    database.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", rows)


def insert_payloads(thread_id: str, batch: dict[str, bytes], database: sqlite3.Connection) -> None:
    database.executemany("INSERT OR IGNORE INTO payloads VALUES (?, ?)", batch.items())
    database.executemany("INSERT OR IGNORE INTO payload_uses VALUES (?, ?)", ((thread_id, each) for each in batch))
