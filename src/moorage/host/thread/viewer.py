"""One subscription to one thread."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from msgspec.structs import replace

from moorage.domain.events import Delta, Record, Signal, StatusChanged
from moorage.host.thread.stored import read_to_show

if TYPE_CHECKING:
    from moorage.host.thread.journal import Journal

Update = Record | Signal

MAX_BUFFERED = 2 << 20
MAX_HELD = 32 << 20
"""Of the large values in buffered records, which all viewers share. One record may have any size."""
_ENTRY_SIZE = 200
_MERGE_FROM = 256
_MERGE_UP_TO = 16 * 1024
_CATCH_UP_BATCH = 128


class Viewer:
    """The updates of one thread that one client has yet to be sent.

    Publishing never waits for a viewer. One that falls behind reads the log, so events are never lost, but deltas may
    be.
    """

    def __init__(self, journal: Journal, after: int) -> None:
        self._journal = journal
        self.cursor = after
        self.reaches_person = False
        """Whether its client is known to show approvals to a person."""
        self._buffer: list[Update] = []
        self._size = self._held = 0
        self._behind = after < journal.state.seq
        self._gapped: set[str] = set()
        self._closed = False
        self._news = asyncio.Event()

    def push(self, update: Update) -> None:
        if self._behind or (isinstance(update, Record) and update.seq <= self.cursor):
            return
        if isinstance(update, Delta):
            if update.item_id not in self._gapped:
                self._push_delta(update)
        else:
            self._buffer.append(update)
            self._size += _ENTRY_SIZE
        is_too_heavy = False
        if isinstance(update, Record) and update.weight:
            is_too_heavy, self._held = self._held > MAX_HELD, self._held + update.weight
        if self._size > MAX_BUFFERED or is_too_heavy:
            self._buffer, self._size, self._held, self._behind = [], 0, 0, True
        self._news.set()

    def close(self) -> None:
        self._closed = True
        self._news.set()

    def __aiter__(self) -> Viewer:
        """Iterating gives batches of updates, until the viewer is closed and has had everything."""
        return self

    async def __anext__(self) -> list[Update]:
        if batch := await self.next_batch():
            return batch
        raise StopAsyncIteration

    async def next_batch(self) -> list[Update]:
        """Waits for updates. Returns none once the viewer is closed and has had everything. Raises StoreError."""
        while not (self._buffer or self._behind or self._closed):
            self._news.clear()
            await self._news.wait()
        if self._behind:
            return await self._catch_up()
        batch, self._buffer, self._size, self._held = self._buffer, [], 0, 0
        self.cursor = next((each.seq for each in reversed(batch) if isinstance(each, Record)), self.cursor)
        return batch

    def rest(self) -> list[Update]:
        """What is left to show of a thread that has been unloaded. Its log may be gone, so that is not read."""
        if self._behind and self._journal.last_end and not self._journal.state.active:
            return [self._journal.last_end]
        return self._buffer

    def _push_delta(self, delta: Delta) -> None:
        last = self._buffer[-1] if len(self._buffer) >= _MERGE_FROM else None
        if isinstance(last, Delta) and last.item_id == delta.item_id and len(last.text) < _MERGE_UP_TO:
            self._buffer[-1] = replace(last, text=last.text + delta.text)
        else:
            self._buffer.append(delta)
            self._size += _ENTRY_SIZE
        self._size += len(delta.text)

    async def _catch_up(self) -> list[Update]:
        state = self._journal.state
        # Only as far as the state has come: the store can be a commit ahead of it.
        count = min(state.seq - self.cursor, _CATCH_UP_BATCH)
        records = await read_to_show(self._journal.log, state, self.cursor, count) if count else []
        self.cursor += len(records) or count  # there are none if the thread has been deleted
        if self.cursor < state.seq:
            return list(records)
        self._behind, self._gapped = False, set(state.open_items)
        return [*records, StatusChanged(state.status)]
