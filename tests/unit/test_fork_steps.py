"""A fork's log is written in steps, between which anything can happen to the store."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from moorage.domain import events as e
from moorage.domain.errors import StoreError
from moorage.domain.items import AgentMessage
from moorage.domain.settings import Sandbox, ThreadSettings
from moorage.domain.state import fold, summarise
from moorage.host.thread.beginning import Parent, begin
from moorage.store.base import PAGE_RECORDS, Copies
from moorage.store.payloads import digests_in
from moorage.store.sqlite.forking import ForkLog
from moorage.store.sqlite.store import SqliteStore
from moorage.store.sqlite.worker import Worker, connect

SETTINGS = ThreadSettings(cwd="/w", model="m", provider="p", approval="never", sandbox=Sandbox("read-only"))
FIRST = e.Record(1, 5, e.ThreadCreated(SETTINGS, "exec"))
SEQS = [*range(2, 2 * PAGE_RECORDS + 9)]
RECORDS = [e.Record(seq, 6, e.ContextAdded((AgentMessage(f"m{seq}", "x" * (5000 if seq < 5 else 1)),))) for seq in SEQS]
FORK, COPIES = summarise(fold("fork", [FIRST])), Copies("parent", SEQS, SEQS)


@pytest.fixture
def with_parent(tmp_path):
    async def run(scenario):
        store, parent = SqliteStore(tmp_path, tmp_path), summarise(fold("parent", [FIRST]))
        try:
            await store.append(await store.create(parent, [FIRST]), parent, RECORDS)
            await scenario(store)
        finally:
            await store.close()

    return lambda scenario: asyncio.run(run(scenario))


def events_of_fork(home):
    with closing(sqlite3.connect(home / "threads.db")) as database:
        return database.execute("SELECT count() FROM events WHERE thread = 'fork'").fetchone()[0]


def test_other_commits_get_in_between_and_a_repeat_replaces_what_was_cut_short(with_parent, tmp_path):
    async def scenario(store):
        forking = asyncio.create_task(store.create(FORK, [FIRST], COPIES))
        while not 1 < events_of_fork(tmp_path) <= len(SEQS):
            assert not forking.done()
            await asyncio.sleep(0)
        forking.cancel()
        await store.claim("parent")
        assert await store.outline("fork", [1]) == []
        await store.create(FORK, [FIRST], COPIES)
        assert events_of_fork(tmp_path) == 1 + len(SEQS)

    with_parent(scenario)


def test_a_fork_that_pruning_has_cut_into_fails(with_parent, tmp_path, monkeypatch):
    async def scenario(store):
        async def write_and_prune(log, writer, write=ForkLog.write):
            await write(log, writer)
            await store.reclaim()

        monkeypatch.setattr(ForkLog, "write", write_and_prune)
        with pytest.raises(StoreError, match="Fork the thread again"):
            await store.create(FORK, [FIRST], COPIES)
        assert await store.outline("fork", [1]) == [] and events_of_fork(tmp_path) == 0

    with_parent(scenario)


def test_an_ephemeral_fork_and_its_stored_fork_hold_a_payload_once(with_parent):
    async def scenario(store):
        created = e.ThreadCreated(SETTINGS, "exec", is_ephemeral=True)
        side = await begin("side", created, Parent(store, fold("parent", [FIRST]), 4), ())
        assert not side.records and len(digests_in(await side.memory.outline("side", [2, 3, 4]))) == 1
        kept = await begin("fork", FIRST.event, Parent(side.memory, side.state, 4), ())
        await store.create(FORK, kept.records, kept.copies)
        assert digests_in(await store.outline("fork", [2, 3, 4])) == digests_in(await store.outline("parent", [2]))

    with_parent(scenario)


def test_long_work_rests_only_while_others_are_committing(tmp_path, monkeypatch):
    rests = []

    async def rest(seconds):
        rests.append(seconds)

    async def run():
        writer = Worker(tmp_path / "db", connect(tmp_path / "db"), writes=True)
        await writer.run_step(id)
        assert not rests
        await asyncio.gather(writer.run_step(id), writer.run(id))
        await writer.run_step(id)
        assert len(rests) == 1
        await writer.close()

    monkeypatch.setattr(asyncio, "sleep", rest)
    asyncio.run(run())
