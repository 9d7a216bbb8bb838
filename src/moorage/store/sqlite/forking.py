"""Writing a fork's log to SQLite in steps, so that other threads' commits get in between.

The thread's own row comes last. Until then the log has no thread, so a crash leaves only what pruning erases.
"""

import sqlite3
from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import msgspec

from moorage.domain.errors import StoreError
from moorage.domain.events import Record
from moorage.store.base import PAGE_BYTES, PAGE_RECORDS, Copies, no_such_thread
from moorage.store.payloads import packed
from moorage.store.sqlite.worker import Worker
from moorage.store.sqlite.writing import insert_events, insert_payloads
from moorage.wire.codec import encode

_SIZES = "SELECT json_group_array(length(body)) FROM json_each(?) CROSS JOIN events ON thread = ? AND seq = value"
_COPY = """
    INSERT INTO events SELECT ?, json_extract(value, '$[0]'), at_ms, body
    FROM json_each(?) CROSS JOIN events ON thread = ? AND seq = json_extract(value, '$[1]')
"""
_SHARE = "INSERT OR IGNORE INTO payload_uses SELECT ?, value FROM json_each(?)"
_COUNTS = "SELECT count(), (SELECT count() FROM payload_uses WHERE thread = :id) FROM events WHERE thread = :id"


class ForkLog:
    """The log of a fork that is being made."""

    def __init__(self, thread_id: str, records: Sequence[Record], copies: Copies) -> None:
        self._id, self._records, self._copies = thread_id, records, copies
        self._digests = set(copies.digests)

    async def write(self, writer: Worker) -> None:
        """Raises NotFoundError if the parent is deleted meanwhile, or StoreError."""
        for start in range(0, len(self._records), PAGE_RECORDS):
            bodies, batches = await packed(page := self._records[start : start + PAGE_RECORDS])
            await writer.run_step(partial(insert_events, self._id, page, bodies))
            for batch in batches:
                await writer.run_step(partial(insert_payloads, self._id, batch))
                self._digests.update(batch)
        copied, shared = 0, sorted(self._copies.digests)
        while copied < len(self._copies.seqs):
            copied += await writer.run_step(partial(self._copy_some, copied))
        for start in range(0, len(shared), PAGE_RECORDS):
            await writer.run_step(partial(self._share, shared[start : start + PAGE_RECORDS]))

    def check_whole(self, database: sqlite3.Connection) -> None:
        """Raises StoreError if a part has been erased, as having no thread."""
        expected = len(self._records) + len(self._copies.seqs), len(self._digests)
        if database.execute(_COUNTS, {"id": self._id}).fetchone() != expected:
            raise StoreError("The thread store was pruned while this fork was being made. Fork the thread again.")

    def _copy_some(self, start: int, database: sqlite3.Connection) -> int:
        """Copies a page of records, and returns how many that were."""
        self._expect_parent(database)
        parent, theirs = self._copies.parent_id, self._copies.parent_seqs[start : start + PAGE_RECORDS]
        sizes = msgspec.json.decode(database.execute(_SIZES, (encode(theirs).decode(), parent)).fetchone()[0])
        count = min(len(theirs), bisect_left(list(accumulate(sizes)), PAGE_BYTES) + 1)
        pairs = list(zip(self._copies.seqs[start : start + count], theirs[:count], strict=True))
        database.execute(_COPY, (self._id, encode(pairs).decode(), parent))
        return count

    def _share(self, digests: list[str], database: sqlite3.Connection) -> None:
        self._expect_parent(database)
        database.execute(_SHARE, (self._id, encode(digests).decode()))

    def _expect_parent(self, database: sqlite3.Connection) -> None:
        """A deletion takes the thread's row first, so with the row, all of its events and payloads are there."""
        if not database.execute("SELECT 1 FROM threads WHERE id = ?", (self._copies.parent_id,)).fetchone():
            raise no_such_thread(self._copies.parent_id)
