"""Keeping a thread that runs elsewhere level with its log, with the owner's signals in their place."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Protocol

from moorage.domain import events as e
from moorage.domain.errors import StoreError
from moorage.domain.items import ClientCall
from moorage.host.cluster import messages as m
from moorage.host.cluster.peers import Peers
from moorage.host.thread.thread import Thread
from moorage.runtime.tasks import Tasks
from moorage.store.base import PAGE_RECORDS

_MOST_BATCHES = 4096
_LAG_SECONDS = 1.0
_rounds = count(1)


class MirroringRole(Protocol):
    """What a mirror needs of its thread's role."""

    is_owner: bool

    def interest(self, round_: int) -> m.Interest: ...


class Mirror:
    """Follows a thread's owner, and fills the thread's journal from the log as the owner reports commits.

    Following goes in rounds. After any gap in the messages the mirror begins a new round, and the owner sends again all
    that is not in the log: where the servers stand, and what has been streamed of the open items.
    """

    def __init__(
        self, thread: Thread, peers: Peers, role: MirroringRole, run_client_call: Callable[[str], None]
    ) -> None:
        self._thread, self._journal, self._peers, self._role = thread, thread.journal, peers, role
        self._run_client_call = run_client_call
        self.owner: str | None = None
        self.other_viewers = 0
        self.servers: dict[str, e.ServerChanged] = {}
        self.is_broken = False
        self.turnstile = asyncio.Lock()
        """Held by whoever brings the journal up to date."""
        self._round = 0
        self._declared: m.Interest | None = None
        self._inbox: deque[m.Updates] = deque()
        self._tasks = Tasks()
        self._worker: asyncio.Task[None] | None = None
        self._advanced = asyncio.Event()

    def follow(self, owner: str | None) -> None:
        """Begins a new round with this owner, even if it is the same as before."""
        if self.owner and self.owner != owner:
            self._peers.send(self.owner, m.Follow(self._journal.state.id, None))
        self.owner, self._round, self._declared, self.is_broken = owner, next(_rounds), None, False
        self.other_viewers, self.servers = 0, {}
        self.declare()

    def follow_afresh(self, owner: str | None) -> None:
        """Begins a new round, and asks again for the replies that may have been dropped, whichever node owes them."""
        self.follow(owner)
        self._peers.repeat_calls(thread_id=self._journal.state.id)

    def declare(self) -> None:
        """Tells the owner what this node has for the thread, if that has changed."""
        if self.owner and (interest := self._role.interest(self._round)) != self._declared:
            self._declared = interest
            self._peers.send(self.owner, m.Follow(self._journal.state.id, interest))

    def receive(self, updates: m.Updates) -> None:
        if len(self._inbox) >= _MOST_BATCHES:
            self._break()
        self._inbox.append(updates)
        if self._worker is None or self._worker.done():
            self._worker = self._tasks.start(self._work())

    async def catch_up(self) -> None:
        """Reads the log to its end. The caller holds the turnstile. Raises StoreError."""
        while records := await self._journal.read(self._journal.state.seq, PAGE_RECORDS):
            self._apply(deque(records), records[-1].seq)

    async def level_with(self, seq: int) -> None:
        """Brings the journal up to `seq`. It waits a moment for the owner, who may have died. Raises StoreError."""
        state = self._journal.state
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAG_SECONDS if self.owner else 0):
                while state.seq < seq:
                    self._advanced.clear()
                    await self._advanced.wait()
        if state.seq < seq:
            async with self.turnstile:
                known = set(state.open_items)
                if not self._role.is_owner:
                    await self.catch_up()
                # Word that a client here is to run it would now come too late. A new round fails the call instead.
                self.is_broken |= any(
                    type(state.open_items[key]) is ClientCall for key in state.open_items.keys() - known
                )

    async def settled(self) -> None:
        """Waits for the updates received so far."""
        await self._tasks.wait(self._peers.lease.seconds)

    def unload_closed(self) -> None:
        """Unloads a thread that has been archived or deleted on another node."""
        if turn := self._journal.state.active:
            self._journal.publish(e.LogLost(turn.id, "The thread was closed on another node."))
        self._thread.unload()

    def close(self) -> None:
        self._tasks.cancel()
        self.follow_afresh(None)

    async def _work(self) -> None:
        while self._inbox:
            async with self.turnstile:
                batches, state = list(self._inbox), self._journal.state
                marks = [each.seq for batch in batches for each in batch.entries if isinstance(each, m.Committed)]
                self._inbox.clear()
                records, seq, last = deque[e.Record](), state.seq, 0 if self._role.is_owner else max(marks, default=0)
                try:
                    while seq < last and (page := await self._journal.read(seq, last - seq)):
                        records += page
                        seq += len(page)
                except StoreError:
                    self._break()
                    continue
                for batch in batches:
                    self._show(batch, records)
                    if len(batches) > 1:
                        await asyncio.sleep(0)  # whoever got a reply goes first

    def _break(self) -> None:
        """Drops the updates that wait. The next poll begins a new round, and asks again for the replies among them."""
        self._inbox.clear()
        self.is_broken, self._round = True, next(_rounds)

    def _show(self, batch: m.Updates, records: deque[e.Record]) -> None:
        for entry in batch.entries:  # the sender wakes before any viewer does, as on the owner
            if isinstance(entry, m.Reply):
                self._peers.settle(entry)
        is_current = batch.round == self._round and not self._role.is_owner
        for entry in batch.entries:
            if isinstance(entry, m.Committed):
                self._apply(records, entry.seq)
            elif is_current and isinstance(entry, m.Due):
                self._run_client_call(entry.item_id)
            elif is_current and not isinstance(entry, m.Reply | m.Due):
                self._signal(entry, batch.is_first)
        if is_current:
            self.other_viewers = batch.viewers
        if is_current and batch.is_last:
            self.is_broken = True
            self._peers.poll_soon()
        if batch.is_closed and not self._role.is_owner:
            self.unload_closed()

    def _apply(self, records: deque[e.Record], last: int) -> None:
        while records and records[0].seq <= last:
            if (record := records.popleft()).seq > self._journal.state.seq:
                self._journal.apply_and_publish(record)
                if isinstance(record.event, e.ItemCompleted):
                    self._thread.client_calls.forget(record.event.item.id)
                self._thread.update()
                self._advanced.set()

    def _signal(self, signal: e.Signal, is_first: bool) -> None:
        if isinstance(signal, e.Delta):
            # A round begins with all that the item has had so far, of which viewers may have seen the start.
            seen = self._journal.streamed().get(signal.item_id, "") if is_first else ""
            if self._journal.state.is_running(signal.item_id) and (rest := signal.text[len(seen) :]):
                self._journal.publish(e.Delta(signal.turn_id, signal.item_id, signal.kind, rest))
        elif isinstance(signal, e.ServerNews):
            if isinstance(signal, e.ServerChanged):
                self.servers[signal.name] = signal
            self._thread.tell(signal)
        else:
            self._journal.publish(signal)
