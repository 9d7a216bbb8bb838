"""The status of threads that are loaded on other nodes, for lists."""

import asyncio
from collections.abc import Callable

from moorage.domain.events import Status
from moorage.host.cluster import messages as m
from moorage.host.cluster.peers import Peers

_GATHERING_SECONDS = 0.1


class Statuses:
    def __init__(self, peers: Peers, on_change: Callable[[str, Status], None]) -> None:
        self._peers, self._on_change = peers, on_change
        self.elsewhere: dict[str, tuple[str, Status]] = {}
        """Each with its node."""
        self._unsent: dict[str, Status] = {}

    def announce(self, thread_id: str, status: Status) -> None:
        """A moment later and together, so that a turn does not pay for it."""
        if not self._unsent:
            asyncio.get_running_loop().call_later(_GATHERING_SECONDS, self._send)
        self._unsent[thread_id] = status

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
                self._on_change(thread_id, status)

    def forget(self, node: str) -> None:
        self.hear(node, {key: "not_loaded" for key, (owner, _) in self.elsewhere.items() if owner == node})

    def _send(self) -> None:
        unsent, self._unsent = self._unsent, {}
        self._peers.send(None, m.Statuses(unsent))
