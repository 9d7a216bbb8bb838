"""Making, upgrading and refusing a store on Postgres."""

import asyncio

import pytest
from contract.test_store import FIRST, read, saying, summary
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
                assert await read(newer[0], "before") == await read(newer[0], "after") == [FIRST]

    asyncio.run(scenario())
    assert query(url, "SELECT version FROM moorage_meta") == [(schema.VERSION,)]


def test_payloads_stay_in_the_log_while_a_node_of_the_first_format_is_alive(postgres):
    url = postgres.new_database()
    old_node = "INSERT INTO moorage_nodes VALUES ('old', 'p', 'old', '0.3.0', NULL, false, now(), now() + '1 hour')"

    async def scenario():
        async with opened(url) as (store,):
            epoch = await store.create(summary("a"), [FIRST])
            for seq, statement in ((2, old_node), (3, "UPDATE moorage_nodes SET expires_at = now() WHERE id = 'old'")):
                await asyncio.to_thread(query, url, statement)
                await store.append(epoch, summary("a"), [saying(seq, "x" * 5000)])
            assert [len(each.cuts) for each in await store.outline("a", [2, 3])] == [0, 1]

    asyncio.run(scenario())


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
