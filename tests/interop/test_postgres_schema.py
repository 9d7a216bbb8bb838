"""Making, upgrading and refusing a store on Postgres, and listing a large one."""

import asyncio
import time

import asyncpg
import pytest
from contract.test_store import FIRST, summary
from interop.postgres import PASSWORD, query
from interop.postgres_stores import opened

from moorage.domain.errors import StoreError
from moorage.store.base import Query
from moorage.store.postgres import schema


def secrets_of(*urls):
    async def run():
        async with opened(*urls) as stores:
            return {store.secret for store in stores}

    return asyncio.run(run())


def test_many_nodes_open_an_empty_database_at_once(postgres):
    url = postgres.new_database()
    query(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_isolation = 'repeatable read'")
    secrets = secrets_of(*[url] * 12)
    assert query(url, "SELECT version, secret FROM moorage_meta") == [(schema.VERSION, *secrets)]


def test_a_later_step_runs_once_while_others_start_and_an_older_node_works(postgres, monkeypatch):
    url = postgres.new_database()
    step = "SELECT pg_sleep(0.3); ALTER TABLE moorage_threads ADD later integer; CREATE TABLE moorage_later ()"

    async def scenario():
        async with opened(url) as (older,):
            await older.create(summary("before"), [FIRST])
            monkeypatch.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, f"{step}; SELECT 1 / 0"))
            monkeypatch.setattr(schema, "VERSION", schema.VERSION + 1)
            with pytest.raises(StoreError, match="division by zero"):
                async with opened(url):
                    pass
            monkeypatch.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS[:-1], step))
            async with opened(*[url] * 6) as newer:
                await older.create(summary("after"), [FIRST])
                assert {each.secret for each in newer} == {older.secret}
                assert await newer[0].read("before") == await newer[0].read("after") == [FIRST]

    asyncio.run(scenario())
    assert query(url, "SELECT version FROM moorage_meta") == [(schema.VERSION,)]


def test_a_newer_format_is_refused_untouched(postgres):
    secrets_of(url := postgres.new_database())
    query(url, "UPDATE moorage_meta SET version = 99")
    before = query(url, "SELECT xmin::text, * FROM moorage_meta")
    with pytest.raises(StoreError, match=r"newer moorage \(format 99"):
        secrets_of(url)
    assert query(url, "SELECT xmin::text, * FROM moorage_meta") == before and not query(url, "TABLE moorage_nodes")


def test_a_plain_user_and_each_schema_have_stores_of_their_own(postgres):
    url = postgres.new_database()
    user = f"user_of_{url.rpartition('/')[2]}"
    query(url, f"CREATE ROLE {user} LOGIN PASSWORD '{PASSWORD}'")
    plain = url.replace("//moorage:", f"//{user}:")
    with pytest.raises(StoreError, match="Let this user create"):
        secrets_of(plain)
    with pytest.raises(StoreError, match="Create the schema"):
        secrets_of(f"{url}?search_path=absent")
    secrets_of(url)
    query(url, f"CREATE SCHEMA AUTHORIZATION {user}")
    query(url, "CREATE SCHEMA second")

    async def scenario():
        async with opened(url, plain, f"{url}?search_path=second,public") as stores:
            for n, store in enumerate(stores):
                await store.create(summary("a", has_turns=True, name=str(n)), [FIRST])
            for n, store in enumerate(stores):
                assert [each.name for each in await store.list_threads(Query(limit=9))] == [str(n)]
                assert await store.living_nodes() == {store.lease.id}
            assert len({store.secret for store in stores}) == 3

    asyncio.run(scenario())


MANY = """
    INSERT INTO moorage_threads (
        id, seq, epoch, is_active, summary, cwd, provider, source, searchable, created_ms, updated_ms,
        has_turns, is_named, is_archived, has_waiting
    )
    SELECT md5(n::text)::uuid, 1, 1, false, summary, ('/project/' || n % 50)::bytea, provider, source,
           (repeat(md5(n::text), 6))::bytea, n, n * 7919 % 100003, true, false, n % 20 = 0, false
    FROM moorage_threads, generate_series(1, 100000) n
"""


@pytest.mark.parametrize("plans", ["auto", "force_generic_plan"])
def test_listing_among_100_000_threads_takes_under_200_ms(postgres, plans):
    url = f"{postgres.new_database()}?plan_cache_mode={plans}"
    ids = [f"{n:036}" for n in range(1000)]
    cases = [{}, {"order": "updated"}, {"archived": True}, {"after": (50_000, "x")}, {"ids": ids}, {"empty_ids": ids}]
    cases += [{"cwds": ["/project/7"]}, {"cwds": ["/none"]}, {"search": "absent"}, {"sources": ["none"]}]
    cases += [{"search": "absent", "order": "updated", "excluded_ids": ids, "empty_ids": ids}]

    async def scenario():
        async with opened(url) as (store,):
            await store.create(summary("a", preview="x" * 200), [FIRST])
            connection = await asyncpg.connect(url)
            await connection.execute(f"{MANY}; ANALYZE moorage_threads")
            await connection.close()
            for case in cases:
                times = []
                for _ in range(9):  # from the sixth, Postgres may use a generic plan
                    began = time.perf_counter()
                    await store.list_threads(Query(limit=50, **case))
                    times.append(time.perf_counter() - began)
                print(list(case), f"{min(times[:5]) * 1000:.0f} ms, then {min(times[6:]) * 1000:.0f} ms")
                assert max(min(times[:5]), min(times[6:])) < 0.2, list(case)

    asyncio.run(scenario())
