"""Listing among many threads on Postgres, at the store."""

import asyncio
from statistics import median

import asyncpg
from interop.postgres import Postgres
from large_store import TARGET_MS
from report import table, verdict
from scenarios import timed

from moorage.config.node import NodeSettings
from moorage.domain.events import Record, ThreadCreated
from moorage.domain.settings import Sandbox, ThreadSettings
from moorage.domain.state import fold, summarise
from moorage.store.base import Query
from moorage.store.postgres.store import PostgresStore

_MANY = """
    INSERT INTO moorage_threads (
        id, seq, epoch, is_active, summary, cwd, provider, source, searchable, created_ms, updated_ms,
        has_turns, is_named, is_archived, has_waiting
    )
    SELECT md5(n::text)::uuid, 1, 1, false, summary, ('/project/' || n % 50)::bytea, provider, source,
           (repeat(md5(n::text), 6))::bytea, n, n * 7919 % 100003, true, false, n % 20 = 0, false
    FROM moorage_threads, generate_series(1, $1) n
"""
_REPEATS = 11
"""From the sixth, Postgres may use a generic plan."""
_QUERIES = {
    "The first page": Query(limit=50, order="updated"),
    "Archived": Query(limit=50, archived=True),
    "By a `cwd` that has none": Query(limit=50, cwds=["/none"]),
    "A search that finds nothing": Query(limit=50, order="updated", search="absent"),
}


async def listing(postgres: Postgres, size: int) -> str:
    url = await asyncio.to_thread(postgres.new_database)
    settings = ThreadSettings(cwd="/w", model="m", provider="p", approval="never", sandbox=Sandbox("read-only"))
    first, store = [Record(1, 0, ThreadCreated(settings, "exec"))], PostgresStore(NodeSettings(url, "a"), "benchmark")
    await store.open()
    try:
        await store.create(summarise(fold("sample", first)), first)
        connection = await asyncpg.connect(url)
        await connection.execute(_MANY, size)
        await connection.execute("ANALYZE moorage_threads")
        await connection.close()
        rows = []
        for label, query in _QUERIES.items():
            times: list[float] = []
            for _ in range(_REPEATS):
                with timed(times):
                    await store.list_threads(query)
            rows.append([label, median(times), max(times), *verdict(median(times), TARGET_MS)])
    finally:
        await store.close()
    return table([f"Among {size:,} threads, in ms", "Median", "Longest", "Target", "Holds"], rows)
