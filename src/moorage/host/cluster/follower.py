"""Another node's mirror of a thread, as the owner sees it: one more viewer."""

import asyncio
from collections.abc import Callable

from moorage.domain import events as e
from moorage.domain.items import ClientCall
from moorage.host.cluster import messages as m
from moorage.host.cluster.peers import Peers
from moorage.host.thread.client_calls import ClientCalls
from moorage.host.thread.journal import Journal
from moorage.host.thread.viewer import Update, Viewer

_BACKLOG_FOR_DELTAS = 8 << 20


class Follower(Viewer):
    """A viewer that sends its updates to another node: signals whole, and of records only how far the log has come."""

    def __init__(
        self,
        journal: Journal,
        client_calls: ClientCalls,
        peers: Peers,
        node: str,
        interest: m.Interest,
        count_viewers: Callable[[], int],
    ) -> None:
        super().__init__(journal, journal.state.seq)
        self._client_calls, self._peers, self._node, self._count_viewers = client_calls, peers, node, count_viewers
        self.interest = interest
        self.closes_mirror = False
        self.has_left = asyncio.Event()
        self._entries: list[m.Committed | m.Due | m.Reply | e.Signal] = [m.Committed(journal.state.seq)]
        self._calls: list[str] = []
        self._is_first = True
        self._flushing: asyncio.Handle | None = None

    def push(self, update: Update | m.Reply) -> None:
        if isinstance(update, e.Record):
            self._entries.append(m.Committed(update.seq))
            if isinstance(update.event, e.ItemStarted) and isinstance(update.event.item, ClientCall):
                self._calls.append(update.event.item.id)
        elif isinstance(update, e.Delta):
            if self._peers.store.bus.backlog > _BACKLOG_FOR_DELTAS:
                self._gapped.add(update.item_id)
            if update.item_id not in self._gapped:
                self._entries.append(update)
        elif isinstance(update, m.Reply):  # it may be a repeat, whose first Committed was lost in a gap
            self._entries += [m.Committed(self._journal.state.seq), update]
        elif isinstance(update, e.KeyRefused | e.CutOff | e.HookChanged):  # an older node drops their whole batch
            self.flush()
            self._entries.append(update)
            self.flush()
            return
        elif not isinstance(update, e.StatusChanged):  # the mirror derives it
            self._entries.append(update)
        self.flush_soon()

    def flush_soon(self) -> None:
        self._flushing = self._flushing or asyncio.get_running_loop().call_soon(self.flush)

    def flush(self, *, is_last: bool = False) -> None:
        if self._flushing:
            self._flushing.cancel()
        # Only now, since a call is given to a viewer after its record has been published.
        dues = [m.Due(each) for each in self._calls if self._client_calls.due_from(self, each)]
        entries, others = [*dues, *self._entries], self._count_viewers() - self.interest.viewers
        updates = m.Updates(
            self._journal.state.id,
            self.interest.round,
            entries,
            others,
            self._is_first,
            is_last,
            is_last and self.closes_mirror,
        )
        self._entries, self._calls, self._is_first, self._flushing = [], [], False, None
        self._peers.send(self._node, updates)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.flush(is_last=True)
