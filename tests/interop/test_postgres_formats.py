"""A Postgres store of each released format opens whole. Never edit a file in formats/: add one for the next version."""

import asyncio
import json

import asyncpg
import pytest
from copying import FORMATS
from harness import texts
from interop.postgres import query
from interop.postgres_stores import opened

from moorage.store.postgres.schema import VERSION
from moorage.testing import say

SHAPE = """
    SELECT concat_ws(' ', table_name, ordinal_position, column_name, data_type, is_nullable, collation_name)
    FROM information_schema.columns WHERE table_schema = 'public'
    UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' ORDER BY 1
"""


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_stored_thread_shows_what_it_showed_and_carries_on(cluster, postgres, version):
    async def restore():
        connection = await asyncpg.connect(cluster.url)
        await connection.execute((FORMATS / f"postgres-{version}.sql").read_text())
        await connection.close()
        async with opened(cluster.url, new) as (store, _):
            assert (await store.deletion("01a2acf6-883e-7a3e-b72b-000000000000")).receipt.key == "k"

    new = postgres.new_database()
    asyncio.run(restore())
    assert query(cluster.url, SHAPE) == query(new, SHAPE)

    shown = json.loads((FORMATS / f"postgres-{version}.json").read_text())
    app = cluster.node("a").app()
    (thread,) = app.call("thread/list")["data"]
    assert app.call("thread/list", searchTerm=thread["preview"][:9].upper())["data"][0]["id"] == thread["id"]
    for turn, before in zip(app.history(thread["id"]), shown, strict=True):
        assert turn["status"] == before["status"]
        for item, earlier in zip(turn["items"], before["items"], strict=True):
            assert earlier.items() <= item.items()

    app.call("thread/resume", threadId=thread["id"], cwd=str(cluster.workspace))
    app.turn(thread["id"], say("again"))
    assert texts(cluster.model.requests[-1], "assistant") == ["so far"] * (1 + (version > 1))
