"""What every store must do."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from msgspec.structs import replace

from moorage.domain import events as e
from moorage.domain.errors import NotFoundError, OwnedElsewhereError, StoreError
from moorage.domain.settings import Sandbox, ThreadSettings
from moorage.domain.state import fold, summarise
from moorage.store.base import Query
from moorage.store.sqlite import SqliteStore

SETTINGS = ThreadSettings(cwd="/w", model="m", provider="p", approval="never", sandbox=Sandbox("read-only"))
FIRST = e.Record(1, 5, e.ThreadCreated(SETTINGS, "exec"))


def summary(thread_id):
    return summarise(fold(thread_id, [FIRST]))


def turn(seq):
    return [e.Record(seq, 6, e.TurnStarted(f"t{seq}"))]


@pytest.fixture
def with_two_stores(tmp_path):
    async def run(scenario):
        async with AsyncExitStack() as stack:
            stores = [SqliteStore(tmp_path, tmp_path) for _ in range(2)]
            for store in stores:
                stack.push_async_callback(store.close)
            await scenario(*stores)

    return lambda scenario: asyncio.run(run(scenario))


def test_only_the_current_owner_appends_and_only_at_the_end(with_two_stores):
    async def scenario(one, other):
        old = await one.create(summary("a"), [FIRST])
        with pytest.raises(OwnedElsewhereError):
            await other.claim("a")
        with pytest.raises(NotFoundError):
            await other.claim("b")
        await one.release("a", old)
        new = await other.claim("a")
        await one.release("a", old)
        assert await one.is_owned("a")
        for store, epoch, seq in ((one, old, 2), (other, new, 1), (other, new, 3)):
            with pytest.raises(OwnedElsewhereError):
                await store.append(epoch, summary("a"), turn(seq))
        await other.append(new, summary("a"), turn(2))
        assert await one.read("a") == [FIRST, *turn(2)] and await one.read("a", 1, 1) == turn(2)

    with_two_stores(scenario)


def test_a_write_that_fails_leaves_nothing_and_spoils_no_other(with_two_stores):
    async def scenario(store, _):
        writes = [store.create(summary(str(n)), [FIRST, FIRST] if n == 25 else [FIRST]) for n in range(50)]
        outcomes = await asyncio.gather(*writes, return_exceptions=True)
        assert [n for n, outcome in enumerate(outcomes) if isinstance(outcome, StoreError)] == [25]
        assert [n for n in range(50) if not await store.read(str(n))] == [25]

    with_two_stores(scenario)


def test_processes_share_the_secret_and_the_catalogs(with_two_stores):
    async def scenario(one, other):
        await one.save_catalog("key", b"old")
        await one.save_catalog("key", b"new")
        assert (await other.load_catalog("key"), await other.load_catalog("none")) == (b"new", None)
        assert one.secret == other.secret

    with_two_stores(scenario)


@pytest.mark.parametrize("ascending", [False, True])
def test_pages_are_whole_whether_matches_are_common_or_rare(with_two_stores, monkeypatch, ascending):
    monkeypatch.setattr("moorage.store.sqlite_listing._NEAR", 4)
    stored = [
        replace(summary(f"t{n:02}"), has_turns=True, updated_ms=n // 3, cwd=f"/{n % 9}", preview="Straße" * (n % 2))
        for n in range(40)
    ]

    async def scenario(store, _):
        for each in stored:
            await store.create(each, [FIRST])
        for filters, wanted in (({}, stored), ({"cwds": ["/0"]}, stored[::9]), ({"search": "STRASS"}, stored[1::2])):
            found, query = [], Query(limit=2, order="updated", ascending=ascending, **filters)
            while page := await store.list_threads(query):
                found += page
                query = replace(query, after=(page[-1].updated_ms, page[-1].id))
            assert found == (wanted if ascending else wanted[::-1])

    with_two_stores(scenario)


def test_a_checkpoint_is_for_one_version_and_goes_with_its_thread(with_two_stores):
    async def scenario(one, other):
        await one.create(summary("a"), [FIRST])
        for body in (b"old", b"new"):
            await one.save_checkpoint("a", "1", body)
        assert [await other.load_checkpoint("a", version) for version in "12"] == [b"new", None]
        await one.delete("a", None)
        await one.save_checkpoint("a", "1", b"late")
        assert await other.load_checkpoint("a", "1") is None

    with_two_stores(scenario)
