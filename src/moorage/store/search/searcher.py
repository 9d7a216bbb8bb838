"""Finding the threads that have every term of a search.

Grams only narrow down which threads are read. Whether one has a term is always decided by its folded text.
"""

import asyncio
import sys
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from moorage.domain.errors import StoreError
from moorage.domain.state import Summary
from moorage.runtime.tasks import Tasks
from moorage.store.base import Query, Store
from moorage.store.search import passages, words
from moorage.store.search.indexer import Indexer

_WAIT_SECONDS, _BRIEF_WAIT_SECONDS = 300, 1
_NEAR, _COMMON = 500, 100
"""A term is common if so many of the nearest threads have it."""
_RARE = 2000
"""A term in fewer passages than this narrows a search enough by itself."""
_MOST_GRAMS = 12


class Found(NamedTuple):
    """A page of threads, each with its excerpt."""

    threads: list[tuple[Summary, str]]
    unindexed: int
    """How many threads may be missing, since they are still being indexed."""


class Searcher:
    """Searches one store, and keeps its index up to date."""

    def __init__(self, store: Store, tasks: Tasks) -> None:
        self._store, self._index = store, store.search_index()
        self.indexer = Indexer(store, self._index, tasks)
        self.indexer.catch_up()

    async def search(self, search: str, query: Query, kinds: tuple[bool, ...], *, may_be_partial: bool) -> Found:
        """Finds a page among the archived threads, the others or both. Raises InvalidInputError or StoreError.

        With nothing to search for, it lists them.
        """
        if not (terms := words.terms_of(search)):
            pages = [await self._store.list_threads(replace(query, archived=each)) for each in kinds]
            place = attrgetter(f"{query.order}_ms", "id")
            listed = sorted(chain(*pages), key=place, reverse=not query.ascending)
            return Found([(each, "") for each in listed[: query.limit]], 0)
        unindexed = await self._wait_for_index(_BRIEF_WAIT_SECONDS if may_be_partial else _WAIT_SECONDS)
        if unindexed and not may_be_partial:
            raise StoreError(f"{unindexed:,} threads are still being indexed for searching. Search again in a while.")
        page = await self._page(query, kinds, terms)
        best = await self._index.best_passages([each.id for each in page], [each.encode() for each in terms])
        excerpts = await asyncio.to_thread(
            lambda: {key: words.excerpt(passages.as_written(*each), terms) for key, each in best.items()}
        )
        return Found([(each, excerpts.get(each.id, "")) for each in page], unindexed)

    async def _wait_for_index(self, seconds: float) -> int:
        """Returns how many threads are left. The work goes on for the next search."""
        done, _ = await asyncio.wait([self.indexer.catch_up()], timeout=seconds)
        if not done:
            return await self._index.count_behind()
        done.pop().result()
        return 0

    async def _page(self, query: Query, kinds: tuple[bool, ...], terms: list[str]) -> list[Summary]:
        """Reading threads in order soon fills a page if every term is common. The grams of the others are looked up."""
        index, wanted = self._index, [each.encode() for each in terms]
        if len(page := await index.walk(query, kinds, wanted, _NEAR)) == query.limit:
            return page
        grams = {each: found for each in terms if (found := words.grams(each)[:_MOST_GRAMS])}
        for each in grams.values():
            if await index.count(each, _RARE) < _RARE:
                return await index.look_up(query, kinds, wanted, [each])
        if narrowing := [found for each, found in grams.items() if not await self._is_common(each, kinds)]:
            return await index.look_up(query, kinds, wanted, narrowing)
        return await index.walk(query, kinds, wanted, sys.maxsize)

    async def _is_common(self, term: str, kinds: tuple[bool, ...]) -> bool:
        return len(await self._index.walk(Query(limit=_COMMON), kinds, [term.encode()], _NEAR)) == _COMMON
