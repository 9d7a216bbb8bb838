"""The app-server's request `fuzzyFileSearch`."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from threading import Event
from typing import Annotated
from weakref import WeakKeyDictionary

from msgspec import Meta

from moorage.files.guarded import MayRead
from moorage.fronts.appserver.connection import AppServerConnection, Method
from moorage.fronts.appserver.file_search.fuzzy import best_matches, rank
from moorage.fronts.appserver.file_search.walk import walk
from moorage.host.denied_paths import not_denied
from moorage.host.thread.settings import workspace
from moorage.runtime.clock import clock
from moorage.wire.appserver import Id, Params
from moorage.wire.codec import valid_text
from moorage.wire.mcp import JsonObject

MOST_RESULTS, MOST_ENTRIES = 50, 500_000
WALK_SECONDS = 10
SLOW_SECONDS, FRESH_SECONDS = 0.1, 3
"""A listing that was slow to make serves the next keystrokes too."""

_Listable = Callable[[str], Awaitable[MayRead]]


class Search(Params):
    """The params of `fuzzyFileSearch`."""

    query: Annotated[str, Meta(max_length=256)]
    roots: Annotated[list[str], Meta(max_length=32)]
    cancellation_token: Id | None = None


class _Searches:
    """One client's searches. They take turns, so that a fast typist cannot occupy the daemon's worker threads."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._stops: dict[str | None, Event] = {}
        self._listings: dict[str, list[str]] = {}

    async def run(
        self, params: Search, roots: Mapping[str, str], env: Mapping[str, str], listable: _Listable
    ) -> list[JsonObject]:
        token, stop = params.cancellation_token, Event()
        if token is not None and token in self._stops:
            self._stops[token].set()
        self._stops[token] = stop
        try:
            async with self._lock:
                listings = {root: await self._listing(path, env, listable, stop) for root, path in roots.items()}
                found = await asyncio.to_thread(_results, params.query, listings, stop)
                return [] if stop.is_set() else found
        finally:
            stop.set()
            if self._stops.get(token) is stop:
                del self._stops[token]

    async def _listing(self, root: str, env: Mapping[str, str], listable: _Listable, stop: Event) -> list[str]:
        """Lists the paths below a root.

        A search that is superseded finishes its walk for its successor; one whose client has left does not.
        """
        if root in self._listings or stop.is_set():
            return self._listings.get(root, [])
        began, has_left = clock.now(), Event()

        def should_stop() -> bool:
            return has_left.is_set() or clock.now() > began + WALK_SECONDS

        try:
            may_list = await listable(root)
            listing = await asyncio.to_thread(walk, root, env, MOST_ENTRIES, should_stop, may_list)
        finally:
            has_left.set()
        if clock.now() > began + SLOW_SECONDS:
            self._listings[root] = listing
            asyncio.get_running_loop().call_later(FRESH_SECONDS, self._listings.pop, root)
        return listing


_searches: WeakKeyDictionary[AppServerConnection, _Searches] = WeakKeyDictionary()


async def search(connection: AppServerConnection, params: Search) -> JsonObject:
    roots = {root: workspace(connection.client.cwd, root) for root in params.roots} if params.query.strip() else {}
    searches = _searches.setdefault(connection, _Searches())
    return {"files": await searches.run(params, roots, connection.client.env, partial(_listable, connection))}


METHODS: dict[str, Method] = {"fuzzyFileSearch": (Search, search)}


async def _listable(connection: AppServerConnection, root: str) -> MayRead:
    """Tells the paths that neither the configured profile denies, nor that of one of this client's threads."""
    config = await asyncio.to_thread(connection.host.config, connection.context(None))
    settings = [each.thread.state.settings for each in connection.subscriptions.values()]
    settings += [config.defaults, await asyncio.to_thread(config.moved, config.defaults, root)]
    return await asyncio.to_thread(not_denied, settings, root, connection.client.env)


def _results(query: str, listings: Mapping[str, list[str]], stop: Event) -> list[JsonObject]:
    found = [
        (each, root)
        for root, paths in listings.items()
        for each in best_matches(query, paths, MOST_RESULTS, stop.is_set)
    ]
    return [
        {
            "root": root,
            "path": (path := valid_text(match.path.rstrip("/"))),
            "file_name": os.path.basename(path),
            "match_type": "directory" if match.path.endswith("/") else "file",
            "score": match.score,
            "indices": match.indices,
        }
        for match, root in sorted(found, key=lambda each: rank(each[0]))[:MOST_RESULTS]
    ]
