"""Bringing the index up to date with the logs.

A turn writes nothing to the index. Each thread's row says how far its log is indexed, so the same work takes up new
turns, copied threads, and those that an older release wrote.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence

from moorage.domain.events import Record, TurnsReverted, TurnStarted
from moorage.runtime.tasks import Tasks
from moorage.store.base import Log
from moorage.store.payloads import DamagedPayloadError, decode_body, filled, record_of
from moorage.store.search import passages
from moorage.store.search.index import Index, Stretch, Update

log = logging.getLogger(__name__)

_THREADS_IN_A_STEP = 100
_EVENTS_IN_A_STEP = 1000
_RETRY_SECONDS = 0.02
_GATHER_SECONDS = 10
"""How long changes gather before they are indexed unasked, so that one pass takes up many turns."""


class Indexer:
    """Goes through the threads that the index is behind on, in passes. One pass runs, and at most one waits."""

    def __init__(self, store: Log, index: Index, tasks: Tasks) -> None:
        self._store, self._index, self._tasks = store, index, tasks
        self._turn = asyncio.Lock()
        self._next: asyncio.Task[None] | None = None
        self._is_gathering = False

    def catch_up(self) -> asyncio.Task[None]:
        """Gives a pass that has yet to begin, and so will index all that has been committed by now."""
        self._next = self._next or self._tasks.start(self._pass())
        return self._next

    def catch_up_soon(self) -> None:
        """Has a pass begin in a while, so that the next search finds little left to do."""
        if not self._is_gathering:
            self._is_gathering = True
            self._tasks.start(self._gather())

    async def _gather(self) -> None:
        await asyncio.sleep(_GATHER_SECONDS)
        self._is_gathering = False
        self.catch_up()

    async def _pass(self) -> None:
        async with self._turn:
            self._next, done_id = None, ""
            while behind := await self._index.behind(done_id, _THREADS_IN_A_STEP):
                step = _step(behind)
                refused = await self._index.update(await self._updates(step))
                for taken, whole in zip(step, behind, strict=False):
                    if taken != whole or taken.summary.id in refused:
                        break
                    done_id = taken.summary.id
                if refused:
                    await asyncio.sleep(_RETRY_SECONDS)

    async def _updates(self, step: list[Stretch]) -> list[Update]:
        logs = await self._records(step, ("item_completed", "turns_reverted"))
        read = []
        for stretch in step:
            records, kept = logs[stretch.summary.id], stretch.after
            for first, last in await self._reverted(stretch, records):
                records, kept = [each for each in records if not first <= each.seq <= last], min(kept, first)
            read.append((stretch, await self._with_long_texts(stretch.summary.id, records), kept))
        return await asyncio.to_thread(
            lambda: [Update(stretch, passages.pack(stretch.summary, records), kept) for stretch, records, kept in read]
        )

    async def _reverted(self, stretch: Stretch, records: list[Record]) -> list[tuple[int, int]]:
        """Gives the first and the last number of what each revert among the records took back."""
        reverts = [(each.event.first_turn_id, each.seq) for each in records if isinstance(each.event, TurnsReverted)]
        if not reverts:
            return []
        starts = (await self._records([stretch._replace(after=0)], ("turn_started",)))[stretch.summary.id]
        firsts = {each.event.turn_id: each.seq for each in starts if isinstance(each.event, TurnStarted)}
        return [(firsts.get(turn_id, seq), seq) for turn_id, seq in reverts]

    async def _records(self, stretches: Sequence[Stretch], types: Sequence[str]) -> dict[str, list[Record]]:
        """Reads events by thread. One that is damaged is left out, or no thread could be searched."""
        logs = defaultdict(list)
        for thread_id, seq, body in await self._index.events(stretches, types):
            try:
                logs[thread_id].append(record_of(seq, 0, decode_body(body)))
            except ValueError as error:
                log.warning("event %d of thread %s cannot be read, and is not searched: %s", seq, thread_id, error)
        return logs

    async def _with_long_texts(self, thread_id: str, records: list[Record]) -> list[Record]:
        wanted = [Record(it.seq, 0, it.event, tuple(filter(passages.is_searched, it.cuts))) for it in records]
        try:
            return [each async for page in filled(self._store, thread_id, wanted) for each in page]
        except DamagedPayloadError as error:
            log.warning("only the beginnings of long texts are searched: %s", error)
            return records


def _step(behind: list[Stretch]) -> list[Stretch]:
    """Takes as many of the stretches as one step has room for, the last perhaps in part."""
    step, room = [], _EVENTS_IN_A_STEP
    for each in behind:
        step.append(each._replace(last=min(each.last, each.after + room)))
        if (room := room - (each.last - each.after)) <= 0:
            break
    return step
