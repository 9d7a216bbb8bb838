"""Which threads are in memory, and their way in and out."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from msgspec.structs import replace

from moorage.config.load import Config
from moorage.domain import events as e
from moorage.domain.commands import ChangeSettings, Recover
from moorage.domain.errors import InvalidInputError, NotFoundError
from moorage.domain.ids import new_id, now_ms
from moorage.domain.settings import ClientContext, SettingsChange
from moorage.domain.state import ThreadState, fold, summarise
from moorage.host.services import Services
from moorage.host.thread import settings, stored
from moorage.host.thread.memory_log import MemoryLog
from moorage.runtime.tasks import Tasks
from moorage.store.base import Log

if TYPE_CHECKING:
    from moorage.host.thread.thread import Thread

_LULL_SECONDS = 1

T = TypeVar("T")
Watcher = Callable[["Thread", e.Status], None]


class IdempotentCreate(NamedTuple):
    """For a thread whose id follows from the request for it, so that repeating the request makes no second one."""

    thread_id: str
    digest: str
    events: Sequence[e.Event] = ()


class ThreadRegistry:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._threads: dict[str, Thread] = {}
        self._in_transit: dict[str, asyncio.Task[Any]] = {}
        self._tasks = Tasks()
        self._opening = 0
        self._lull: asyncio.TimerHandle | None = None
        self.is_closing = False
        self.watchers: set[Watcher] = set()
        """Told of each change of a loaded thread's status; "not_loaded" is the last."""
        self.greeters: set[Callable[[Thread], None]] = set()
        """Told of each new thread."""

    def config(self, client: ClientContext) -> Config:
        return Config(self._services.home, client)

    def find(self, thread_id: str) -> Thread | None:
        return self._threads.get(thread_id)

    def loaded(self, thread_id: str) -> Thread:
        if (thread := self.find(thread_id)) is None:
            raise NotFoundError(f"thread not found: {thread_id}; if it is stored, resume it first")
        return thread

    def loaded_ids(self) -> list[str]:
        return list(self._threads)

    async def resume_thread(
        self, client: ClientContext, thread_id: str, change: SettingsChange, *, even_archived: bool = False
    ) -> Thread:
        """A loaded thread keeps the environment and configuration that it was loaded with, if it has any."""
        if thread := await self._settled(thread_id):
            check_not_archived(thread.state, even_archived)
            if thread.client.is_absent and not client.is_absent:
                thread.hand_back(self.config(client), client)
            thread.wake_queue()
            await thread.change_settings(change, client.cwd)
            return thread
        return await asyncio.shield(
            self._begin_transit(thread_id, self._load(client, thread_id, change, even_archived))
        )

    async def still_loaded(self, client: ClientContext, thread: Thread) -> Thread:
        """For a caller that has waited since it resumed the thread."""
        if self.find(thread.id) is thread:
            return thread
        return await self.resume_thread(client, thread.id, SettingsChange(), even_archived=thread.state.is_archived)

    async def close(self) -> None:
        """Ends every turn. Watchers are not told, so that their clients can carry on with the next daemon."""
        self.is_closing = True
        self.watchers.clear()
        for task in list(self._in_transit.values()):
            task.cancel()
        for thread in list(self._threads.values()):
            self._unload(thread)
        await self._tasks.wait(15)
        await self._tasks.wait(1)  # for the tidying that unloading has begun
        await self._tasks.close()

    async def _settled(self, thread_id: str) -> Thread | None:
        while thread_id in self._in_transit:
            await asyncio.wait([self._in_transit[thread_id]])
        return self.find(thread_id)

    async def _unloaded(self, thread_id: str) -> None:
        while thread := await self._settled(thread_id):
            self._unload(thread)

    async def _create(
        self,
        client: ClientContext,
        config: Config,
        created: e.ThreadCreated,
        past: Sequence[e.Record],
        birth: IdempotentCreate | None,
    ) -> Thread:
        if birth:
            if await self._settled(birth.thread_id):  # a twin of this request came first
                return self.loaded(birth.thread_id)
            created = replace(created, request_digest=birth.digest)
            past = [*past, *(e.Record(0, now_ms(), event) for event in birth.events)]
        records = [e.Record(1, now_ms(), created), *(replace(each, seq=seq) for seq, each in enumerate(past, 2))]
        state = fold(birth.thread_id if birth else new_id(), records)

        async def store(thread: Thread) -> None:
            if not state.is_ephemeral:
                thread.journal.epoch = await self._services.store.create(summarise(state), records)

        log = MemoryLog(records) if state.is_ephemeral else self._services.store
        thread = await asyncio.shield(self._begin_transit(state.id, self._open(log, state, config, client, store)))
        for greet in self.greeters:
            greet(thread)
        return thread

    async def _load(self, client: ClientContext, thread_id: str, change: SettingsChange, even_archived: bool) -> Thread:
        config = self.config(client)
        epoch = await self._services.store.claim(thread_id)
        try:
            state = await stored.load(self._services.store, thread_id)
            check_not_archived(state, even_archived)
            kept = state.settings
            if not kept.model:  # it was made before any model was configured
                kept = replace(kept, model=config.defaults.model, provider=config.defaults.provider)
            wanted = settings.changed(kept, change, config, client.cwd)

            async def adopt(thread: Thread) -> None:
                thread.journal.epoch = epoch
                await thread.journal.submit(ChangeSettings(wanted))

            thread = await self._open(self._services.store, state, config, client, adopt, wanted.cwd)
        except BaseException:
            await stored.release(self._services.store, thread_id, epoch)
            raise
        self._tell(thread, thread.state.status)
        return thread

    async def _open(
        self,
        log: Log,
        state: ThreadState,
        config: Config,
        client: ClientContext,
        own: Callable[[Thread], Coroutine[Any, Any, None]],
        workspace: str | None = None,
    ) -> Thread:
        thread = self._new_thread(log, state, config, client)
        self._opening += 1
        try:
            self._make_room()
            thread.servers.move_to(workspace or state.settings.cwd)
            await thread.servers.start_required()
            await own(thread)
            if state.active or state.questions:
                await thread.journal.submit(Recover())
        except BaseException:
            thread.servers.release()
            raise
        finally:
            self._opening -= 1
        self._threads[thread.id] = thread
        thread.open()
        return thread

    def _new_thread(self, log: Log, state: ThreadState, config: Config, client: ClientContext) -> Thread:
        from moorage.host.thread.thread import Thread  # a daemon that only serves the hub does without

        return Thread(self._services, log, state, config, client, self._status_changed, self._unload)

    def _status_changed(self, thread: Thread) -> None:
        self._tell(thread, thread.state.status)

    def _make_room(self, more: int = 0) -> None:
        while (count := len(self._threads) + self._opening + more) > 1 and count > (
            limit := self._services.limits().max_loaded_threads
        ):
            if (spare := next((each for each in self._threads.values() if each.awaits_unloading), None)) is None:
                raise InvalidInputError(
                    f"the limit of {limit} loaded threads is reached, and each is working or has a viewer; "
                    "close some, or raise max_loaded_threads in config.toml"
                )
            self._unload(spare)

    def _unload(self, thread: Thread) -> None:
        from moorage.host.cleanup import clean_up_if_due  # a daemon that only serves the hub does without

        async def unload() -> None:
            await thread.close()
            if thread.state.is_ephemeral:
                await stored.discard_spill(self._services, thread.id)
            else:
                await stored.release(self._services.store, thread.id, thread.journal.epoch)
            self._tell(thread, "not_loaded")
            self._tasks.start(clean_up_if_due(self._services))
            if self._lull:
                self._lull.cancel()
            self._lull = asyncio.get_running_loop().call_later(_LULL_SECONDS, self._give_back_memory)

        if self._threads.get(thread.id) is thread:
            del self._threads[thread.id]
            self._track(thread.id, unload())

    def _give_back_memory(self) -> None:
        """It pauses the daemon for a moment, so not during a turn, whose own garbage will bring on a collection."""
        from moorage.runtime.memory import give_back

        if not self.is_closing and not any(thread.state.active for thread in self._threads.values()):
            give_back()

    def _begin_transit(self, thread_id: str, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """The host owns the work, so a client that leaves halfway cannot leave a thread half loaded."""
        if self.is_closing:
            work.close()
            raise InvalidInputError("moorage is shutting down; try again in a moment")
        return self._track(thread_id, work)

    def _track(self, thread_id: str, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        def forget(done: asyncio.Task[T]) -> None:
            if self._in_transit.get(thread_id) is done:  # an unloading can begin just as the loading ends
                del self._in_transit[thread_id]

        self._in_transit[thread_id] = task = self._tasks.start(work)
        task.add_done_callback(forget)
        return task

    def _tell(self, thread: Thread, status: e.Status) -> None:
        for watcher in self.watchers:
            watcher(thread, status)


def check_not_archived(state: ThreadState, is_allowed: bool) -> None:
    if state.is_archived and not is_allowed:
        raise InvalidInputError(f"session {state.id} is archived. Unarchive it first, with thread/unarchive")
