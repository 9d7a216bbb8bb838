"""The contract of every store, on Postgres: once as people set it up, and once with another encoding and collation."""

import asyncio

import pytest
from contract import test_search, test_store
from interop.postgres_stores import opened

globals().update(
    (name, case)
    for name, case in (vars(test_store) | vars(test_search)).items()
    if name.startswith("test_") and "on_sqlite" not in name
)


@pytest.fixture(
    params=["", "TEMPLATE template0 ENCODING 'LATIN1' LOCALE_PROVIDER icu ICU_LOCALE 'de'"], ids=["utf8", "latin1"]
)
def with_two_stores(request, postgres, monkeypatch):
    monkeypatch.setattr("moorage.store.postgres.rows._NEAR", 4)

    async def run(scenario):
        async with opened(url, url) as stores:
            await scenario(*stores)

    url = postgres.new_database(request.param)
    return lambda scenario: asyncio.run(run(scenario))
