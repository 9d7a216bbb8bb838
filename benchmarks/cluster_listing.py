"""Listing and searching among many threads on Postgres, at the store."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from statistics import median

import asyncpg
from interop.postgres import Postgres
from large_store import TARGET_MS
from msgspec.structs import replace
from report import counted, table, verdict
from scenarios import timed
from searching import SEARCHES, conversation, indexing

from moorage.config.node import NodeSettings
from moorage.domain.events import ItemCompleted, Record, ThreadCreated
from moorage.domain.ids import new_id
from moorage.domain.items import AgentMessage, UserMessage
from moorage.domain.settings import Sandbox, ThreadSettings
from moorage.domain.state import fold, summarise
from moorage.runtime.tasks import Tasks
from moorage.store.base import Query
from moorage.store.postgres.rows import SUMMARY_COLUMNS, summary_values
from moorage.store.postgres.store import PostgresStore
from moorage.store.search.searcher import Searcher
from moorage.wire.codec import encode

_BATCH = 2000
_REPEATS = 11
"""From the sixth, Postgres may use a generic plan."""
_LATEST = Query(limit=50, order="updated")
_QUERIES = {
    "The first page": _LATEST,
    "Archived": Query(limit=50, archived=True),
    "By a `cwd` that has none": Query(limit=50, cwds=["/none"]),
}
_SETTINGS = ThreadSettings(cwd="/w", model="m", provider="p", approval="never", sandbox=Sandbox("read-only"))
_SAMPLE = [
    Record(1, 0, ThreadCreated(_SETTINGS, "exec")),
    Record(2, 0, ItemCompleted("turn", UserMessage("prompt", ()))),
    Record(3, 0, ItemCompleted("turn", AgentMessage("answer"))),
]


async def listing(postgres: Postgres, size: int) -> str:
    url = await asyncio.to_thread(postgres.new_database)
    store, tasks = PostgresStore(NodeSettings(url, "a"), "benchmark"), Tasks()
    await store.open()
    try:
        await _fill(url, size)
        before, began = await store.size_on_disk(), time.perf_counter()
        search = partial(Searcher(store, tasks).search, query=_LATEST, kinds=(False, True), may_be_partial=True)
        while (await search("anything")).unindexed:
            pass
        indexed = indexing(time.perf_counter() - began, before, await store.size_on_disk())
        requests: dict[str, Callable[[], Awaitable[object]]] = {
            **{label: partial(store.list_threads, query) for label, query in _QUERIES.items()},
            **{label.capitalize(): partial(search, text) for label, text in SEARCHES.items()},
        }
        rows = []
        for label, request in requests.items():
            times: list[float] = []
            for _ in range(_REPEATS):
                with timed(times):
                    await request()
            rows.append([label, median(times), max(times), *verdict(median(times), TARGET_MS)])
    finally:
        await tasks.close()
        await store.close()
    return f"{table([f'Among {size:,} threads, in ms', 'Median', 'Longest', 'Target', 'Holds'], rows)}\n\n{indexed}"


async def _fill(url: str, size: int) -> None:
    """Writes the rows directly. One thread in twenty is archived."""
    connection, sample = await asyncpg.connect(url), summarise(fold("sample", _SAMPLE[:1]))
    columns = ("id", "seq", "epoch", "is_active", *SUMMARY_COLUMNS)
    for first in counted(range(0, size, _BATCH)):
        threads, events = [], []
        for n in range(first, min(first + _BATCH, size)):
            prompt, log = conversation(_SAMPLE, n)
            own = {"cwd": f"/project/{n % 50}", "created_ms": n, "updated_ms": n * 7919 % 100003}
            summary = replace(sample, id=new_id(), preview=prompt[:40], has_turns=True, is_archived=n % 20 == 0, **own)
            threads.append((summary.id, len(log), 1, False, *summary_values(summary)))
            events += [(summary.id, each.seq, 0, encode(each.event)) for each in log]
        await connection.copy_records_to_table("moorage_threads", records=threads, columns=columns)
        await connection.copy_records_to_table("moorage_events", records=events)
    await connection.execute("ANALYZE moorage_threads, moorage_events")
    await connection.close()
