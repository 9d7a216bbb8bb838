"""What an agent's servers offer, under the names that the agent sees, and the way back from such a name."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress

from moorage.domain.errors import InvalidInputError, ServerError
from moorage.host.hub import shapes
from moorage.host.hub.leases import FIRST_LISTING_SECONDS, HubLeases
from moorage.host.hub.search import SEARCH
from moorage.host.hub.target import is_single
from moorage.pool.catalog.catalog import LIST_KINDS, Kind
from moorage.pool.lease import Lease
from moorage.tools.mcp.presentation import presented
from moorage.wire import mcp
from moorage.wire.mcp import JsonObject

_QUALIFIED = re.compile(r"moorage://([\w-]+)/(.+)", re.S)
_MISSHAPEN = "its input schema is not that of an object"


class Directory:
    """Lists what an agent's servers offer, and finds the server behind a name or a URI."""

    def __init__(self, held: HubLeases, on_late: Callable[[str], None]) -> None:
        self._held, self._on_late = held, on_late
        self._is_single = is_single(held.target)
        self._owners: dict[Kind, dict[str, tuple[str, str]]] = {kind: {} for kind in LIST_KINDS}
        """For each name or URI that was last listed, its server and what that calls it."""

    async def at_hand(self) -> dict[str, Lease]:
        return await self._held.at_hand(self._on_late)

    async def listing(self, kind: Kind, *, is_stateless: bool) -> list[JsonObject]:
        return await self.listing_of(await self.at_hand(), kind, is_stateless=is_stateless)

    async def listing_of(self, leases: dict[str, Lease], kind: Kind, *, is_stateless: bool) -> list[JsonObject]:
        key = LIST_KINDS[kind].key
        lists = await asyncio.gather(*(self._entries(lease, kind, is_stateless) for lease in leases.values()))
        if self._is_single:
            return lists[0]
        shown, owners = [], {}
        for server, entries in zip(leases, lists, strict=True):
            for entry in entries:
                own = entry[key]
                name = shapes.alias(server, own) if key == "name" else qualified(server, own) if own in owners else own
                if name not in owners:
                    owners[name] = (server, own)
                    shown.append(entry | {key: name})
        self._owners[kind] = owners
        return shown

    async def named(self, kind: Kind, name: str) -> tuple[Lease, str]:
        """Finds the owner of a tool or prompt, and its own name there. A client need not have listed it first."""
        servers = self._held.servers
        if self._is_single:
            return await self._held.lease(next(iter(servers))), name
        if (owner := self._owners[kind].get(name)) and owner[0] in servers:
            return await self._held.lease(owner[0]), owner[1]
        server, _, rest = name.partition("__")
        is_clear = [each for each in servers if each == server or each.startswith(f"{server}_")] == [server]
        if is_clear and kind == "tools" and rest in (lease := await self._held.lease(server)).tools:
            return lease, rest
        await self.listing(kind, is_stateless=True)
        if owner := self._owners[kind].get(name) or ((server, rest) if server in servers and rest else None):
            return await self._held.lease(owner[0]), owner[1]
        lister = SEARCH if kind == "tools" and self._held.target.search else LIST_KINDS[kind].method
        raise InvalidInputError(f"Unknown {kind[:-1]}: {name[:200]}. {lister} gives those that exist.")

    async def holders_of(self, uri: str) -> list[tuple[Lease, str]]:
        """The servers that may have a resource or a template, the likeliest first."""
        if self._is_single:
            return [await self.named("resources", uri)]
        if (found := _QUALIFIED.fullmatch(uri)) and found[1] in self._held.servers:
            return [(await self._held.lease(found[1]), found[2])]
        if not self._lister_of(uri):
            await asyncio.gather(
                *(self.listing(kind, is_stateless=True) for kind in ("resources", "resourceTemplates"))
            )
        if server := self._lister_of(uri):
            return [(await self._held.lease(server), uri)]
        # A tool's result may link to a resource that no list has.
        kin = [(_kinship(lease, uri), lease) for lease in (await self.at_hand()).values()]
        closest = max((rank for rank, _ in kin), default=0)
        candidates = sorted((lease for rank, lease in kin if rank and rank == closest), key=lambda it: not it.slot.live)
        return [(lease, uri) for lease in candidates]

    def _lister_of(self, uri: str) -> str | None:
        owner = self._owners["resources"].get(uri) or self._owners["resourceTemplates"].get(uri)
        return owner[0] if owner and owner[0] in self._held.servers else None

    async def _entries(self, lease: Lease, kind: Kind, is_stateless: bool) -> list[JsonObject]:
        if kind == "tools":
            await lease.refresh()
            tools = presented(lease.definition, lease.tools)
            shown = {name: shapes.tool(each, is_stateless=is_stateless) for name, each in tools.items()}
            lease.withhold({name: _MISSHAPEN for name, each in shown.items() if each is None})
            return [each for each in shown.values() if each]
        if not lease.catalog or not lease.catalog.greeting.offers(kind):
            return []
        with suppress(*(() if self._is_single else (ServerError, TimeoutError))):
            async with asyncio.timeout(None if self._is_single else FIRST_LISTING_SECONDS):
                entries, key = await lease.prompt_listing(kind), LIST_KINDS[kind].key
                return [each if isinstance(each.get("name"), str) else each | {"name": each[key]} for each in entries]
        return []


def qualified(server: str, uri: str) -> str:
    """The URI under which the agent sees a resource whose own URI an earlier server has too."""
    return f"moorage://{server}/{uri}"


def _kinship(lease: Lease, uri: str) -> int:
    """How likely a server is to have a resource: 0 with no resources, and higher the more of `uri` it lists."""
    catalog = lease.catalog
    if not catalog or not catalog.greeting.offers("resources"):
        return 0
    stems = [each["uriTemplate"].partition("{")[0] for each in catalog.lists.get("resourceTemplates", [])]
    stems += [each["uri"] for each in catalog.lists.get("resources", []) if mcp.covers(each["uri"], uri)]
    return 1 + max((len(stem) for stem in stems if uri.startswith(stem)), default=0)
