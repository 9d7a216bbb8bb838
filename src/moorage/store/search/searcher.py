"""Finding the threads that have every term of a search.

Grams only narrow down which threads are read. Whether one has a term is always decided by its folded text.
"""

import asyncio
import sys
import zlib
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from moorage.domain.errors import StoreError
from moorage.domain.state import Summary
from moorage.runtime.tasks import Tasks
from moorage.store.base import Query, Store
from moorage.store.search import words
from moorage.store.search.indexer import Indexer

_WAIT_SECONDS, _BRIEF_WAIT_SECONDS = 300, 1
_RARE, _COMMON = 2000, 20_000
"""Numbers of passages. A common term is soonest found by reading threads in order, and a rare one by its grams."""
_NEAR = 1000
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
        self._indexer = Indexer(store, self._index, tasks)
        self._indexer.catch_up()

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
            lambda: {key: words.excerpt(zlib.decompress(each).decode(), terms) for key, each in best.items()}
        )
        return Found([(each, excerpts.get(each.id, "")) for each in page], unindexed)

    async def _wait_for_index(self, seconds: float) -> int:
        """Returns how many threads are left. The work goes on for the next search."""
        done, _ = await asyncio.wait([self._indexer.catch_up()], timeout=seconds)
        if not done:
            return await self._index.count_behind()
        done.pop().result()
        return 0

    async def _page(self, query: Query, kinds: tuple[bool, ...], terms: list[str]) -> list[Summary]:
        counted: list[tuple[int, list[int]]] = []
        terms = sorted(terms, key=len, reverse=True)  # a long one is likelier to be rare
        wanted = [each.encode() for each in terms]
        for grams in filter(None, (words.grams(each)[:_MOST_GRAMS] for each in terms)):
            if (count := await self._index.count(grams, _COMMON)) < _RARE:
                return await self._index.look_up(query, kinds, wanted, [grams])
            counted.append((count, grams))
        narrowing = [grams for count, grams in counted if count < _COMMON]
        page = await self._index.walk(query, kinds, wanted, _NEAR if narrowing else sys.maxsize)
        if narrowing and len(page) < query.limit:
            return await self._index.look_up(query, kinds, wanted, narrowing)
        return page
