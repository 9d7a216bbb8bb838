"""Erasing deleted threads from SQLite, and giving their pages back to the disk.

It goes in steps, so that other commits get in between, and so that the write-ahead log fits a nearly full disk.
"""

import asyncio
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from moorage.domain.errors import StoreError
from moorage.files import disk
from moorage.store.base import PAGE_BYTES
from moorage.store.sqlite import search_index
from moorage.store.sqlite.worker import BUSY_SECONDS, Worker

_INCREMENTAL = 2
_ROW_BYTES = 4096
"""Deleting a row changes at least one page."""
_WORTH_A_FLUSH = 64 << 10
_RETRY_SECONDS = 0.05
_TRIES, _PATIENT_TRIES = 5, 200
_STEP = f"""
    SELECT json_group_array(name), total(size) FROM (
        SELECT name, size, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before
        FROM (SELECT name, coalesce(size, 0) + {_ROW_BYTES} AS size FROM ({{}} LIMIT {PAGE_BYTES // _ROW_BYTES}))
    ) WHERE before < ?
"""
_EVENTS = _STEP.format("SELECT seq AS name, length(body) AS size FROM events WHERE thread = ?")
_USES = _STEP.format(
    "SELECT digest AS name, length(body) AS size FROM payload_uses LEFT JOIN payloads USING (digest) WHERE thread = ?"
)
_PASSAGES = _STEP.format("SELECT id AS name, 16 * length(folded) AS size FROM passages WHERE thread = ?")
"""A passage counts for more than its size, since its grams have to be worked out again."""
_AMONG = "IN (SELECT value FROM json_each(?))"
_UNUSED = "NOT EXISTS (SELECT 1 FROM payload_uses WHERE digest = payloads.digest)"
_LEFT_THREADS = """
    SELECT DISTINCT thread FROM events UNION SELECT DISTINCT thread FROM payload_uses
    UNION SELECT DISTINCT thread FROM passages EXCEPT SELECT id FROM threads
"""


def is_incremental(database: sqlite3.Connection) -> bool:
    """Whether the file can shrink in steps. One that was made before format 4 cannot, until it is rewritten."""
    database.execute("PRAGMA freelist_count").fetchone()  # reads the header, in case another process has rewritten it
    return bool(database.execute("PRAGMA auto_vacuum").fetchone()[0] == _INCREMENTAL)


def page_bytes(database: sqlite3.Connection) -> tuple[int, int]:
    """Gives the bytes of the pages that are in use, and of those that are free."""
    size, count, free = (
        database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_size", "page_count", "freelist_count")
    )
    return (count - free) * size, free * size


class Eraser:
    """Erases what has no thread from one store, and shrinks its files."""

    def __init__(self, path: Path, writer: Worker) -> None:
        self._path, self._writer = path, writer

    async def erase(self, thread_id: str) -> None:
        """Erases the events, the payloads and the passages of a thread whose row has gone."""
        given_back, goes_on = 0, True
        while goes_on:
            goes_on = await self._writer.run_step(partial(self._erase_some, thread_id))
            given_back += await self._shrink()
        if given_back >= _WORTH_A_FLUSH or self._room().is_low:
            await self.empty_log()

    async def reclaim(self, scanner: Worker) -> None:
        """Erases all that a crash has left with no thread, and gives every free page back."""
        for (thread_id,) in await scanner.run(lambda database: database.execute(_LEFT_THREADS).fetchall()):
            await self.erase(thread_id)
        unused = f"SELECT digest, length(body) FROM payloads WHERE {_UNUSED}"
        for digest, size in await scanner.run(lambda database: database.execute(unused).fetchall()):
            await self._writer.run_step(partial(self._erase_payload, digest, size))
            await self._shrink()
        await self._shrink()
        with suppress(StoreError):  # it takes some room before it frees any
            while await self._writer.run_step(search_index.merge_some):
                await self._shrink()
        await self.empty_log()
        try:
            await self._writer.run(self._rewrite_if_needed, is_alone=True)
        finally:
            is_empty = await self.empty_log(_PATIENT_TRIES)
        if not is_empty:
            raise StoreError(
                f"The thread store {self._path} has not shrunk, since another program is reading it or its disk is "
                "full. Close that program or make some room, then run this command again."
            )

    async def empty_log(self, tries: int = _TRIES) -> bool:
        """Moves the write-ahead log into the file, which only then gets shorter. Returns whether it could."""
        with suppress(StoreError):
            for _ in range(tries):
                if await self._writer.run(_empty_log, is_alone=True):
                    return True
                await asyncio.sleep(_RETRY_SECONDS)
        return False

    @contextmanager
    def overwriting(self, database: sqlite3.Connection, size: float) -> Iterator[None]:
        """Has what is deleted overwritten, or its text would stay in free pages. The log needs room for that."""
        database.execute(f"PRAGMA secure_delete = {'ON' if 2 * size < self._room().free else 'FAST'}")
        try:
            yield
        finally:
            database.execute("PRAGMA secure_delete = ON")

    def _erase_some(self, thread_id: str, database: sqlite3.Connection) -> bool:
        """Returns whether there may be more."""
        if database.execute("SELECT 1 FROM threads WHERE id = ?", (thread_id,)).fetchone():
            return False
        budget = self._step_bytes()
        seqs, size = database.execute(_EVENTS, (thread_id, budget)).fetchone()
        digests, more = database.execute(_USES, (thread_id, budget - size)).fetchone()
        passages, most = database.execute(_PASSAGES, (thread_id, budget - size - more)).fetchone()
        with self.overwriting(database, size + more + most):
            search_index.remove(database, f"id {_AMONG}", passages)
            database.execute(f"DELETE FROM events WHERE thread = ? AND seq {_AMONG}", (thread_id, seqs))
            database.execute(f"DELETE FROM payload_uses WHERE thread = ? AND digest {_AMONG}", (thread_id, digests))
            database.execute(f"DELETE FROM payloads WHERE digest {_AMONG} AND {_UNUSED}", (digests,))
        return bool(size + more + most >= budget)

    def _erase_payload(self, digest: str, size: int, database: sqlite3.Connection) -> None:
        with self.overwriting(database, size):
            database.execute(f"DELETE FROM payloads WHERE digest = ? AND {_UNUSED}", (digest,))

    async def _shrink(self) -> int:
        """Gives back the free pages, if the file can shrink in steps, and returns their bytes."""
        given_back, goes_on = 0, True
        while goes_on:
            if self._room().is_low:
                await self.empty_log()
            step, goes_on = await self._writer.run_step(self._shrink_some, is_alone=True)
            given_back += step
        return given_back

    def _shrink_some(self, database: sqlite3.Connection) -> tuple[int, bool]:
        """Returns the bytes that it gave back, and whether more are free."""
        if not (free := page_bytes(database)[1] if is_incremental(database) else 0):
            return 0, False
        pages = max(1, self._step_bytes() // database.execute("PRAGMA page_size").fetchone()[0])
        database.executescript(f"PRAGMA incremental_vacuum({pages})")  # `execute` would stop after one page
        left = page_bytes(database)[1]
        return free - left, 0 < left < free

    def _rewrite_if_needed(self, database: sqlite3.Connection) -> None:
        used, free = page_bytes(database)
        if is_incremental(database) or not free:
            return
        no_room = StoreError(
            f"The thread store {self._path} has not shrunk, though new threads will reuse the {disk.in_units(free)} "
            "that are free in it. An older moorage made it, so it must be rewritten once, which needs "
            f"{disk.in_units(used)} free on its disk and as much in the temporary directory. "
            "Make that room or prune more, with this same command."
        )
        if self._room().free < used:
            raise no_room
        try:
            database.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR_WRITE")):
                raise no_room from None
            raise

    def _step_bytes(self) -> int:
        return max(_ROW_BYTES, min(PAGE_BYTES, self._room().free // 8))

    def _room(self) -> disk.Room:
        try:
            return disk.room_at(self._path)
        except OSError:  # the write itself will tell what is wrong
            return disk.Room(0, 0)


def _empty_log(database: sqlite3.Connection) -> bool:
    database.execute("PRAGMA busy_timeout = 0")  # every commit would wait with it for a reader
    try:
        return not database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    except sqlite3.OperationalError as error:  # not worth the saved output that the worker would delete for it
        raise StoreError(str(error)) from None
    finally:
        database.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")
