"""Keeping the model's history of a loaded thread, which is read from the log only when a turn first needs it."""

from collections.abc import AsyncIterator, Sequence

from msgspec.structs import replace

from moorage.agent.history import Entry, History
from moorage.domain import events as e
from moorage.domain.items import Compaction, UserMessage
from moorage.domain.preamble import Preamble
from moorage.host.thread.journal import Journal
from moorage.host.thread.stored import folding
from moorage.store.payloads import filled, outlines

_FOR_VIEWERS = {"result", "printed", "changes", "passed"}


class LoadedHistory:
    """A thread's History, and how far in the log it has come."""

    def __init__(self, journal: Journal) -> None:
        self._log, self._state, self._history = journal.log, journal.state, History()
        self._seq = None if self._state.turns or self._state.added else self._state.seq
        """None if the history has to be read."""

    def committed(self, events: list[e.Event]) -> None:
        if any(type(each) is e.TurnsReverted for each in events):  # which may uncover what a compaction replaced
            self._history, self._seq = History(), None
        elif self._seq == self._state.seq - len(events):
            for event in events:
                self._history.apply(event)
            self._seq = self._state.seq

    async def entries(self, trial: Compaction | None = None) -> list[Entry]:
        """Gives the history as it is now. Only the running turn calls this. Raises StoreError."""
        return (await self._current()).entries(trial)

    async def told(self) -> tuple[Preamble | None, frozenset[str]]:
        """Gives the latest preamble, and the files that the history's preambles quote. Raises StoreError."""
        return (await self._current()).told()

    async def _current(self) -> History:
        if self._seq != self._state.seq:
            with folding(self._state.id):
                self._history, self._seq = await self._read()
        return self._history

    async def _read(self) -> tuple[History, int]:
        """Reads the preamble and the items that the last compaction kept, and the log from there on."""
        state, history, seq = self._state, History(), 0
        if last := next((t.compacted for t in reversed(state.turns.values()) if t.compacted and not t.reviews), None):
            seq, finished = last[0] - 1, last[1]
            await self._add_kept(history, finished)
        while seq < state.seq:
            seqs, seq = range(seq + 1, state.seq + 1), state.seq
            async for event in self._events(seqs, _FOR_VIEWERS):
                history.apply(event)
        return history, seq

    async def _add_kept(self, history: History, compaction_seq: int) -> None:
        state = self._state
        [end] = [event async for event in self._events([compaction_seq], {"summary"})]
        assert isinstance(end, e.ItemCompleted) and isinstance(end.item, Compaction)
        kept = {*end.item.before, *end.item.after}
        seqs = {state.added[each] for each in state.added.keys() & kept}
        seqs |= {turn.places[each].seq for turn in state.turns.values() for each in turn.places.keys() & kept}
        preambles = (turn.preamble_seq for turn in state.turns.values() if not turn.reviews)
        seqs.update([seq for seq in preambles if seq and seq < compaction_seq][-1:])
        async for event in self._events(sorted(seqs), {*_FOR_VIEWERS, "images"}):
            if isinstance(event, e.ItemCompleted):
                history.add(event.item)
            elif isinstance(event, e.ContextAdded) and event.preamble:
                history.apply(event)
            for added in event.items if isinstance(event, e.ContextAdded) else ():
                if isinstance(added, UserMessage) and added.id in kept:
                    history.add(added)

    async def _events(self, seqs: Sequence[int], unwanted: set[str]) -> AsyncIterator[e.Event]:
        """Yields the events that no revert took back. The payloads of unwanted fields are not read."""
        state = self._state

        def wanted(record: e.Record) -> e.Record:
            is_used = isinstance(record.event, e.ItemCompleted | e.ContextAdded)
            return replace(record, cuts=tuple(cut for cut in record.cuts if is_used and unwanted.isdisjoint(cut.path)))

        def is_live(record: e.Record) -> bool:
            if isinstance(record.event, e.ContextAdded) and record.event.ended:  # it may end during any later turn
                return record.event.ended.turn_id in state.turns
            return not any(first <= record.seq <= last for first, last in state.reverts)

        async for page in outlines(self._log, state.id, seqs):
            live = [wanted(each) for each in page if is_live(each)]
            async for records in filled(self._log, state.id, live):
                for record in records:
                    yield record.event
