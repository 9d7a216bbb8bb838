"""One client's searches for files."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from threading import Event
from typing import NamedTuple

from moorage.config.load import Config
from moorage.domain.settings import ThreadSettings
from moorage.files.guarded import MayRead
from moorage.host.denied_paths import not_denied
from moorage.host.file_search.fuzzy import Match, best_matches, rank
from moorage.host.file_search.walk import walk
from moorage.runtime.clock import clock

MOST_RESULTS, MOST_ENTRIES = 50, 500_000
WALK_SECONDS = 10
SLOW_SECONDS, FRESH_SECONDS = 0.1, 3
"""A listing that was slow to make serves the next keystrokes too."""


class Searcher(NamedTuple):
    """Who searches. Nothing is listed that their configured profile denies, or that of one of their threads."""

    env: Mapping[str, str]
    read_config: Callable[[], Config]
    threads: Sequence[ThreadSettings]

    def listable(self, root: str) -> MayRead:
        """Tells the paths that may be listed. It blocks."""
        config = self.read_config()
        return not_denied([*self.threads, config.defaults, config.moved(config.defaults, root)], root, self.env)


class FileSearches:
    """Runs searches in turn, so that a fast typist cannot occupy the daemon's worker threads."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._stops: dict[str | None, Event] = {}
        self._listings: dict[str, list[str]] = {}

    async def run(
        self, query: str, roots: Mapping[str, str], searcher: Searcher, token: str | None
    ) -> list[tuple[Match, str]]:
        """Gives the best matches, each with its key in `roots`. An empty query matches the shallowest paths.

        A later search with the same token supersedes this one, which then finds nothing.
        """
        stop = Event()
        if token is not None and token in self._stops:
            self._stops[token].set()
        self._stops[token] = stop
        try:
            async with self._lock:
                listings = {root: await self._listing(path, searcher, stop) for root, path in roots.items()}
                found = await asyncio.to_thread(_best, query, listings, stop)
                return [] if stop.is_set() else found
        finally:
            stop.set()
            if self._stops.get(token) is stop:
                del self._stops[token]

    async def _listing(self, root: str, searcher: Searcher, stop: Event) -> list[str]:
        """Lists the paths below a root.

        A search that is superseded finishes its walk for its successor; one whose client has left does not.
        """
        if root in self._listings or stop.is_set():
            return self._listings.get(root, [])
        began, has_left = clock.now(), Event()

        def should_stop() -> bool:
            return has_left.is_set() or clock.now() > began + WALK_SECONDS

        try:
            may_list = await asyncio.to_thread(searcher.listable, root)
            listing = await asyncio.to_thread(walk, root, searcher.env, MOST_ENTRIES, should_stop, may_list)
        finally:
            has_left.set()
        if clock.now() > began + SLOW_SECONDS:
            self._listings[root] = listing
            asyncio.get_running_loop().call_later(FRESH_SECONDS, self._listings.pop, root)
        return listing


def _best(query: str, listings: Mapping[str, list[str]], stop: Event) -> list[tuple[Match, str]]:
    def matches(paths: list[str]) -> list[Match]:
        if query.strip():
            return best_matches(query, paths, MOST_RESULTS, stop.is_set)
        return [Match(-path.count("/", 0, -1), path, []) for path in paths[:MOST_RESULTS]]

    found = [(each, root) for root, paths in listings.items() for each in matches(paths)]
    return sorted(found, key=lambda each: rank(each[0]))[:MOST_RESULTS]
