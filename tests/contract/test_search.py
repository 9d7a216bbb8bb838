"""What a search must find in every store. tests/interop/test_postgres_contract.py runs the same cases on Postgres."""

import asyncio
import random
from itertools import count

import pytest
from contract.test_store import FIRST, summary, with_two_stores  # noqa: F401
from msgspec.structs import replace

from moorage.domain import events as e
from moorage.domain import items as i
from moorage.domain.errors import InvalidInputError
from moorage.runtime.tasks import Tasks
from moorage.store.base import Copies, Query
from moorage.store.search import indexer, searcher
from moorage.store.search.searcher import Searcher

CALL = {"id": "c", "name": "tool", "arguments": "{}"}


def turn(turn_id, *items):
    items = [i.AgentMessage("m", each) if isinstance(each, str) else each for each in items]
    return [e.TurnStarted(turn_id), *(e.ItemCompleted(turn_id, each) for each in items)]


async def stored(store, thread_id, **fields):
    """Creates a thread, and gives a function that appends events to it."""
    epoch, seqs = await store.create(head := summary(thread_id, has_turns=True, **fields), [FIRST]), count(2)
    return lambda *events, **changes: store.append(
        epoch, replace(head, **changes), [e.Record(next(seqs), 6, each) for each in events]
    )


async def found(store, search, kinds=(False, True), **query):
    page = await Searcher(store, Tasks()).search(search, Query(**{"limit": 99} | query), kinds, may_be_partial=False)
    return {each.id: excerpt for each, excerpt in page.threads}


def test_a_search_finds_any_part_of_what_was_said_and_done(with_two_stores):  # noqa: F811
    async def scenario(store, other):
        append = await stored(store, "a", cwd="/home/ada/shop/api", name="Billing")
        await (await stored(store, "b", is_archived=True))(*turn("t", "Flaky and a test, zq"))
        await append(
            *turn("1", i.UserMessage("u", (i.Text("Die Straße zum Café"),)), "A flaky\n test in foo_bar() of s3"),
            *turn("2", "前" * 300 + "数据库迁移", 'NEAR(x* OR "y) 100% a\0b', "filler " * 3000 + "the very end"),
            *turn(
                "3",
                i.CommandRun(**CALL, command="sh -c 'make lint'", cwd="/", printed="printed"),
                i.PatchRun(**CALL, changes=(i.FileChange("/w/totals.py", "add", "content"),)),
                i.PlanUpdate(**CALL, steps=(i.PlanStep("Ship it", "pending"),)),
                i.Reasoning("r", ("musing",)),
            ),
        )
        hits = ["STRASSE", "cafe", "CAFE\u0301", "oo_ba", "bar()", "S3", "迁移", "库", '"flaky  test"', "café lint"]
        hits += ["near(x*", '"y)', "0%", "a\0b", '"very end"', "totals.py", "ship", "billing", "shop/api"]
        for search in (*hits, "%", "x", "ie"):
            assert [*await found(other, search)] == ["a"], search
        for search in ("ada", "printed", "content", "musing", "foo%bar", "fla*", '"café a"', "flaky absent", "移迁"):
            assert await found(other, search) == {}, search
        assert await found(other, "test flaky") == {"a": "A flaky test in foo_bar() of s3", "b": "Flaky and a test, zq"}
        assert [*await found(other, "flaky", (True,))] == [*await found(other, "zq")] == ["b"]
        assert await found(other, "迁移") == {"a": "..." + "前" * 37 + "数据库迁移"}
        with pytest.raises(InvalidInputError, match="1,000 characters"):
            await found(other, "x" * 1001)

    with_two_stores(scenario)


def test_the_index_follows_turns_names_reverts_forks_and_deletions(with_two_stores, monkeypatch):  # noqa: F811
    monkeypatch.setattr(indexer, "_EVENTS_IN_A_STEP", 3)

    async def scenario(store, other):
        append = await stored(store, "a", name="before")
        await append(*turn("1", "first"), *turn("2"), *turn("3", "third"))
        assert await found(other, "first third before")
        await append(*turn("4", "fourth"), e.TurnsReverted("2"), *turn("5", "fifth"), name="after")
        assert await found(store, "first fifth after")
        assert [await found(other, each) for each in ("third", "fourth", "before")] == [{}] * 3
        await store.create(summary("fork", has_turns=True), [FIRST], Copies("a", [2, 3], [2, 3]))
        assert {*await found(other, "first")} == {"a", "fork"}
        await store.delete("a", None)
        await store.reclaim()
        await stored(store, "a")
        assert await found(other, "first") == {"fork": "first"} and await found(other, "fifth") == {}

    with_two_stores(scenario)


def test_changes_are_indexed_without_a_search(with_two_stores, monkeypatch):  # noqa: F811
    monkeypatch.setattr(indexer, "_GATHER_SECONDS", 0)

    async def scenario(store, _):
        index, tasks = store.search_index(), Tasks()
        follower, append = indexer.Indexer(store, index, tasks), await stored(store, "a")
        for word in ("first", "second"):
            await append(*turn(word, word))
            assert await index.count_behind() == 1
            follower.catch_up_soon()
            async with asyncio.timeout(30):
                while tasks:
                    await tasks.wait(30)
            assert await index.count_behind() == 0

    with_two_stores(scenario)


def test_pages_of_a_search_are_whole_however_common_its_words(with_two_stores, monkeypatch):  # noqa: F811
    for name, value in {"_RARE": 5, "_COMMON": 3, "_NEAR": 6}.items():
        monkeypatch.setattr(searcher, name, value)
    every = {"often": 1, "half": 2, "third": 3, "fifth": 5, "rare": 11}

    async def scenario(store, _):
        for n in random.Random(1).sample(range(30), 30):
            append = await stored(store, f"t{n:02}", created_ms=n // 2, is_archived=n % 4 == 0)
            await append(*(it for word, step in every.items() if n % step == 0 for it in turn(word, word)))
        for search in (*every, "half third", "third fifth", "often rare"):
            ids, after = [], None
            while page := await found(store, search, limit=4, after=after):
                ids += page
                after = int(ids[-1][1:]) // 2, ids[-1]
            assert ids == [f"t{n:02}" for n in range(29, -1, -1) if not any(n % every[it] for it in search.split())]

    with_two_stores(scenario)
