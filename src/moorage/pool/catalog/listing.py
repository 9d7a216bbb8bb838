"""Keeping the catalog of a running server up to date."""

import asyncio
import time
from collections.abc import Callable

from msgspec.structs import replace

from moorage.domain.errors import ServerError
from moorage.domain.ids import now_ms
from moorage.pool.catalog.catalog import LIST_KINDS, Catalog, Kind, Listed, list_all, vet
from moorage.pool.server.dialects import McpDialect
from moorage.runtime.tasks import Tasks
from moorage.wire.bulk import RawJson
from moorage.wire.jsonrpc import METHOD_NOT_FOUND, RpcError
from moorage.wire.mcp import JsonObject

RELIST_WAIT = 1
ANNOUNCED_RELIST_WAIT = 5
LATER_PAGE_SECONDS = 10


class Listing:
    """Lists what one running server offers, and keeps the result as `catalog`."""

    def __init__(self, dialect: McpDialect, catalog: Catalog, tasks: Tasks, on_change: Callable[[], None]) -> None:
        self._dialect, self._server, self._tasks, self._on_change = dialect, dialect.link.server, tasks, on_change
        self.catalog = catalog
        self._changed: set[Kind] = set()
        self._fetches: dict[Kind, asyncio.Task[str | None]] = {}
        self._wanted_by = 0.0

    async def fill(self) -> None:
        """Makes the first listing. Tools must come; the other kinds get a moment, and otherwise count later."""
        try:
            await self._fetch("tools")
        except RpcError as error:
            if self.catalog.greeting.offers("tools"):
                raise self._dialect.link.error(f"could not list its tools: {error.message}") from None
        missing = [kind for kind in LIST_KINDS if kind != "tools" and kind not in self.catalog.lists]
        if fetches := [self._start_fetch(kind) for kind in missing if self.catalog.greeting.offers(kind)]:
            await asyncio.wait(
                fetches, timeout=min(RELIST_WAIT, self._server.launch.definition.startup_timeout_sec / 10)
            )

    def note_change(self, capability: str) -> None:
        kinds = (kind for kind, listed in LIST_KINDS.items() if listed.capability == capability)
        self._changed.update(kind for kind in kinds if kind == "tools" or self.catalog.greeting.offers(kind))

    async def relist(self, patience: float, *, everything: bool) -> None:
        """Lists again, once for all who ask meanwhile. If that is slow they go on without it, and it counts later."""
        now = asyncio.get_running_loop().time()
        if "tools" not in self._fetches or self._changed:
            announced = ANNOUNCED_RELIST_WAIT if "tools" in self._changed else RELIST_WAIT if self._changed else 0
            self._wanted_by = now + max(patience, announced)
        offers = self.catalog.greeting.offers
        kinds = [
            kind for kind in LIST_KINDS if kind == "tools" or (offers(kind) and (everything or kind in self._changed))
        ]
        fetches = [self._start_fetch(kind) for kind in kinds]
        if now < self._wanted_by:
            await asyncio.wait(fetches, timeout=self._wanted_by - now)

    async def fresh(self, kind: Kind) -> None:
        """Lists one kind again, and waits for the result. Raises ServerError."""
        if problem := await asyncio.shield(self._start_fetch(kind)):
            raise ServerError(self._server.hide_secrets(problem))

    def _start_fetch(self, kind: Kind) -> asyncio.Task[str | None]:
        """Returns the fetch of a kind. One that began before a change was announced is followed by another."""
        earlier = self._fetches.get(kind)
        if earlier and kind not in self._changed:
            return earlier
        self._changed.discard(kind)
        task = self._fetches[kind] = self._tasks.start(self._try_fetch(kind, earlier))
        task.add_done_callback(lambda _: self._fetches.get(kind) is task and self._fetches.pop(kind))
        return task

    async def _try_fetch(self, kind: Kind, after: asyncio.Task[str | None] | None) -> str | None:
        """Fetches one kind, and returns what went wrong if the server is to blame. A failure of the link is raised."""
        seconds = self._server.launch.definition.tool_timeout_sec
        try:
            async with asyncio.timeout(seconds):
                if after:
                    await asyncio.wait([after])
                await self._fetch(kind)
        except (TimeoutError, RpcError, ValueError) as error:
            why = str(error) or f"no answer in {seconds:g} s"
            return f"MCP server '{self._server.name}' could not list its {kind}: {why}"
        return None

    async def _fetch(self, kind: Kind) -> None:
        server, began = self._server, time.monotonic()
        page_seconds = min(LATER_PAGE_SECONDS, server.launch.definition.startup_timeout_sec / 3)

        async def request(params: JsonObject) -> RawJson:
            async with asyncio.timeout(page_seconds if params else None):
                return await self._dialect.read(LIST_KINDS[kind].method, params)

        found, unknown = Listed({}, {})
        try:
            found, unknown = await list_all(server.name, kind, request)
        except RpcError as error:
            if error.code != METHOD_NOT_FOUND:
                raise
        self.catalog = replace(self.catalog, unknown=self.catalog.unknown | {kind: unknown})
        if kind == "tools":
            server.context.metrics.fetches.since(began, server.name)
            tools, rejected = vet(found, server.launch.definition, self.catalog.greeting)
            for name in rejected.keys() - self.catalog.rejected.keys():
                server.log.write("moorage", [f"tool {name} is withheld: {rejected[name]}"])
            self.catalog = replace(self.catalog, tools=tools, rejected=rejected, listed_ms=now_ms())
        else:
            self.catalog = replace(self.catalog, lists=self.catalog.lists | {kind: list(found.values())})
        self._on_change()
