"""Keeping the record within its age and its size. Everything blocks, and raises RecordError."""

import os
import time
from contextlib import suppress

from moorage.changes import ledger
from moorage.changes.database import Database

MAX_BYTES = 2 << 30
THREAD_DAYS = 30
CHECKOUT_DAYS = 7

_DAY = 24 * 3600
_FRESH_SECONDS = 600
"""A process makes its file before it can lock it."""
_PRUNED = "the record of its changes up to then has been pruned"


def is_full(database: Database) -> bool:
    with database.reading() as db:
        pages, free, size = (
            db.execute(f"PRAGMA {it}").fetchone()[0] for it in ("page_count", "freelist_count", "page_size")
        )
    return bool((pages - free) * size > MAX_BYTES)


def forget(database: Database, thread: str, *, leaves_note: bool = False) -> bool:
    """Removes a thread's changes, and says whether it had any. `leaves_note` notes their turns as left out."""
    with database.writing() as db:
        if leaves_note:
            for (turn,) in db.execute("SELECT DISTINCT turn FROM changes WHERE thread = ?", (thread,)).fetchall():
                ledger.leave_out(db, thread, turn, b"/", _PRUNED)
            db.execute("UPDATE threads SET used = NULL WHERE id = ?", (thread,))
        else:
            db.execute("DELETE FROM left_out WHERE thread = ?", (thread,))
            db.execute("DELETE FROM own_turns WHERE thread = ?", (thread,))
            db.execute("DELETE FROM threads WHERE id = ?", (thread,))
        had_any = db.execute("DELETE FROM changes WHERE thread = ?", (thread,)).rowcount > 0
        for table in ("known", "watches"):
            db.execute(f"DELETE FROM {table} WHERE thread = ?", (thread,))
    if not leaves_note:
        for marker in (database.directory / "gaps").glob(f"{thread}.*"):
            marker.unlink(missing_ok=True)
    return had_any


def prune(database: Database) -> None:
    """Drops what is old, and then what was used longest ago until the rest fits. It gives the room back."""
    now = time.time()
    with database.reading() as db:
        threads = db.execute("SELECT id, used, process FROM threads WHERE used IS NOT NULL ORDER BY used").fetchall()
        checkouts = db.execute("SELECT top, used FROM checkouts ORDER BY used").fetchall()
    for thread, used, process in threads:
        if process and not database.is_alive(process):
            forget(database, thread)
        elif now - used > THREAD_DAYS * _DAY:
            forget(database, thread, leaves_note=True)
    for top, used in checkouts:
        if now - used > CHECKOUT_DAYS * _DAY or not os.path.isdir(top):
            _forget_checkout(database, top)
    collect(database)
    # A checkout's copy can be made again, so those go first.
    for top, _ in checkouts:
        if is_full(database):
            _forget_checkout(database, top)
            collect(database)
    for thread, _, _ in threads:
        if is_full(database):
            forget(database, thread, leaves_note=True)
            collect(database)
    for entry in os.scandir(database.directory / "processes"):
        with suppress(OSError):
            if now - entry.stat().st_mtime > _FRESH_SECONDS and not database.is_alive(entry.name):
                os.unlink(entry)


def _forget_checkout(database: Database, top: bytes) -> None:
    with database.locked(os.fsdecode(top)), database.writing() as db:
        if not db.execute("SELECT 1 FROM watches WHERE top = ? AND thread IS NOT NULL", (top,)).fetchone():
            db.execute("DELETE FROM files WHERE checkout = (SELECT id FROM checkouts WHERE top = ?)", (top,))
            db.execute("DELETE FROM checkouts WHERE top = ?", (top,))
            db.execute("DELETE FROM watches WHERE top = ?", (top,))


def collect(database: Database) -> None:
    """Deletes the contents that nothing refers to, and shrinks the file."""
    with database.writing() as db:
        db.execute(
            """DELETE FROM blobs WHERE digest IN (SELECT digest FROM blobs EXCEPT SELECT digest FROM files
            EXCEPT SELECT old_digest FROM changes EXCEPT SELECT new_digest FROM changes)"""
        )
    with database.reading() as db:
        db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")
