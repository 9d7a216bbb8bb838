"""A holder's leases on its configured servers."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial

from msgspec import Struct

from moorage.domain.errors import ServerError
from moorage.domain.events import Notice, ServerChanged
from moorage.domain.settings import ClientContext, ServerDefinition
from moorage.host.servers.held import HeldLeases
from moorage.host.services import Services
from moorage.pool.holder import Holder
from moorage.pool.lease import Lease
from moorage.pool.machine import Phase
from moorage.tools.mcp.presentation import presented
from moorage.wire.mcp import JsonObject

_QUIET_WAIT = 0.1

Servers = Callable[[str], Mapping[str, ServerDefinition]]
"""Gives the servers of a workspace."""


class Offer(Struct, frozen=True, kw_only=True):
    """What one server offers one holder."""

    name: str
    state: str
    auth: str = "unsupported"
    tools: dict[str, JsonObject] = {}
    resources: list[JsonObject] = []
    templates: list[JsonObject] = []
    server_info: JsonObject | None = None
    capabilities: JsonObject | None = None
    error: str | None = None


class LeaseSet(HeldLeases):
    """The leases of a thread or a client, kept equal to the servers of its workspace."""

    def __init__(
        self, services: Services, source: Servers, client: ClientContext, holder: Holder, *, on_demand: bool = False
    ) -> None:
        """With `on_demand`, a server is leased only once it is asked for by name."""
        super().__init__()
        self._services, self._client, self._holder, self._on_demand = services, client, holder, on_demand
        self._source = source
        self._servers: Mapping[str, ServerDefinition] = {}
        self._workspace = ""
        self._fingerprint: tuple[object, ...] = ()

    def move_to(self, workspace: str) -> None:
        """Makes the leases equal to the servers of that workspace. Calls on one that is replaced may finish."""
        servers = self._source(workspace)
        fingerprint = self._services.pool.fingerprint_of(workspace) if servers else ()
        has_moved, self._fingerprint = fingerprint != self._fingerprint, fingerprint
        before, self._servers, self._workspace = self._servers, servers, workspace
        if servers == before and not has_moved:
            return
        held, self.leases = self.leases, {}
        for name, definition in servers.items():
            if definition.enabled and not definition.problem and (name in held or not self._on_demand):
                self._take(definition, held.get(name))
            elif definition.problem and before and before.get(name) != definition:
                self._holder.tell(ServerChanged(name, "failed", definition.problem))
        for name, lease in held.items():
            if self.leases.get(name) is not lease:
                self._retire(lease)

    def follow(self, workspace: str) -> None:
        """Moves to the workspace as `move_to` does, but reads no file unless the workspace has changed."""
        if workspace != self._workspace or (
            self._fingerprint and self._fingerprint != self._services.pool.fingerprint_of(workspace)
        ):
            self.move_to(workspace)

    def definition(self, name: str) -> ServerDefinition:
        """The definition of a usable server. Raises ServerError with the reason if there is none."""
        if (definition := self._servers.get(name)) is None:
            known = ", ".join(name for name, each in self._servers.items() if each.enabled and not each.problem)
            raise ServerError(f"unknown MCP server '{name[:200]}'; there are: {known or 'none'}")
        if definition.problem or not definition.enabled:
            raise ServerError(definition.problem or f"MCP server '{name}' is disabled: its entry says enabled = false")
        return definition

    def has(self, name: str) -> bool:
        """Whether a server of that name is configured, usable or not."""
        return name in self._servers

    def lease(self, name: str) -> Lease:
        return self.leases.get(name) or self._take(self.definition(name), None)

    def news(self) -> list[ServerChanged]:
        """Where each server stands, for a viewer that has just come."""
        news = [ServerChanged(name, "failed", each.problem) for name, each in self._servers.items() if each.problem]
        for name, lease in self.leases.items():
            if lease.slot.state.phase in (Phase.STARTING, Phase.READY):
                news.append(ServerChanged(name, "ready" if lease.slot.live else "starting"))
            elif lease.slot.has_failed:
                news.append(ServerChanged(name, "failed", lease.last_error))
        return news

    async def start_required(self) -> None:
        """Starts the servers that are `required`. Raises ServerError if any fails."""

        async def start(name: str, definition: ServerDefinition) -> str | None:
            try:
                lease = self.lease(name)
                lazily = definition.startup_readiness == "catalog"
                await (lease.wait_for_catalog() if lazily else lease.wait_until_running("a thread that requires it"))
            except ServerError as error:
                return f"{name}: {error}"
            return None

        starts = [start(name, each) for name, each in self._servers.items() if each.required]
        if starts and (failures := [failure for failure in await asyncio.gather(*starts) if failure]):
            raise ServerError("required MCP servers failed to initialize: " + "\n".join(failures))

    async def prepare_turn(self, tell: Callable[[Notice], None]) -> None:
        """Waits for servers with no catalog, but only once for each: a broken one must not delay every turn."""
        if self.leases:
            await asyncio.gather(*(self._prepare(lease, tell) for lease in self.leases.values()))

    async def offers(self, only: str | None) -> list[Offer]:
        return await asyncio.gather(*(self.offer(name) for name in sorted(self._servers) if only in (None, name)))

    async def offer(self, name: str) -> Offer:
        definition, began = self._servers.get(name) or self.definition(name), time.monotonic()
        if definition.problem or not definition.enabled:
            return Offer(name=name, state="failed" if definition.problem else "disabled", error=definition.problem)
        lease = self.lease(name)
        await lease.refresh(everything=True)
        is_cached = bool(lease.catalog or lease.group.borrowed)
        if not is_cached:
            with suppress(ServerError):
                await lease.wait_for_catalog()
        self._services.metrics.listings.since(began, name, "hit" if is_cached else "miss")
        failed, access = lease.slot.has_failed, lease.group.server.access
        state, error = ("failed", lease.last_error) if failed else (lease.slot.state.phase, None)
        auth = access.status() if access else "unsupported"
        if (catalog := lease.catalog or lease.group.borrowed) is None:
            return Offer(name=name, state=state, auth=auth, error=error)
        return Offer(
            name=name,
            state=state,
            auth=auth,
            tools=presented(definition, lease.allowed(catalog)),
            resources=catalog.lists.get("resources", []),
            templates=catalog.lists.get("resourceTemplates", []),
            server_info=catalog.greeting.server_info,
            capabilities=catalog.greeting.capabilities,
            error=error,
        )

    def _take(self, definition: ServerDefinition, held: Lease | None) -> Lease:
        lease = self._services.pool.lease(definition, self._client, self._workspace, self._holder, held)
        if held and held is not lease:
            lease.follow(held)
        elif not held:
            lease.restarts.earlier_use = partial(self._earlier_use, definition.name)
        self.leases[definition.name] = lease
        return lease

    def _earlier_use(self, server: str) -> int | None:
        """When the holder was last active before it had these leases, if it had called that server by then."""
        return None

    async def _prepare(self, lease: Lease, tell: Callable[[Notice], None]) -> None:
        began = time.monotonic()
        await lease.refresh()
        is_cached = lease.catalog is not None
        lease.start_listing()
        if not lease.slot.live and lease.definition.is_editors:
            await self._bring_up(lease, tell)
        elif not is_cached and not lease.was_waited_for:
            await self._wait(lease, lease.wait_for_catalog(), tell)
        self._services.metrics.listings.since(began, lease.definition.name, "hit" if is_cached else "miss")

    async def _bring_up(self, lease: Lease, tell: Callable[[Notice], None]) -> None:
        """Starts an editor's server, which is listed for every turn. One that has failed is not waited for again."""
        if lease.was_waited_for and lease.slot.has_failed_to_start:
            lease.slot.start_in_background("an editor")
            tell(Notice(f"'{lease.definition.name}' is down, so its tools will fail. {lease.last_error}"))
        else:
            await self._wait(lease, lease.wait_until_running("an editor"), tell)

    async def _wait(self, lease: Lease, start: Awaitable[None], tell: Callable[[Notice], None]) -> None:
        name, seconds = lease.definition.name, lease.definition.startup_timeout_sec
        text = f"Waiting up to {seconds:g} s for MCP server '{name}' to start and list its tools."
        notice = Notice(text, until="progress")
        announcement = asyncio.get_running_loop().call_later(_QUIET_WAIT, tell, notice)
        try:
            await start
        except ServerError as error:
            tell(Notice(f"This turn runs without the tools of '{name}'. {error}"))
        finally:
            announcement.cancel()
            lease.was_waited_for = True
