"""The leases of one agent behind the hub."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from moorage.domain.errors import InvalidInputError, MoorageError, ServerError
from moorage.domain.events import ServerNews
from moorage.domain.settings import ClientContext, ServerDefinition
from moorage.host.hub.target import Target, is_single, servers_of
from moorage.host.servers.held import HeldLeases
from moorage.host.services import Services
from moorage.pool.holder import Caller, Serve
from moorage.pool.lease import Lease
from moorage.process import tree
from moorage.runtime.tasks import Tasks
from moorage.wire.mcp import LIST_ROOTS, JsonObject, can_serve

FIRST_LISTING_SECONDS = 5
"""How long a list of all servers waits for one without a catalog. Agents give a server ten seconds or more."""


class Agent(Protocol):
    """The MCP client behind the hub."""

    @property
    def name(self) -> str: ...

    async def serve(self, method: str, params: JsonObject) -> JsonObject:
        """Answers a server's request that cannot be traced to one call."""

    def hear(self, news: ServerNews) -> None: ...

    def remember_use(self, server: str, holds_state: bool) -> None:
        """Has `HubLeases.recall_use` called with the same arguments in the next daemon, if this one goes."""


class HubLeases(HeldLeases):
    """One agent's servers and its leases on them, which follow its roots and its sampling capability."""

    def __init__(
        self, services: Services, client: ClientContext, target: Target, agent: Agent, pid: int | None
    ) -> None:
        """`pid` is that of the agent's relay, if it has one."""
        super().__init__()
        self._services, self._client, self.target, self._agent, self._pid = services, client, target, agent, pid
        self.sharing_on = True
        self.capabilities: JsonObject = {}
        """The agent's roots and sampling capability, as far as they are known. Roots not yet asked for are None."""
        self.has_roots = False
        self.log_level: str | None = None
        self._servers: dict[str, ServerDefinition] | None = None
        self._chosen: dict[str, ServerDefinition] = {}
        """The entry from which each lease was last taken."""
        self._used: dict[str, bool] = {}
        """The servers that the agent has called, and whether each then held its state."""
        self._fingerprint: tuple[object, ...] = ()
        self._waited_for: set[str] = set()
        self._tasks = Tasks()
        self._is_released = False

    @property
    def label(self) -> str:
        return f"agent {self._agent.name}" + (f" (pid {self._pid})" if self._pid else "")

    @property
    def servers(self) -> dict[str, ServerDefinition]:
        return self.reload() if self._servers is None else self._servers

    def serving(self, server: str) -> Serve:
        return self._agent.serve

    def tell(self, news: ServerNews) -> None:
        self._agent.hear(news)

    def reload(self) -> dict[str, ServerDefinition]:
        """Reads the agent's servers again. Once it has some, a file that is being edited does not take them away."""
        if (fingerprint := self._services.pool.fingerprint_of(self._client.cwd)) != self._fingerprint:
            self._fingerprint, self._chosen = fingerprint, {}
        if self._servers is not None and self.target.command:
            return self._servers
        try:
            servers, self.sharing_on = servers_of(self.target, self._services.home, self._client)
        except MoorageError:
            if self._servers is None:
                raise
            return self._servers
        if self._servers is None and self._pid:
            self._refuse_a_loop(servers, self._pid)
        self._servers = servers
        for name in self.leases.keys() - servers.keys():
            self._retire(self.leases.pop(name))
        return servers

    def has_changed(self) -> bool:
        """Reloads, and returns whether the servers differ. It does nothing before their first use."""
        return (before := self._servers) is not None and self.reload() != before

    async def lease(self, name: str) -> Lease:
        """Returns the lease on a server, once that has a catalog.

        Only an older server's process depends on the agent's capabilities, so the server's era is found out first.
        """
        has_offered = False
        while True:
            lease = self.leases.get(name)
            catalog = lease.catalog if lease else None
            # Never back to a plain lease: two catalogs that disagree about the era would make this go round.
            is_older = catalog and not catalog.greeting.is_stateless
            is_told = lease and (lease.definition.client_capabilities or is_older)
            capabilities = self._capabilities_for(lease) if lease and is_told else {}
            if (
                not lease
                or lease.definition.client_capabilities != capabilities
                or self._chosen.get(name) is not self.servers.get(name)
            ):
                lease, catalog = self._take(name, capabilities), None
            lease.has_roots = self.has_roots
            if catalog and (has_offered or not _awaits_offer(lease)):
                return lease
            try:
                has_offered = bool(catalog)
                await (lease.wait_until_running("offering it roots") if catalog else lease.wait_for_catalog())
            except ServerError:
                if self.leases.get(name) is lease and lease.definition.client_capabilities == self.capabilities:
                    raise
                self._take(name, self.capabilities)  # it may need roots to start

    async def at_hand(self, on_late: Callable[[str], None]) -> dict[str, Lease]:
        """The leases that have a catalog soon. `on_late` is given the name of each that gets one afterwards."""
        if is_single(self.target):
            return {name: await self.lease(name) for name in self.servers}
        attempts = {name: self._tasks.start(self._try(name)) for name in self.servers}
        if patient := [task for name, task in attempts.items() if name not in self._waited_for]:
            await asyncio.wait(patient, timeout=FIRST_LISTING_SECONDS)
        await asyncio.sleep(0)
        for name, task in attempts.items():
            if name in self._waited_for and not task.done():
                task.cancel()  # an earlier attempt will report
            elif not task.done():
                self._waited_for.add(name)
                task.add_done_callback(partial(self._came_late, name, on_late))
        return {name: lease for name in self.servers if (lease := self.leases.get(name)) and lease.catalog}

    def set_roots(self, result: JsonObject) -> None:
        roots = found if isinstance(found := result.get("roots"), list) else []
        if self.capabilities.get("roots") not in (None, roots):
            for lease in self.leases.values():
                if lease.slot.is_private and lease.slot.connection and lease.group.asks_for_roots:
                    lease.slot.connection.lacks_roots = True
        self._declare("roots", roots)

    def defer_roots(self) -> None:
        """Notes that the agent has roots, but can be asked for them only within a call, at the cost of a round."""
        if "roots" not in self.capabilities:
            self._declare("roots", None)

    def set_sampling(self, capability: JsonObject) -> None:
        if "sampling" not in self.capabilities:
            self._declare("sampling", capability)

    async def with_roots(self, lease: Lease, caller: Caller) -> Lease:
        """The lease for a call, which is another if the server turns out to use the roots that were deferred."""
        if not _needs_roots(lease) or not can_serve(caller.capabilities or {}, LIST_ROOTS, {}):
            return lease
        if self.capabilities.get("roots") is None:
            self.set_roots(await caller.serve(LIST_ROOTS, {}))
        return await self.lease(lease.definition.name)

    def note_use(self, lease: Lease) -> None:
        """Notes a call, so that the agent can be told if the server's state goes with the daemon."""
        name, holds_state = lease.definition.name, lease.slot.holds_state
        if self._used.get(name) != holds_state:
            self._used[name] = holds_state
            self._agent.remember_use(name, holds_state)

    def recall_use(self, server: str, holds_state: bool) -> None:
        self._used[server] = holds_state

    def set_log_level(self, level: str) -> None:
        self.log_level = level
        for lease in self.leases.values():
            lease.set_log_level(level)

    def let_go(self) -> None:
        """Releases every lease. Later requests take new ones."""
        super().release()
        self.leases, self._retired = {}, []

    def release(self) -> None:
        self._is_released = True
        self._tasks.cancel()
        self.let_go()

    def _declare(self, name: str, value: object) -> None:
        self.capabilities = dict(sorted((self.capabilities | {name: value}).items()))  # it is part of the sharing key

    def _capabilities_for(self, lease: Lease) -> JsonObject:
        """What a server is told that the agent has. Roots go only to one that has asked, and so split no other."""
        if "roots" in lease.definition.client_capabilities or _needs_roots(lease):
            return self.capabilities
        return {name: value for name, value in self.capabilities.items() if name != "roots"}

    async def _try(self, name: str) -> bool:
        with suppress(MoorageError):
            return bool(await self.lease(name))
        return False

    def _came_late(self, name: str, on_late: Callable[[str], None], attempt: asyncio.Task[bool]) -> None:
        if not attempt.cancelled() and not attempt.exception() and attempt.result():
            self._waited_for.discard(name)
            on_late(name)

    def _take(self, name: str, capabilities: JsonObject) -> Lease:
        if self._is_released or name not in self.servers:
            raise InvalidInputError(f"MCP server '{name}' is no longer configured.")
        held, entry = self.leases.get(name), self.servers[name]
        lease = self._services.pool.lease(
            replace(entry, client_capabilities=capabilities), self._client, self._client.cwd, self, held
        )
        lease.is_agents, lease.has_roots = True, self.has_roots
        self.leases[name], self._chosen[name] = lease, entry
        lease.relay_pid = self._pid
        if held and held is not lease:
            lease.follow(held)
            self._retire(held)
        elif not held:
            lease.log_level = self.log_level
            if name in self._used:
                lease.restarts.earlier_use, lease.state_lost = lambda: 0, self._used[name]
            lease.slot.note_subscriptions_changed()
        return lease

    def _refuse_a_loop(self, servers: dict[str, ServerDefinition], pid: int) -> None:
        above = {(each.command, each.args) for each in self._services.pool.servers_among(tree.with_ancestors(pid))}
        if own := [name for name, each in servers.items() if (each.command, each.args) in above]:
            raise ServerError(
                f"MCP server '{own[0]}' runs this hub, which would contain itself. "
                "Remove that entry from moorage's configuration, or name another server."
            )


def _awaits_offer(lease: Lease) -> bool:
    """Whether an older server has yet to show if it asks for roots. One that asks at its start must not be called."""
    catalog = lease.catalog
    is_untried = catalog and not (catalog.greeting.is_stateless or catalog.was_offered_roots)
    return bool(lease.has_roots and is_untried and lease.group.may_offer_roots)


def _needs_roots(lease: Lease) -> bool:
    """Whether the lease has to move to a process that has the agent's roots.

    A process that holds the agent's state is kept, and asks within calls, unless it has gone without an answer.
    """
    slot = lease.slot
    can_stay = slot.is_private and slot.holds_state and slot.connection and not slot.connection.lacks_roots
    return (lease.group.asks_for_roots or lease.launch.defers_roots) and not can_stay
