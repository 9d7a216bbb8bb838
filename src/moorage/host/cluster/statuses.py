"""The status of threads that are loaded on other nodes, for lists."""

import asyncio
from collections.abc import Callable

from moorage.domain.events import Status
from moorage.host.cluster import messages as m
from moorage.host.cluster.peers import Peers

_GATHERING_SECONDS = 0.1


class RemoteStatuses:
    """Tells the other nodes the statuses of this node's threads, and keeps those that they tell."""

    def __init__(self, peers: Peers, on_change: Callable[[str, Status], None]) -> None:
        self._peers, self._on_change = peers, on_change
        self.elsewhere: dict[str, tuple[str, Status]] = {}
        """Each thread's node and status."""
        self._unsent: dict[str, Status] = {}
        self._shown_unloaded: set[str] = set()

    def announce(self, thread_id: str, status: Status, *, at_once: bool) -> None:
        """Sends a status, by default a moment later and with others, so that a turn does not pay for it.

        One of a thread with mirrors has to go `at_once`. It could otherwise arrive after a mirror that has already
        shown it is unloaded, and pass for news.
        """
        if not (self._unsent or at_once):
            asyncio.get_running_loop().call_later(_GATHERING_SECONDS, self._send)
        self._unsent[thread_id] = status
        if at_once:
            self._send()

    def note_mirror_unloaded(self, thread_id: str) -> None:
        """Records that clients here were told "not_loaded", so that the same status from the owner is not repeated."""
        if thread_id in self.elsewhere:
            self._shown_unloaded.add(thread_id)

    def hear(self, node: str, statuses: dict[str, Status]) -> None:
        for thread_id, status in statuses.items():
            before = self.elsewhere.get(thread_id, ("", "not_loaded"))
            if status != "not_loaded":
                self.elsewhere[thread_id] = node, status
            elif before[0] == node:
                del self.elsewhere[thread_id]
            else:
                continue
            if status != before[1]:
                if not (status == "not_loaded" and thread_id in self._shown_unloaded):
                    self._on_change(thread_id, status)
                self._shown_unloaded.discard(thread_id)

    def forget(self, node: str) -> None:
        self.hear(node, {key: "not_loaded" for key, (owner, _) in self.elsewhere.items() if owner == node})

    def _send(self) -> None:
        if self._unsent:
            self._peers.send(None, m.Statuses(self._unsent))
            self._unsent = {}
