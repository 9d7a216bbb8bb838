"""The limit on how many children of one parent run at once.

Nothing but the log says that a child is queued: its input waits there, like any thread's. So the queue outlasts a
crash, and whoever loads a child asks here before its next turn.
"""

import asyncio
from contextlib import ExitStack

from moorage.domain.attention import BUSY
from moorage.domain.errors import StoreError
from moorage.host.host import Host, Query
from moorage.host.news import News, ThreadStatusChanged
from moorage.host.thread.thread import Thread
from moorage.runtime.tasks import Tasks

_RETRY_SECONDS = 1
_LATEST_SIBLINGS = 1000


class Slots:
    """Lets each parent's children start their turns in the order of their asking."""

    def __init__(self, host: Host, tasks: Tasks) -> None:
        self._host, self._tasks = host, tasks
        self._queues: dict[str, dict[Thread, ExitStack]] = {}
        """By parent. Each child has what keeps it loaded meanwhile."""
        self._granted: set[Thread] = set()
        """The one whose queue is being woken."""
        self._changed = asyncio.Event()
        self._dispatcher: asyncio.Task[None] | None = None
        host.subscribe(self._hear)

    def may_start(self, child: Thread) -> bool:
        """Tells whether a child may start the turn of its waiting input. If not, its queue is woken once it may."""
        assert child.state.parentage
        if child in self._granted:
            return True
        queue = self._queues.setdefault(child.state.parentage.parent_id, {})
        if child not in queue:
            queue[child] = ExitStack()
            queue[child].enter_context(child.in_use())
            self._changed.set()
        if self._dispatcher is None or self._dispatcher.done():
            self._dispatcher = self._tasks.start(self._dispatch())
        return False

    def _hear(self, news: News) -> None:
        if isinstance(news, ThreadStatusChanged) and news.status not in BUSY:
            self._changed.set()

    async def _dispatch(self) -> None:
        """Runs while any child is queued. It also looks now and then, since a withdrawn input is no news."""
        while self._queues and not self._host.is_closing:
            timer = asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._changed.set)
            await self._changed.wait()
            timer.cancel()
            self._changed.clear()
            for parent_id in list(self._queues):
                try:
                    await self._fill(parent_id)
                except StoreError:
                    continue  # it is tried again

    async def _fill(self, parent_id: str) -> None:
        host, queue = self._host, self._queues[parent_id]
        query = Query(limit=_LATEST_SIBLINGS, order="updated", parent_ids=[parent_id])
        siblings = {summary.id for summary, _ in await host.list_threads(query)}  # some may run on other nodes
        siblings |= {each.id for each in host.loaded_children(parent_id)}
        running = sum(host.status_of(each) in BUSY for each in siblings)
        chosen: list[Thread] = []
        for child in list(queue):
            is_due = child.is_open and child.state.waiting and not child.state.active
            if (
                is_due
                and running + len(chosen)
                >= child.config.agents.tightened(child.config.project(child.state.settings.cwd).files).max_threads
            ):
                continue
            if is_due:
                chosen.append(child)
            queue.pop(child).close()
        if not queue:
            del self._queues[parent_id]
        for child in chosen:
            self._granted.add(child)
            child.engine.wake_queue()
            self._granted.discard(child)
        for child in chosen:  # until its start is committed, the next round would not count it
            await child.journal.settled()
