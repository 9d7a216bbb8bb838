"""Telling the other nodes what this one's clients look at and have read, and hearing the same of them."""

from collections.abc import Callable

from moorage.domain.events import Status
from moorage.host.attention.watchers import Watchers
from moorage.host.cluster import messages as m
from moorage.host.cluster.peers import Peers
from moorage.host.news import MarkChanged, News, NewsFeed


class RemoteWatching:
    """Keeps `Watchers.elsewhere` up to date. A turn that is awaited on the node that runs it costs no message."""

    def __init__(self, peers: Peers, watchers: Watchers, news: NewsFeed, runs_here: Callable[[str], bool]) -> None:
        self._peers, self._watchers, self._news, self._runs_here = peers, watchers, news, runs_here
        self.told: tuple[list[str], list[str]] = [], []
        watchers.on_change = self._tell_watched
        news.subscribe(self._tell_read)

    def hear(self, node: str, message: m.Statuses, known: dict[str, tuple[str, Status]]) -> None:
        """`known` has the statuses as they were. One that comes again has had a whole turn in between."""
        again = [key for key, status in message.statuses.items() if known.get(key, ("", "not_loaded"))[1] == status]
        if message.watched:
            self._watchers.elsewhere[node] = message.watched
        for thread_id in (*message.read, *again):
            self._news.publish(MarkChanged(thread_id, is_from_here=False))

    def _tell_watched(self) -> None:
        awaited = (each for each in self._watchers.awaited.values() if not self._runs_here(each))
        if (now := (sorted({*self._watchers.looked_at.values()}), sorted({*awaited}))) != self.told:
            self.told = now
            self._peers.send(None, m.Statuses({}, watched=now))

    def _tell_read(self, news: News) -> None:
        if isinstance(news, MarkChanged) and news.is_from_here:
            self._peers.send(None, m.Statuses({}, read=[news.thread_id]))
