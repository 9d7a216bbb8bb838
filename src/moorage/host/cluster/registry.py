"""The loaded threads of a node, which loads each as its owner where it can, and otherwise as a mirror."""

import asyncio
import os
from contextlib import suppress
from functools import partial

from moorage.config.load import Config
from moorage.domain import events as e
from moorage.domain.commands import ChangeSettings
from moorage.domain.errors import MoorageError, OwnedElsewhereError, StoreError
from moorage.domain.settings import ClientContext, SettingsChange
from moorage.host.cluster import messages as m
from moorage.host.cluster.peers import Peers
from moorage.host.cluster.role import Role
from moorage.host.cluster.routing_engine import RoutingEngine
from moorage.host.cluster.statuses import RemoteStatuses
from moorage.host.cluster.watching import RemoteWatching
from moorage.host.news import ThreadStatusChanged
from moorage.host.registry import IdempotentCreate, ThreadRegistry, check_not_archived
from moorage.host.services import Services
from moorage.host.thread import stored
from moorage.host.thread.beginning import Parent
from moorage.host.thread.engine import Engine
from moorage.host.thread.thread import Thread


class ClusterRegistry(ThreadRegistry):
    """Gives every stored thread a RoutingEngine, and so a role. An ephemeral thread stays local, and has none."""

    def __init__(self, services: Services, peers: Peers) -> None:
        super().__init__(services)
        self._peers, self._store = peers, peers.store
        self.statuses = RemoteStatuses(peers, self._announce_remote_status)
        self.watching = RemoteWatching(peers, services.watchers, self.news, self._runs_here)
        self.closing: dict[str, Role] = {}
        """The threads that are being unloaded, whose followers are still to hear the end."""

    def role(self, thread_id: str) -> Role | None:
        return _role_of(self.threads.get(thread_id))

    def roles(self) -> list[Role]:
        return list(filter(None, map(_role_of, self.threads.values())))

    async def owned(self, thread_id: str) -> Role | None:
        """The thread's role if this node owns it. It waits, since the store names a new owner before that is ready."""
        thread = self.threads.get(thread_id) or await self.settled(thread_id)
        if (role := _role_of(thread)) and not role.is_owner:
            await role.settled()
        elif thread is None:  # if the store does name this node, no other could ever take the thread
            with suppress(MoorageError):
                await asyncio.shield(self.begin_transit(thread_id, self._store.disown(thread_id)))
        return role if role and role.is_owner else None

    def known_nodes(self) -> set[str]:
        """The other nodes of which this one holds something: a follower, a call, a status or a watcher."""
        followers = {node for role in self.roles() for node in role.followers}
        owners = {node for node, _ in self.statuses.elsewhere.values()}
        return followers | self._peers.called_nodes() | owners | self.services.watchers.elsewhere.keys()

    def forget_nodes(self, nodes: set[str]) -> None:
        self._peers.give_up_on(nodes)
        for node in nodes:
            self.statuses.forget(node)
            self.services.watchers.elsewhere.pop(node, None)
            for role in self.roles():
                role.note_interest(node, None)

    async def take_over(self, client: ClientContext, thread_id: str) -> Thread:
        """Loads a thread that has work and no owner."""
        return await self.settled(thread_id) or await self.begin_transit(
            thread_id, self._load_as_owner(client, thread_id, SettingsChange(), even_archived=True)
        )

    async def create(
        self,
        client: ClientContext,
        config: Config,
        created: e.ThreadCreated,
        parent: Parent | None,
        idempotent: IdempotentCreate | None,
        thread_id: str,
    ) -> Thread:
        try:
            thread = await super().create(client, config, created, parent, idempotent, thread_id)
        except StoreError:
            if not (idempotent and await self._store.ownerships([idempotent.thread_id])):
                raise
            # The same request came before, on another node.
            load = partial(self.load, client, idempotent.thread_id, SettingsChange(), even_archived=True)
            return await self.settled(idempotent.thread_id) or await asyncio.shield(
                self.begin_transit(idempotent.thread_id, load())
            )
        if role := _role_of(thread):
            role.announce()
        return thread

    async def load(self, client: ClientContext, thread_id: str, change: SettingsChange, even_archived: bool) -> Thread:
        found, lease = await self._store.ownership(thread_id), self._peers.lease
        has_workspace = self.services.has_workspace(os.path.join(client.cwd, change.cwd) if change.cwd else found.cwd)
        if found.owner in (None, lease.id) and has_workspace and not lease.is_draining:
            with suppress(OwnedElsewhereError):
                return await self._load_as_owner(client, thread_id, change, even_archived)
        state = await stored.load(self._store, thread_id)
        check_not_archived(state, even_archived)
        as_mirror = partial(RoutingEngine, self.services, self._peers, self.statuses, is_owner=False)
        config = Config(self.services.home, client)
        if (present := await stored.present_settings(self._store, state, config)) != state.settings:
            with suppress(OwnedElsewhereError):  # then the owner is seeing to it
                state = await stored.amend(self._store, thread_id, ChangeSettings(present))
        thread = Thread(self._store, state, config, client, as_mirror, self.announce_status, self.unload)
        self.make_room(1)
        self.threads[thread_id] = thread
        thread.open()
        if role := _role_of(thread):
            role.observe(found)
        self._peers.poll_soon()
        self.announce_status(thread)
        await thread.engine.change_settings(change, client.cwd)
        return thread

    def unload(self, thread: Thread) -> None:
        if (role := self.role(thread.id)) and role.thread is thread:
            self.closing[thread.id] = role
        super().unload(thread)

    async def unload_everywhere(self, thread_id: str) -> None:
        if role := _role_of(await self.settled(thread_id)):
            for follower in role.followers.values():
                follower.closes_mirror = True
        await super().unload_everywhere(thread_id)

    def announce_status(self, thread: Thread, status: e.Status | None = None) -> None:
        super().announce_status(thread, status)
        if (role := _role_of(thread)) and role.is_owner:
            self.statuses.announce(thread.id, status or thread.state.status, at_once=bool(role.followers))
        elif status == "not_loaded":
            self.statuses.note_mirror_unloaded(thread.id)
        if status == "not_loaded" and (closed := self.closing.pop(thread.id, None)) and closed.is_owner:
            self._peers.send(None, m.Moved(thread.id))

    def make_engine(self, thread: Thread) -> Engine:
        if thread.state.is_ephemeral:
            return super().make_engine(thread)
        return RoutingEngine(self.services, self._peers, self.statuses, thread, is_owner=True)

    async def close_thread(self, thread: Thread) -> None:
        await super().close_thread(thread)
        if role := _role_of(thread):
            await role.followers_gone()

    async def _load_as_owner(
        self, client: ClientContext, thread_id: str, change: SettingsChange, even_archived: bool
    ) -> Thread:
        held = self._peers.lease.id
        thread = await super().load(client, thread_id, change, even_archived)
        if (role := _role_of(thread)) and held != self._peers.lease.id:  # it was lost while the thread was loading
            role.step_down()
        self._peers.send(None, m.Moved(thread_id))
        return thread

    def _runs_here(self, thread_id: str) -> bool:
        return thread_id in self.threads and self.threads[thread_id].engine.runs_here

    def _announce_remote_status(self, thread_id: str, status: e.Status) -> None:
        if thread_id not in self.threads and thread_id not in self.closing:
            self.news.publish(ThreadStatusChanged(thread_id, status, None))


def _role_of(thread: Thread | None) -> Role | None:
    return thread.engine.role if thread and isinstance(thread.engine, RoutingEngine) else None
