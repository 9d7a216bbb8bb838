"""The host of a node: it loads a thread as its owner where it can, and else as a mirror."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from moorage.config.load import Config
from moorage.domain import events as e
from moorage.domain.commands import Archive, Mutate, Rename
from moorage.domain.errors import MoorageError, NotFoundError, OwnedElsewhereError, StoreError
from moorage.domain.settings import ClientContext, SettingsChange
from moorage.domain.state import ThreadState
from moorage.host.cluster import messages as m
from moorage.host.cluster.handler import MessageHandler
from moorage.host.cluster.peers import OwnerGoneError, Peers
from moorage.host.cluster.poller import OwnershipPoller
from moorage.host.cluster.statuses import Statuses
from moorage.host.cluster.thread import SharedThread
from moorage.host.host import Host
from moorage.host.registry import IdempotentCreate, check_not_archived
from moorage.host.services import Services
from moorage.host.thread import stored
from moorage.host.thread.thread import Thread
from moorage.store.base import Log
from moorage.store.postgres.store import PostgresStore

_RETRY_SECONDS = 0.05
_SPARE_SECONDS = 10
_GOES_ON = "Node {} is stopping. This thread goes on, on another node. Resume it to follow it again."


class ClusterHost(Host):
    def __init__(self, services: Services, store: PostgresStore, nobody: Callable[[], ClientContext]) -> None:
        """`store` is open. `nobody` gives the client for a thread that is taken over with none."""
        super().__init__(services)
        self._store, self.lease, self._peers = store, store.lease, Peers(store)
        self._statuses = Statuses(self._peers, self._tell_of_elsewhere)
        self._survey = OwnershipPoller(self, self._peers, nobody)
        self.closing: dict[str, SharedThread] = {}
        """Those that are being unloaded, whose followers are still to hear the end."""
        self._lease_id = self.lease.id
        self.lease.on_change = self._lease_changed
        reception = MessageHandler(self, self._peers, self._statuses, self._survey)
        store.bus.on_message, store.bus.on_connected = reception.hear, reception.greet
        self.greeters.add(self._announce_role)
        self._lease_changed()
        self._survey.tasks.start(self._survey.run())

    @property
    def is_working(self) -> bool:
        """Also for the clients of other nodes, since no other may have their threads' workspace."""
        return super().is_working or any(each.followers for each in self.shared_threads())

    def shared_threads(self) -> list[SharedThread]:
        return [each for each in self._threads.values() if isinstance(each, SharedThread)]

    def status_of(self, thread_id: str) -> e.Status:
        elsewhere = self._statuses.elsewhere.get(thread_id)
        return elsewhere[1] if elsewhere and not self.find(thread_id) else super().status_of(thread_id)

    def statuses(self) -> dict[str, e.Status]:
        return {key: status for key, (_, status) in self._statuses.elsewhere.items()} | super().statuses()

    def known_nodes(self) -> set[str]:
        followers = {node for thread in self.shared_threads() for node in thread.followers}
        return followers | self._peers.called_nodes() | {node for node, _ in self._statuses.elsewhere.values()}

    def forget_nodes(self, nodes: set[str]) -> None:
        self._peers.give_up_on(nodes)
        for node in nodes:
            self._statuses.forget(node)
            for thread in self.shared_threads():
                thread.note_interest(node, None)

    def drain(self) -> int:
        """From now on each thread is handed over between turns. Returns how many are still to go."""
        self.lease.is_draining = True
        for thread in self.shared_threads():
            thread.review()
        ephemeral = sum(each.state.is_ephemeral and bool(each.state.active) for each in self._threads.values())
        shared = sum(each.is_owner or each.is_changing for each in self.shared_threads())
        return len(self._in_transit) + ephemeral + shared

    async def carry_on(self, client: ClientContext) -> None:
        """From now on, and for every node's threads."""
        self._survey.takes_stranded = True
        self._peers.survey_soon()

    def keep_to_own_clients(self) -> None:
        """For a process that ends with its client, and would take other people's turns with it."""
        self._survey.takes_threads = False

    async def resume_thread(
        self, client: ClientContext, thread_id: str, change: SettingsChange, *, even_archived: bool = False
    ) -> Thread:
        await self._level(thread_id)
        return await super().resume_thread(client, thread_id, change, even_archived=even_archived)

    async def read_thread(self, thread_id: str) -> tuple[ThreadState, e.Status]:
        await self._level(thread_id)
        return await super().read_thread(thread_id)

    async def read_log_end(self, thread_id: str) -> tuple[ThreadState, int]:
        await self._level(thread_id)
        return await super().read_log_end(thread_id)

    async def take_over(self, client: ClientContext, thread_id: str) -> Thread:
        return await self._settled(thread_id) or await self._begin_transit(
            thread_id, self._load_as_owner(client, thread_id, SettingsChange(), even_archived=True)
        )

    async def amend(self, thread_id: str, command: Rename | Archive) -> tuple[ThreadState, e.Status]:
        await self._at_owner(thread_id, m.Amend(command), partial(super().amend, thread_id, command))
        return await self.read_thread(thread_id)

    async def mutate_stored(self, thread_id: str, command: Mutate) -> ThreadState | None:
        with suppress(OwnedElsewhereError):
            return await super().mutate_stored(thread_id, command)
        return None

    async def delete_thread(self, thread_id: str, receipt: e.Mutated | None = None) -> None:
        await self._at_owner(thread_id, m.Delete(receipt), partial(super().delete_thread, thread_id, receipt))

    def announce(self, thread_id: str, change: Rename | Archive | None) -> None:
        super().announce(thread_id, change)
        self._peers.send(None, m.Amended(thread_id, change))

    async def owned(self, thread_id: str) -> SharedThread | None:
        """The store names this node as the owner a moment before it is ready."""
        thread = self.shared(thread_id) or await self._settled(thread_id)
        if isinstance(thread, SharedThread) and not thread.is_owner:
            await thread.role_settled()
        elif thread is None:  # if the store does name this node, no other could ever take the thread
            with suppress(MoorageError):
                await asyncio.shield(self._begin_transit(thread_id, self._store.disown(thread_id)))
        return thread if isinstance(thread, SharedThread) and thread.is_owner else None

    def shared(self, thread_id: str) -> SharedThread | None:
        return thread if isinstance(thread := self.find(thread_id), SharedThread) else None

    async def close(self) -> None:
        self.lease.is_draining = True
        await self._survey.tasks.close()
        for thread in self.shared_threads():
            if not thread.is_owner and thread.stop_mirroring():  # or a client would wait here for the end of a turn
                thread.tell(e.Notice(_GOES_ON.format(self.lease.name)))
                self._tell(thread, "not_loaded")
        await super().close()
        await self._peers.close()

    async def _level(self, thread_id: str) -> None:
        """What one node has acknowledged, every node shows. Without the store, a mirror shows what it has."""
        if (thread := self.shared(thread_id)) and not thread.is_owner and self.lease.id:
            with suppress(MoorageError):
                await thread.mirror.level_with((await self._store.place(thread_id)).seq)

    def _new_thread(
        self, log: Log, state: ThreadState, config: Config, client: ClientContext, *, is_owner: bool = True
    ) -> Thread:
        if state.is_ephemeral:
            return super()._new_thread(log, state, config, client)
        parts = (self._services, log, state, config, client, self._status_changed, self._unload)
        return SharedThread(*parts, peers=self._peers, is_owner=is_owner, on_role=self._announce_role)

    async def _create(
        self,
        client: ClientContext,
        config: Config,
        created: e.ThreadCreated,
        past: Sequence[e.Record],
        birth: IdempotentCreate | None,
    ) -> Thread:
        try:
            return await super()._create(client, config, created, past, birth)
        except StoreError:
            if birth and await self._store.places([birth.thread_id]):  # a twin of this request came first, elsewhere
                return await self.resume_thread(client, birth.thread_id, SettingsChange(), even_archived=True)
            raise

    async def _load(self, client: ClientContext, thread_id: str, change: SettingsChange, even_archived: bool) -> Thread:
        place = await self._store.place(thread_id)
        has_workspace = os.path.isdir(os.path.join(client.cwd, change.cwd) if change.cwd else place.cwd)
        if place.owner in (None, self.lease.id) and has_workspace and not self.lease.is_draining:
            with suppress(OwnedElsewhereError):
                return await self._load_as_owner(client, thread_id, change, even_archived)
        state = await stored.load(self._store, thread_id)
        check_not_archived(state, even_archived)
        thread = self._new_thread(self._store, state, self.config(client), client, is_owner=False)
        assert isinstance(thread, SharedThread)
        self._make_room(1)
        self._threads[thread_id] = thread
        thread.open()
        thread.observe(place)
        self._peers.survey_soon()
        self._tell(thread, state.status)
        await thread.change_settings(change, client.cwd)
        return thread

    async def _load_as_owner(
        self, client: ClientContext, thread_id: str, change: SettingsChange, even_archived: bool
    ) -> Thread:
        held = self.lease.id
        thread = await super()._load(client, thread_id, change, even_archived)
        if isinstance(thread, SharedThread) and held != self.lease.id:  # it was lost while the thread was loading
            thread.step_down()
        self._peers.send(None, m.Moved(thread_id))
        return thread

    def _unload(self, thread: Thread) -> None:
        if isinstance(thread, SharedThread) and self.find(thread.id) is thread:
            self.closing[thread.id] = thread
        super()._unload(thread)

    async def _unloaded(self, thread_id: str) -> None:
        """For archiving and deleting, which close the thread on every node."""
        if isinstance(thread := await self._settled(thread_id), SharedThread):
            for follower in thread.followers.values():
                follower.closes_mirror = True
        await super()._unloaded(thread_id)

    async def _at_owner(self, thread_id: str, order: m.Amend | m.Delete, here: Callable[[], Awaitable[object]]) -> None:
        loop = asyncio.get_running_loop()
        give_up, may_be_done = loop.time() + self.lease.seconds + _SPARE_SECONDS, False
        while True:
            try:
                is_local = (found := self.find(thread_id)) and found.state.is_ephemeral
                owner = None if is_local else (await self._store.place(thread_id)).owner
                if owner is None or owner == self.lease.id:
                    await here()
                    return
                await self._peers.call(owner, thread_id, order)
                if thread := self.shared(thread_id):
                    await thread.mirror.settled()
                return
            except NotFoundError:
                if may_be_done and isinstance(order, m.Delete):
                    return
                raise
            except (OwnedElsewhereError, OwnerGoneError) as error:
                may_be_done |= isinstance(error, OwnerGoneError)
                if loop.time() > give_up:
                    raise
            await asyncio.sleep(_RETRY_SECONDS)

    def _tell(self, thread: Thread, status: e.Status) -> None:
        super()._tell(thread, status)
        if isinstance(thread, SharedThread) and thread.is_owner:
            self._statuses.announce(thread.id, status)
        if status == "not_loaded" and (closed := self.closing.pop(thread.id, None)) and closed.is_owner:
            self._peers.send(None, m.Moved(thread.id))

    def _announce_role(self, thread: Thread) -> None:
        if isinstance(thread, SharedThread):
            self._statuses.announce(thread.id, thread.state.status if thread.is_owner else "not_loaded")

    def _tell_of_elsewhere(self, thread_id: str, status: e.Status) -> None:
        if not self.find(thread_id):
            for onlooker in self.onlookers:
                onlooker(thread_id, status)

    def _lease_changed(self) -> None:
        if self.lease.id:
            self._services.spawner.end_commands_at(self.lease.deadline)
        if self.lease.id != self._lease_id:
            self._lease_id = self.lease.id
            self._store.bus.review()
            self._peers.give_up_on(self._peers.called_nodes())
            for thread in self.shared_threads():
                thread.step_down()
            self._survey.forget_tries()
            self._peers.survey_soon()
