"""The HTTP connections that all threads share. aiohttp is slow to import, so that waits for the first request."""

from __future__ import annotations

import asyncio
import importlib
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import aiohttp

_RESOLVER_BYTES = 36 << 20


class Http:
    """Owns the shared aiohttp session. It keeps no cookies, which would cross between threads."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    async def session(self) -> aiohttp.ClientSession:
        if self._session is None and "aiohttp.client" not in sys.modules:
            await asyncio.to_thread(importlib.import_module, "aiohttp")
        import aiohttp

        if self._session is None:
            import mmap  # a daemon that makes no request does without

            # The first connection starts libuv's four threads, and libuv aborts if it has no room for their stacks.
            mmap.mmap(-1, _RESOLVER_BYTES).close()
            self._session = aiohttp.ClientSession(connector=self._connector(), cookie_jar=aiohttp.DummyCookieJar())
        return self._session

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _connector(self) -> aiohttp.BaseConnector:
        import aiohttp

        return aiohttp.TCPConnector(limit=0)
