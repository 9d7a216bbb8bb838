"""Stores on Postgres, opened in the test's own process."""

import asyncio
import os
from contextlib import AsyncExitStack, asynccontextmanager

from moorage.config.node import NodeSettings
from moorage.store.postgres.store import PostgresStore


@asynccontextmanager
async def opened(*urls):
    """One for each URL, all at once."""
    stores = [PostgresStore(NodeSettings(url, f"node{n}", 60), os.urandom(6).hex()) for n, url in enumerate(urls)]
    async with AsyncExitStack() as stack:
        for store in stores:
            stack.push_async_callback(store.close)
        for failure in filter(None, await asyncio.gather(*(each.open() for each in stores), return_exceptions=True)):
            raise failure
        yield stores
