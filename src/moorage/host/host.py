"""The fronts' only door: starting, loading, forking and listing threads, and the state of the pool.

A daemon that only serves the hub never loads the rest, so that is imported where it is first used.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec.structs import replace

from moorage.domain import events as e
from moorage.domain.commands import Archive, Mutate, Recover, Rename, decide
from moorage.domain.errors import MoorageError
from moorage.domain.forks import inherited
from moorage.domain.ids import now_ms
from moorage.domain.settings import ClientContext, ClientTool, SettingsChange
from moorage.domain.state import Summary, ThreadState, apply, fold
from moorage.host.hub.leases import Agent, HubLeases
from moorage.host.hub.target import Target
from moorage.host.registry import IdempotentCreate, ThreadRegistry
from moorage.host.services import Services
from moorage.host.thread import settings, stored
from moorage.pool.holder import Holder
from moorage.runtime.tasks import Tasks
from moorage.store.base import Deletion
from moorage.store.base import Query as Query
from moorage.wire.codec import valid_text

if TYPE_CHECKING:
    from moorage.auth.logins import Logins
    from moorage.host.client_command import ClientCommand
    from moorage.host.servers.editor import EditorList
    from moorage.host.servers.leases import LeaseSet, Offer
    from moorage.host.status import Status
    from moorage.host.thread.thread import Thread

T = TypeVar("T")


class Host(ThreadRegistry):
    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._errands = Tasks()
        self.home_directory = services.home
        self.started_ms = now_ms()
        self.listeners: set[Callable[[str, Rename | Archive | None], None]] = set()
        """Told when a thread has been amended, or with None, deleted."""
        self.onlookers: set[Callable[[str, e.Status], None]] = set()
        """Told of the status of threads that are loaded only on other nodes."""
        self.reloaders: set[Callable[[], None]] = set()
        """Told to read their servers' configuration again."""

    @property
    def home(self) -> str:
        return valid_text(str(self._services.home))

    @property
    def logins(self) -> Logins:
        return self._services.logins

    @property
    def is_working(self) -> bool:
        return bool(self._in_transit or self._errands) or any(thread.state.active for thread in self._threads.values())

    def status_of(self, thread_id: str) -> e.Status:
        return thread.state.status if (thread := self.find(thread_id)) else "not_loaded"

    def statuses(self) -> dict[str, e.Status]:
        """Of every loaded thread."""
        return {key: thread.state.status for key, thread in self._threads.items()}

    async def start_thread(
        self,
        client: ClientContext,
        change: SettingsChange,
        source: str,
        *,
        tools: tuple[ClientTool, ...] = (),
        ephemeral: bool = False,
        birth: IdempotentCreate | None = None,
    ) -> Thread:
        config = self.config(client)
        chosen = settings.changed(config.defaults, replace(change, cwd=change.cwd or ""), config, client.cwd)
        return await self._create(
            client, config, e.ThreadCreated(chosen, source, None, None, tools, ephemeral), [], birth
        )

    async def fork_thread(
        self,
        client: ClientContext,
        parent_id: str,
        change: SettingsChange,
        source: str,
        last_turn_id: str | None,
        *,
        before_turn_id: str | None = None,
        ephemeral: bool = False,
        birth: IdempotentCreate | None = None,
    ) -> Thread:
        config, records = self.config(client), await self._read(parent_id)
        with stored.folding(parent_id):
            parent = fold(parent_id, records)
        chosen = settings.changed(parent.settings, change, config, client.cwd)
        created = e.ThreadCreated(chosen, source, parent_id, parent.lineage, parent.client_tools, ephemeral)
        return await self._create(
            client, config, created, inherited(parent, records, last_turn_id, before_turn_id), birth
        )

    async def amend(self, thread_id: str, command: Rename | Archive) -> tuple[ThreadState, e.Status]:
        """Loads nothing. Archiving unloads the thread, which interrupts its turn."""
        work: asyncio.Task[Any]
        thread = await self._settled(thread_id)
        if thread and decide(thread.state, command) == [e.ThreadArchived(True)]:
            thread = None
            await self._unloaded(thread_id)
        if thread:
            work = self._tasks.start(thread.submit(command))
        else:
            work = self._begin_transit(thread_id, stored.amend(self._services.store, thread_id, command))
        state = await self._announced(work, thread_id, command)
        return (thread.state, thread.state.status) if thread else (state, "not_loaded")

    async def mutate_stored(self, thread_id: str, command: Mutate) -> ThreadState | None:
        """None, with nothing done, if the thread is loaded. Its fences count as they will once it is."""
        if await self._settled(thread_id):
            return None
        work = stored.amend(self._services.store, thread_id, Recover(), command)
        return await asyncio.shield(self._begin_transit(thread_id, work))

    async def delete_thread(self, thread_id: str, receipt: e.Mutated | None = None) -> None:
        thread = await self._settled(thread_id)
        await self._unloaded(thread_id)
        is_stored = not (thread and thread.state.is_ephemeral)
        work = stored.delete(self._services, thread_id, receipt) if is_stored else asyncio.sleep(0)
        await self._announced(self._begin_transit(thread_id, work), thread_id, None)

    async def deletion(self, thread_id: str) -> Deletion | None:
        await self._settled(thread_id)
        return await self._services.store.deletion(thread_id)

    def digest(self, *parts: object) -> str:
        """Keyed, since a request may hold secrets."""
        return blake2b(
            msgspec.json.encode(parts, order="sorted"), key=self._services.store.secret, digest_size=16
        ).hexdigest()

    def editor_servers(self, entries: Any) -> EditorList:
        return self._services.editor_specs.read(entries)

    def editor_urls(self, name: str) -> list[str]:
        return self._services.editor_specs.urls_of(name)

    def announce(self, thread_id: str, change: Rename | Archive | None) -> None:
        for listener in self.listeners:
            listener(thread_id, change)

    async def carry_on(self, client: ClientContext) -> None:
        """Loads the threads whose queues an earlier daemon left."""
        for thread_id in await self._services.store.with_waiting_input():
            with suppress(MoorageError):
                await self.resume_thread(client, thread_id, SettingsChange())

    async def read_thread(self, thread_id: str) -> tuple[ThreadState, e.Status]:
        if thread := self.find(thread_id):
            return thread.state, thread.state.status
        state = await stored.load(self._services.store, thread_id)
        if not await self._services.store.is_owned(thread_id):
            for event in decide(state, Recover()):  # shown as it will be once it is loaded
                apply(state, e.Record(state.seq + 1, state.updated_ms, event))
        return state, self.status_of(thread_id)

    async def read_log_end(self, thread_id: str) -> tuple[ThreadState, int]:
        """The state with nothing closed for show, and how far the log goes."""
        thread = self.find(thread_id)
        state = thread.state if thread else await stored.load(self._services.store, thread_id)
        return state, state.seq

    async def read_log(self, thread_id: str, after: int, limit: int) -> list[e.Record]:
        """Raises NotFoundError if there is nothing."""
        if thread := self.find(thread_id):
            return await thread.journal.read(after, limit)
        return await stored.read(self._services.store, thread_id, after, limit)

    async def list_threads(self, query: Query) -> list[tuple[Summary, e.Status]]:
        summaries = await self._services.store.list_threads(query)
        return [(each, self.status_of(each.id)) for each in summaries]

    async def offers(self, client: ClientContext, only: str | None) -> list[Offer]:
        from moorage.host.servers import client_leases

        return await client_leases.offers(self._services, client, only)

    def visit(self, client: ClientContext, holder: Holder) -> LeaseSet:
        from moorage.host.servers import client_leases

        return client_leases.client_leases(self._services, client, holder)

    def holding(self, client: ClientContext, target: Target, agent: Agent, pid: int | None) -> HubLeases:
        return HubLeases(self._services, client, target, agent, pid)

    def command(self, *, has_input: bool, terminal: tuple[int, int] | None) -> ClientCommand:
        from moorage.host.client_command import ClientCommand

        return ClientCommand(self._services, has_input=has_input, terminal=terminal)

    def reload_servers(self) -> None:
        """Every thread, and every client of the hub, reads its own configuration again."""
        self._services.pool.forget_failures()
        for thread in self._threads.values():
            thread.reload_servers()
        for reload in self.reloaders:
            reload()
        self._services.pool.renew_outdated()

    def restart_server(self, name: str) -> int:
        return self._services.pool.restart(name)

    def see_through(self, work: Coroutine[Any, Any, None]) -> None:
        """For what has a deadline of its own, and should be finished even if its client leaves."""
        self._errands.start(work)

    async def status(self, client: ClientContext | None) -> Status:
        from moorage.host.status import status

        return await status(self._services, self._threads.values(), client)

    async def close(self) -> None:
        self._errands.cancel()
        await super().close()

    def _announced(self, work: asyncio.Task[T], thread_id: str, command: Rename | Archive | None) -> asyncio.Future[T]:
        """Whoever waits for the result wakes first, so that their reply goes out ahead of the news."""

        def announce(_: object) -> None:
            if not work.cancelled() and not work.exception():
                self.announce(thread_id, command)

        result = asyncio.shield(work)
        work.add_done_callback(announce)
        return result

    async def _read(self, thread_id: str) -> list[e.Record]:
        if (thread := self.find(thread_id)) and thread.state.is_ephemeral:
            return await thread.journal.read(0, None)
        return await stored.read(self._services.store, thread_id)
