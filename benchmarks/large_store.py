"""Listing among many stored threads, and resuming a long one, while another client carries on."""

import asyncio
import gc
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import cache, partial
from statistics import median

import msgspec
from clients import Client, Json
from msgspec.structs import replace
from report import counted, show_progress, table, verdict
from scenarios import ECHO
from searching import SEARCHES, conversation, indexing
from world import World, small_server

from moorage.domain.events import Record, TurnStarted
from moorage.domain.ids import new_id, now_ms
from moorage.domain.state import fold, summarise
from moorage.host.thread import checkpoints
from moorage.store.base import PAGE_RECORDS
from moorage.store.payloads import read_page
from moorage.store.sqlite.census import size_on_disk
from moorage.store.sqlite.store import FILE_NAME, SqliteStore

TARGET_MS = 200
_HEADINGS = ["Median, ms", "Longest, ms", "Another client's longest wait, ms", "Target, ms", "Holds"]
_REPEATS = 3
_BATCH = 2000
_WORKSPACES = 500
_ITEMS_IN_A_TURN = 3
_ANSWER = {"say": "An answer of ordinary length has a few sentences like this one. " * 5}
_IDS = re.compile(rb"[0-9a-f]{8}-[0-9a-f-]{27}|(?:call|fc|msg)_\d+")

Request = Callable[[], Awaitable[Json]]


async def listing(world: World, size: int) -> str:
    """One thread in a thousand is archived, and each workspace has as many as the next."""
    app = await world.app()
    sample = await app.thread(world.workspace)
    await app.turn(sample, _ANSWER)
    async with _store(world) as store:
        records, oldest = await read_page(store, sample, 0, PAGE_RECORDS), now_ms() - size * 60_000
        summary = summarise(fold(sample, records))

        def create(number: int) -> Awaitable[int]:
            at_ms, (text, log) = oldest + number * 60_000, conversation(records, number)
            own = {"id": new_id(), "cwd": f"/projects/{number % _WORKSPACES}", "is_archived": number % 1000 == 1}
            return store.create(replace(summary, preview=text[:40], created_ms=at_ms, updated_ms=at_ms, **own), log)

        show_progress(f"listing: storing {size:,} threads")
        for first in counted(range(0, size, _BATCH)):
            await asyncio.gather(*map(create, range(first, min(first + _BATCH, size))))
        before = await store.size_on_disk()
    show_progress("listing: indexing them")
    began = time.perf_counter()
    while (await app.call("thread/list", searchTerm="anything", allowPartial=True))["unindexed"]:
        pass
    indexed = indexing(time.perf_counter() - began, before, size_on_disk(world.home / FILE_NAME))
    viewer, page = await world.viewer(), partial(app.call, "thread/list")
    deep = (await page(limit=min(size // 2, 100), sortDirection="asc"))["nextCursor"]
    assert (await page(cursor=deep))["data"] and (await page(cwd="/projects/0"))["data"]
    requests: dict[str, Request] = {
        "`thread/list`, the first page": page,
        "a page near the end": partial(page, cursor=deep),
        "by `cwd`": partial(page, cwd="/projects/0"),
        "by a `cwd` that has none": partial(page, cwd="/elsewhere"),
        "archived": partial(page, archived=True),
        "`session.list`, the first page": partial(viewer.call, "session.list"),
        **{name: partial(viewer.call, "session.list", search=it, archived=None) for name, it in SEARCHES.items()},
    }
    tries = {name: [each] * _REPEATS for name, each in requests.items()}
    return f"{await _time(world, [app, viewer], f'Among {size:,} threads', tries)}\n\n{indexed}"


async def resuming(world: World, size: int) -> str:
    """Each request gets a thread of its own, which is not loaded. One that was written directly has no checkpoint."""
    world.configure({"one": small_server()})
    app = await world.app()
    sample = await app.thread(world.workspace)
    for _ in range(2):
        await app.turn(sample, ECHO, _ANSWER)
    show_progress(f"resuming: storing threads of {size:,} items")
    async with _store(world) as store:
        records = _lengthened(await read_page(store, sample, 0, PAGE_RECORDS), turns := -(-size // _ITEMS_IN_A_TURN))
        summary, ids = summarise(fold(sample, records)), [new_id() for _ in range(3 * _REPEATS)]
        for each in ids:
            await store.create(replace(summary, id=each), records)
        starts = [place for place, each in enumerate(records) if isinstance(each.event, TurnStarted)]
        last_checkpoint = starts[len(starts) * 10 // 11]  # as old as one can be
        for each in ids[: 2 * _REPEATS]:
            await checkpoints.save(store, each, checkpoints.taken(fold(each, records[:last_checkpoint])))
    viewer = await world.viewer()

    async def with_turns(thread: str) -> None:
        assert len((await app.call("thread/resume", threadId=thread))["thread"]["turns"]) == turns

    async def with_messages(session: str) -> None:
        assert len((await viewer.call("session.resume", session_id=session))["messages"]) >= size

    requests = {
        "`thread/resume`, with its turns": [partial(with_turns, each) for each in ids[:_REPEATS]],
        "`session.resume`, with its messages": [partial(with_messages, each) for each in ids[_REPEATS:-_REPEATS]],
        "`thread/resume`, with no checkpoint": [partial(with_turns, each) for each in ids[-_REPEATS:]],
    }
    return await _time(world, [app, viewer], f"A thread of {size:,} items", requests)


def _lengthened(records: list[Record], turns: int) -> list[Record]:
    """Of a log of two turns: the second is repeated, with new ids."""
    second = [place for place, each in enumerate(records) if isinstance(each.event, TurnStarted)][1]
    text, longer = msgspec.json.encode(records[second:]), records[:second]
    for _ in range(turns - 1):
        fresh = cache(lambda _: new_id().encode())
        longer += msgspec.json.decode(_IDS.sub(lambda found, fresh=fresh: fresh(found[0]), text), type=list[Record])
    return [replace(each, seq=seq) for seq, each in enumerate(longer, 1)]


@asynccontextmanager
async def _store(world: World) -> AsyncIterator[SqliteStore]:
    store = SqliteStore(world.home, world.home / "run")
    try:
        yield store
    finally:
        await store.close()


async def _time(world: World, clients: list[Client], subject: str, requests: dict[str, list[Request]]) -> str:
    longest_wait = await world.bystander()
    rows = []
    gc.collect()
    gc.freeze()  # or the client would be timed as it looks through all that it has just stored
    for name, tries in requests.items():
        times: list[float] = []
        await longest_wait()
        for request in tries:
            began = time.perf_counter()
            await request()
            times.append((max(each.last_arrival for each in clients) - began) * 1000)
            await asyncio.sleep(0.02)  # so that one wait cannot span two tries
        rows.append([name, median(times), max(times), (await longest_wait()).ms, *verdict(median(times), TARGET_MS)])
    return table([subject, *_HEADINGS], rows)
