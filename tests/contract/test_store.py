"""What every store must do. tests/interop/test_postgres_contract.py runs the same cases on Postgres."""

import asyncio
import random
from contextlib import AsyncExitStack

import pytest
from msgspec.structs import replace

from moorage.domain import events as e
from moorage.domain.errors import MoorageError, NotFoundError, OwnedElsewhereError, StoreError
from moorage.domain.items import AgentMessage
from moorage.domain.settings import Sandbox, ThreadSettings
from moorage.domain.state import fold, summarise
from moorage.store.base import PAGE_BYTES, PAGE_RECORDS, Copies, Deletion, Query
from moorage.store.payloads import digests_in, outlines, read_page
from moorage.store.sqlite.store import SqliteStore

SETTINGS = ThreadSettings(cwd="/w", model="m", provider="p", approval="never", sandbox=Sandbox("read-only"))
FIRST = e.Record(1, 5, e.ThreadCreated(SETTINGS, "exec"))
AWKWARD = [
    "a",
    "A",
    "a b",
    "a!",
    "a!20",
    "a?",
    "a\0",
    "a\0b",
    "a%",
    "a_",
    "a~",
    "aé",
    "a\uffff",
    "a🦀",
    "'\"\\",
    "{1,2}",
]


def summary(thread_id, **changes):
    return replace(summarise(fold(thread_id, [FIRST])), **changes)


def turn(seq):
    return [e.Record(seq, 6, e.TurnStarted(f"t{seq}"))]


async def read(store, thread_id, after=0, limit=10**9):
    records = []
    while len(records) < limit and (
        page := await read_page(store, thread_id, after + len(records), limit - len(records))
    ):
        records += page
    return records


def saying(seq, text):
    return e.Record(seq, 6, e.ContextAdded((AgentMessage(f"m{seq}", text),)))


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
        assert await read(one, "a") == [FIRST, *turn(2)] and await read(one, "a", 1, 1) == turn(2)

    with_two_stores(scenario)


def test_a_write_that_fails_leaves_nothing_and_spoils_no_other(with_two_stores):
    async def scenario(store, _):
        writes = [store.create(summary(str(n)), [FIRST, FIRST] if n == 25 else [FIRST]) for n in range(50)]
        outcomes = await asyncio.gather(*writes, return_exceptions=True)
        assert [n for n, outcome in enumerate(outcomes) if isinstance(outcome, StoreError)] == [25]
        assert [n for n in range(50) if not await read(store, str(n))] == [25]

    with_two_stores(scenario)


def test_processes_on_sqlite_share_the_catalogs(with_two_stores):
    async def scenario(one, other):
        await one.save_catalog("key", b"old")
        await one.save_catalog("key", b"new")
        assert (await other.load_catalog("key"), await other.load_catalog("none")) == (b"new", None)

    with_two_stores(scenario)


@pytest.mark.parametrize("ascending", [False, True])
def test_pages_are_whole_whether_matches_are_common_or_rare(with_two_stores, monkeypatch, ascending):
    monkeypatch.setattr("moorage.store.sqlite.listing._NEAR", 4)
    stored = [
        summary(f"t{n:02}", has_turns=True, updated_ms=n // 3, cwd=f"/{n % 9}", preview="Straße" * (n % 2))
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


def test_processes_share_the_secret(with_two_stores):
    async def scenario(one, other):
        assert one.secret == other.secret and len(one.secret) == 32

    with_two_stores(scenario)


def test_any_text_is_an_id_of_its_own_in_every_method(with_two_stores):
    async def scenario(one, other):
        for text in AWKWARD:
            assert not await other.is_owned(text) and not await other.lineages() and not await read(other, text)
            assert await other.deletion(text) is None and await other.load_checkpoint(text, "1") is None
            with pytest.raises(NotFoundError):
                await other.claim(text)
            epoch = await one.create(summary(text), [FIRST])
            with pytest.raises(StoreError):
                await other.create(summary(text), [FIRST])
            named = e.Record(2, -1, e.ThreadNamed(text))
            await one.append(epoch, summary(text, waiting=2, forked_from=text), [named])
            await one.save_checkpoint(text, "1", text.encode())
            assert await read(other, text) == [FIRST, named] and await other.load_checkpoint(text, "1") == text.encode()
            assert await other.is_owned(text) and await other.lineages() == {text: text}
            assert [each.summary.id for each in (await other.census()).tenants] == [text]
            assert await other.with_waiting_input() == [text]
            await one.release(text, epoch)
            assert not await other.is_owned(text) and await other.claim(text) > epoch
            await other.delete(text, receipt := e.Mutated(text, "digest", "delete", 1, 2, {text: text}))
            assert await one.deletion(text) == Deletion(receipt) and not await read(one, text)

    with_two_stores(scenario)


def test_reading_gives_the_part_that_is_asked_for(with_two_stores):
    records = [FIRST, *(e.Record(n, 2**50 + n, e.ThreadNamed("🦀\0" * (50_000 if n == 3 else n))) for n in range(2, 9))]

    async def scenario(one, other):
        await one.append(await one.create(summary("a"), records[:4]), summary("a"), records[4:])
        for after, limit in ((0, 99), (0, 1), (2, 3), (7, 5), (8, 99), (99, 1)):
            assert await read(other, "a", after, limit) == records[after:][:limit]
        assert await other.outline("a", [5, 3, 4]) == [records[4], records[2], records[3]]

    with_two_stores(scenario)


def test_a_page_of_large_events_ends_early(with_two_stores):
    records = [FIRST, *(e.Record(n, 0, e.ThreadNamed("x" * (PAGE_BYTES // 2))) for n in range(2, 7))]

    async def scenario(one, other):
        await one.create(summary("a"), records)
        assert await other.outline("a", range(1, 99)) == records[:3] and await read(other, "a") == records

    with_two_stores(scenario)


def test_a_payload_lives_as_long_as_a_thread_uses_it(with_two_stores):
    shared, own = saying(2, "s" * 5000), saying(3, "".join(f"{n:08}" for n in range(500_000)))

    async def scenario(one, other):
        await one.append(await one.create(summary("a"), [FIRST]), summary("a"), [shared, own])
        await other.append(await other.create(summary("b"), [FIRST]), summary("b"), [shared])
        outlined = await other.outline("a", [2, 3])
        (common,), chunks = digests_in(outlined[:1]), [*digests_in(outlined[1:])]
        await other.create(summary("fork"), [FIRST, *turn(3)], Copies("a", [2], [2], {common}))
        assert len(chunks) == 3 and await read(other, "a") == [FIRST, shared, own]
        await one.delete("a", None)
        await other.delete("b", None)
        assert [*await one.payloads([common, *chunks])] == [common] and await read(one, "fork") == [
            FIRST,
            shared,
            *turn(3),
        ]
        with pytest.raises(NotFoundError):
            await one.create(summary("late"), [FIRST], Copies("a", [2], [2], {common}))
        await other.delete("fork", None)
        assert await one.payloads([common]) == {} and not await read(one, "late")

    with_two_stores(scenario)


def test_a_payload_that_is_freed_and_used_at_once_is_kept(with_two_stores):
    async def scenario(one, other):
        for n in range(20):
            record, (old, new) = saying(2, f"{n:05}" * 1000), (summary(f"old{n}"), summary(f"new{n}"))
            await one.append(await one.create(old, [FIRST]), old, [record])
            await asyncio.gather(
                other.append(await other.create(new, [FIRST]), new, [record]), one.delete(old.id, None)
            )
            assert await read(one, new.id) == [FIRST, record]

    with_two_stores(scenario)


def test_a_census_says_who_shares_what_and_reclaiming_keeps_all_that_is_used(with_two_stores):
    async def scenario(one, other):
        shared = saying(2, random.Random(1).randbytes(50_000).hex())
        for name in "ab":
            await one.append(await one.create(summary(name), [FIRST]), summary(name), [shared])
        await one.release("b", 1)
        census = await other.census()
        assert sorted((it.id, epoch, is_held) for it, epoch, is_held in census.tenants) == [
            ("a", 1, True),
            ("b", 1, False),
        ]
        largest = max(census.shares, key=lambda each: each.size)
        assert sorted(largest.users) == ["a", "b"] and 50_000 < largest.size < census.size
        await one.delete("a", None)
        await other.reclaim()
        assert await read(other, "b") == [FIRST, shared] and await other.size_on_disk() > 50_000

    with_two_stores(scenario)


def test_a_deletion_is_remembered_and_the_thread_counts_for_nothing(with_two_stores):
    async def scenario(one, other):
        epoch = await one.create(kept := summary("a", has_turns=True, waiting=1, forked_from="p"), [FIRST])
        await one.create(summary("archived", waiting=1, is_archived=True), [FIRST])
        assert await other.with_waiting_input() == ["a"]
        await one.delete("a", None)
        with pytest.raises(OwnedElsewhereError):
            await one.append(epoch, kept, turn(2))
        await one.release("a", epoch)
        assert await other.deletion("a") == Deletion(None)
        assert not await other.with_waiting_input() and not await other.lineages() and not await other.is_owned("a")
        assert not await other.list_threads(Query(limit=9))

    with_two_stores(scenario)


def test_every_field_of_a_query_selects_what_it_says(with_two_stores):
    stored = [
        summary(
            text,
            cwd=f"/{text}",
            provider=AWKWARD[n - 1],
            source=AWKWARD[n - 2],
            preview=["Straße", "ΟΔΟΣ", "x\0𐐀", "100%_"][n % 4],
            name={1: text, 3: ""}.get(n % 5),
            has_turns=n % 3 > 0,
            is_archived=n % 7 == 6,
            created_ms=n // 12,
            updated_ms=2**41 - n // 3,
        )
        for n, text in enumerate(AWKWARD)
    ]
    filters = [{}, {"archived": True}, {"ids": []}, {"empty_ids": []}, {"limit": 3}, {"ids": AWKWARD, "search": "ss"}]
    filters += [{"search": text} for text in ("STRASSE", "οδοσ", "\0", "\0𐐨", "%", "_", "a\0b", "absent")]
    for text in AWKWARD:
        filters += [{name: [text, "none"]} for name in ("ids", "excluded_ids", "empty_ids", "providers", "sources")]
        filters += [{"cwds": [f"/{text}"]}, {"after": (0, text)}, {"after": (0, text), "is_inclusive": True}]
        filters += [{"id_or_name": part} for part in (text, text[:1], text[-1:])]

    def expected(query):
        def place(each):
            return getattr(each, f"{query.order}_ms"), each.id

        def matches(each):
            is_shown = query.empty_ids is not None and (each.name is not None or each.id in query.empty_ids)
            lists = ((each.cwd, query.cwds), (each.provider, query.providers), (each.source, query.sources))
            wanted = query.id_or_name.casefold()
            if not (each.id.startswith(wanted) or each.id.endswith(wanted) or wanted == (each.name or "").casefold()):
                return False
            if query.after and place(each) != query.after and (place(each) > query.after) != query.ascending:
                return False
            return (
                (place(each) != query.after or query.is_inclusive)
                and (each.has_turns or is_shown)
                and each.is_archived == query.archived
                and (query.ids is None or each.id in query.ids)
                and each.id not in query.excluded_ids
                and all(value in allowed for value, allowed in lists if allowed)
                and query.search.casefold() in f"{each.name or ''}\n{each.preview}".casefold()
            )

        return sorted(filter(matches, stored), key=place, reverse=not query.ascending)[: query.limit]

    async def scenario(one, other):
        for each in stored:
            await one.append(await one.create(summary(each.id), [FIRST]), each, turn(2))
        for chosen in filters:
            for order, ascending in (("created", False), ("created", True), ("updated", False)):
                query = Query(**{"limit": 50, "order": order, "ascending": ascending, **chosen})
                assert await other.list_threads(query) == expected(query), query

    with_two_stores(scenario)


def test_appends_at_once_each_get_their_own_outcome(with_two_stores):
    async def scenario(store, _):
        names = [f"t{n}" for n in range(12)]
        for name in names:
            await store.create(summary(name), [FIRST])
        for seq, broken in ((2, None), (3, "t5")):
            writes = {name: (2 if name == "t3" else 1, turn(seq) * (1 + (name == broken))) for name in names}
            outcomes = await asyncio.gather(
                *(
                    store.append(epoch, replace(summary(name), has_turns=True, name=f"{name} {seq}"), records)
                    for name, (epoch, records) in writes.items()
                ),
                return_exceptions=True,
            )
            failures = {name: type(each) for name, each in zip(names, outcomes, strict=True) if each}
            assert failures == {"t3": OwnedElsewhereError} | ({broken: StoreError} if broken else {})
        lengths = dict.fromkeys(names, 3) | {"t3": 1, "t5": 2}
        for name, length in lengths.items():
            assert await read(store, name) == [FIRST, *turn(2), *turn(3)][:length]
        listed = {each.name for each in await store.list_threads(Query(limit=20))}
        assert listed == {f"{name} {length}" for name, length in lengths.items() if length > 1}

    with_two_stores(scenario)


def test_a_long_fork_is_whole_or_leaves_nothing(with_two_stores):
    async def scenario(one, other):
        records = [saying(seq, f"{seq:05}" * (1000 if seq % 100 == 2 else 1)) for seq in range(2, PAGE_RECORDS + 9)]
        await one.append(await one.create(summary("a"), [FIRST]), summary("a"), records)
        seqs = [each.seq for each in records]
        digests = {digest async for page in outlines(one, "a", seqs) for digest in digests_in(page)}
        copies = Copies("a", seqs, seqs, digests)
        await one.create(summary("early"), [FIRST], copies)
        late, _ = await asyncio.gather(
            one.create(summary("late"), [FIRST], copies), one.delete("a", None), return_exceptions=True
        )
        assert await read(other, "early") == [FIRST, *records]
        assert await read(other, "late") == ([] if isinstance(late, MoorageError) else [FIRST, *records])
        for each in ("early", "late")[: 1 if isinstance(late, MoorageError) else 2]:
            await one.delete(each, None)
        assert await one.payloads([*digests]) == {}

    with_two_stores(scenario)
