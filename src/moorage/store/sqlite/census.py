"""Measuring what each thread takes in SQLite."""

import sqlite3
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from moorage.store.base import FIELDS, Census, Share, Tenant, summary_in
from moorage.store.sqlite.erasing import is_incremental, page_bytes
from moorage.store.sqlite.worker import damaged

_ROW_BYTES = 100
"""What an event's row and its entry in the index take, apart from its body."""
_LOGS = f"""
    SELECT thread, total(length(body) + {_ROW_BYTES}) FROM events GROUP BY thread
    UNION ALL SELECT thread, length(body) FROM checkpoints
"""
_PAYLOADS = """
    SELECT users, total(size) FROM (
        SELECT length(body) AS size, (
            SELECT json_group_array(thread) FROM payload_uses WHERE digest = payloads.digest
        ) AS users FROM payloads
    ) GROUP BY users
"""
_NOT_THREADS = """
    SELECT (SELECT total(length(body)) FROM catalogs) + (SELECT count() FROM deletions) * 120
         + (SELECT count() FROM sqlite_master) * (SELECT page_size FROM pragma_page_size)
"""


def size_on_disk(path: Path) -> int:
    size = 0
    for suffix in ("", "-wal"):
        with suppress(OSError):
            size += Path(f"{path.resolve()}{suffix}").stat().st_size
    return size


def take(path: Path, is_alive: Callable[[str], bool], database: sqlite3.Connection) -> Census:
    database.execute("PRAGMA temp_store = MEMORY")  # the disk may be full
    is_alive = cache(is_alive)
    try:
        tenants = [
            Tenant(summary_in(row), epoch, bool(owner and is_alive(owner)))
            for epoch, owner, *row in database.execute(f"SELECT epoch, owner, {', '.join(FIELDS)} FROM threads")
        ]
    except ValueError as error:
        raise damaged(path, error) from None
    shares = [Share(msgspec.json.decode(users), int(size)) for users, size in database.execute(_PAYLOADS)]
    logs, used = database.execute(_LOGS).fetchall(), page_bytes(database)[0]
    # Pages are only partly filled, so the logs share all the room that nothing else accounts for.
    rest = used - sum(each.size for each in shares) - database.execute(_NOT_THREADS).fetchone()[0]
    scale = max(0, rest) / (sum(size for _, size in logs) or 1)
    shares += [Share([thread_id], int(size * scale)) for thread_id, size in logs]
    on_disk = max(used, size_on_disk(path))
    return Census(tenants, shares, on_disk, on_disk - used, "in_steps" if is_incremental(database) else "by_rewriting")
