"""Which threads are in memory, and their way in and out.

A thread id is in one of three states: not loaded, in transit, or loaded. Loading, unloading and changing a stored
thread are transits. Each is a task of the registry's, so that a client who leaves cannot cut it short, and whoever
wants that thread waits for it with `settled`.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from msgspec.structs import replace

from moorage.config.load import Config
from moorage.domain import events as e
from moorage.domain.commands import ChangeSettings, Recover
from moorage.domain.errors import InvalidInputError
from moorage.domain.settings import ClientContext, SettingsChange, ThreadSettings
from moorage.domain.state import ThreadState, summarise
from moorage.host.news import NewsFeed, ThreadStarted, ThreadStatusChanged
from moorage.host.services import Services
from moorage.host.thread import settings, stored
from moorage.runtime.tasks import Tasks
from moorage.store.base import Log

if TYPE_CHECKING:
    from moorage.host.thread.beginning import Parent
    from moorage.host.thread.engine import Engine
    from moorage.host.thread.thread import Thread

_LULL_SECONDS = 1

T = TypeVar("T")


class IdempotentCreate(NamedTuple):
    """Makes a thread's id follow from the request for it, so that repeating the request makes no second thread."""

    thread_id: str
    digest: str
    events: Sequence[e.Event] = ()


class ThreadRegistry:
    """The loaded threads of one process. A cluster's node extends it, to load mirrors too."""

    def __init__(self, services: Services) -> None:
        self.services, self.news, self.tasks = services, NewsFeed(), Tasks()
        self.threads: dict[str, Thread] = {}
        self.in_transit: dict[str, asyncio.Task[Any]] = {}
        self.is_closing = self._has_unloaded = False
        self._opening = 0
        self._lull: asyncio.TimerHandle | None = None

    async def settled(self, thread_id: str) -> Thread | None:
        """Waits until the thread is not in transit, and returns it if it is then loaded."""
        while thread_id in self.in_transit:
            await asyncio.wait([self.in_transit[thread_id]])
        return self.threads.get(thread_id)

    def begin_transit(self, thread_id: str, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Runs work on a thread that is not loaded, and keeps everyone else waiting for that thread meanwhile."""
        if self.is_closing:
            work.close()
            raise InvalidInputError("moorage is shutting down; try again in a moment")
        return self._track(thread_id, work)

    async def create(
        self,
        client: ClientContext,
        config: Config,
        created: e.ThreadCreated,
        parent: Parent | None,
        idempotent: IdempotentCreate | None,
        thread_id: str,
    ) -> Thread:
        """Stores and opens a new thread, whose log begins with `created` and the records that it inherits."""
        from moorage.host.thread.beginning import begin  # a daemon that only serves the hub does without

        created = replace(created, settings=await self._enforceable(config, client, created.settings))
        if idempotent:
            created = replace(created, request_digest=idempotent.digest)
        state, records, copies, memory = await begin(
            thread_id, created, parent, idempotent.events if idempotent else ()
        )
        if idempotent and (twin := await self.settled(thread_id)):  # the same request came before, or meanwhile
            return twin

        async def store(thread: Thread) -> None:
            if not state.is_ephemeral:
                thread.journal.epoch = await self.services.store.create(summarise(state), records, copies)

        async def recovery(state: ThreadState) -> Recover:
            parent = state.forked_from
            if parent and (parent in self.threads or await self.services.store.is_owned(parent)):
                return Recover(is_crash=False)  # the parent's open calls are still running
            return await self.services.recovery(state)

        opening = self._open(memory or self.services.store, state, config, client, store, recovery)
        thread = await asyncio.shield(self.begin_transit(state.id, opening))
        self.news.publish(ThreadStarted(thread))
        return thread

    async def load(self, client: ClientContext, thread_id: str, change: SettingsChange, even_archived: bool) -> Thread:
        """Claims and opens a stored thread. This is the work of a transit."""
        config, store = Config(self.services.home, client), self.services.store
        epoch = await store.claim(thread_id)
        try:
            state = await stored.load(store, thread_id)
            check_not_archived(state, even_archived)
            if (heir := self.client_for(state, client)) is not client:
                config, client = Config(self.services.home, heir), heir
            notices = await self.restore_worktree(state, config, client, change)
            kept = await stored.present_settings(store, state, config)
            if not kept.model:  # it was made before any model was configured
                kept = replace(kept, model=config.defaults.model, provider=config.defaults.provider)
            wanted = await self._enforceable(config, client, settings.changed(kept, change, config, client.cwd))

            async def take(thread: Thread) -> None:
                thread.journal.epoch = epoch
                await thread.journal.submit(ChangeSettings(wanted))

            thread = await self._open(store, state, config, client, take, self.services.recovery, wanted.cwd)
        except BaseException:
            await stored.release(store, thread_id, epoch)
            raise
        for notice in notices:
            thread.tell(e.Notice(notice, is_aside=True))
        self.announce_status(thread)
        return thread

    def client_for(self, state: ThreadState, client: ClientContext) -> ClientContext:
        """Adds the options of a child's loaded parent to those of a client, since they may be restrictions."""
        parent = self.threads.get(state.parentage.parent_id) if state.parentage else None
        if parent is None or (above := parent.client) == client or not (above.profile or above.overrides):
            return client
        return replace(client, profile=above.profile or client.profile, overrides=(*client.overrides, *above.overrides))

    async def restore_worktree(
        self, state: ThreadState, config: Config, client: ClientContext, change: SettingsChange
    ) -> list[str]:
        """Gives a thread that is being loaded its worktree back, unless it is only looked at or moves away."""
        if not state.worktree or state.is_archived or change.cwd not in (None, state.settings.cwd):
            return []
        return await self.services.worktrees.restore(state, config, client)

    def unload(self, thread: Thread) -> None:
        """Begins to unload the thread, unless that has begun."""
        if self.threads.get(thread.id) is thread:
            del self.threads[thread.id]
            self._track(thread.id, self._unload(thread))

    async def unload_everywhere(self, thread_id: str) -> None:
        """Unloads a thread that is to be archived or deleted, and waits for that."""
        while thread := await self.settled(thread_id):
            self.unload(thread)

    async def close(self) -> None:
        """Ends every turn. No status is announced, so that clients can carry on with the next daemon."""
        self.is_closing = True
        for task in list(self.in_transit.values()):
            task.cancel()
        for thread in list(self.threads.values()):
            thread.is_shut_down = True
            self.unload(thread)
        await self.tasks.wait(15)
        await self.tasks.wait(1)  # for the cleanup that unloading has begun
        await self.tasks.close()

    def announce_status(self, thread: Thread, status: e.Status | None = None) -> None:
        if not self.is_closing:
            self.news.publish(ThreadStatusChanged(thread.id, status or thread.state.status, thread))
        if status == "not_loaded" or not thread.state.active:
            if self._lull:
                self._lull.cancel()
            self._lull = asyncio.get_running_loop().call_later(_LULL_SECONDS, self._give_back_memory)

    def make_engine(self, thread: Thread) -> Engine:
        """The engine for a thread that this process has created or claimed."""
        from moorage.host.thread.local_engine import LocalEngine  # the whole agent, which no greeting need wait for

        return LocalEngine(self.services, thread)

    async def close_thread(self, thread: Thread) -> None:
        """Closes a thread that is being unloaded, while its log is still claimed."""
        await thread.close()

    def make_room(self, more: int = 0) -> None:
        """Unloads spare threads until `more` would fit the limit. Raises InvalidInputError if there are too few."""
        while (count := len(self.threads) + self._opening + more) > 1 and count > (
            limit := self.services.limits().max_loaded_threads
        ):
            if (spare := next((each for each in self.threads.values() if each.keepalive.is_spare), None)) is None:
                raise InvalidInputError(
                    f"the limit of {limit} loaded threads is reached, and each is working or has a viewer; "
                    "close some, or raise max_loaded_threads in config.toml"
                )
            self.unload(spare)

    async def _enforceable(self, config: Config, client: ClientContext, wanted: ThreadSettings) -> ThreadSettings:
        from moorage.host.thread.enforceable import enforceable  # a daemon that only serves the hub does without

        return await enforceable(self.services, config, client, wanted)

    async def _open(
        self,
        log: Log,
        state: ThreadState,
        config: Config,
        client: ClientContext,
        own: Callable[[Thread], Coroutine[Any, Any, None]],
        recovery: Callable[[ThreadState], Coroutine[Any, Any, Recover]],
        workspace: str | None = None,
    ) -> Thread:
        """Makes a thread, starts its required servers, has `own` write its first events, and opens it."""
        from moorage.host.thread.thread import Thread  # a daemon that only serves the hub does without

        thread = Thread(log, state, config, client, self.make_engine, self.announce_status, self.unload)
        self._opening += 1
        try:
            self.make_room()
            await self.services.patches.sweep()
            await thread.engine.prepare(workspace or state.settings.cwd)
            await own(thread)
            if state.active or state.questions or state.background:
                await thread.journal.submit(await recovery(state))
        except BaseException:
            thread.engine.stop()
            raise
        finally:
            self._opening -= 1
        self.threads[thread.id] = thread
        thread.open()
        return thread

    async def _unload(self, thread: Thread) -> None:
        from moorage.host.cleanup import clean_up_if_due  # a daemon that only serves the hub does without

        comes_back = thread.is_shut_down and thread.viewer_count  # with the next daemon
        await self.close_thread(thread)
        if thread.state.is_ephemeral:
            await stored.discard_spill(self.services, thread.id)
        else:
            await stored.release(self.services.store, thread.id, thread.journal.epoch)
        state = thread.state
        # Nobody is going to archive or delete a thread that is in no list.
        is_unlisted = not (state.is_ephemeral or state.is_archived or state.name or summarise(state).has_turns)
        if state.worktree and (state.is_ephemeral or state.is_archived or (is_unlisted and not comes_back)):
            await self.services.worktrees.release(state.worktree, self.threads, if_unchanged=is_unlisted)
        self._has_unloaded = True
        self.announce_status(thread, "not_loaded")
        self.tasks.start(clean_up_if_due(self.services))

    def _give_back_memory(self) -> None:
        """Returns what turns and unloaded threads have freed. That pauses the daemon, so it is left out in a turn."""
        from moorage.runtime.memory import give_back

        if not self.is_closing and not any(thread.state.active for thread in self.threads.values()):
            give_back(collects=self._has_unloaded)
            self._has_unloaded = False

    def _track(self, thread_id: str, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self.in_transit[thread_id] = task = self.tasks.start(work)
        task.add_done_callback(partial(self._end_transit, thread_id))
        return task

    def _end_transit(self, thread_id: str, done: asyncio.Task[Any]) -> None:
        if self.in_transit.get(thread_id) is done:  # an unloading can begin just as the loading ends
            del self.in_transit[thread_id]


def check_not_archived(state: ThreadState, is_allowed: bool) -> None:
    if state.is_archived and not is_allowed:
        command = f"moorage threads unarchive {state.id}"
        raise InvalidInputError(f"session {state.id} is archived. Run `{command}` to unarchive it first.")
