"""The tools with which the model lists and reads servers' resources."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import Literal

from msgspec import Raw, Struct

from moorage.domain.errors import InvalidInputError, MoorageError, ServerError
from moorage.domain.events import Progress
from moorage.domain.items import McpCall
from moorage.pool.lease import Lease
from moorage.providers.base import ToolSpec
from moorage.tools.base import Arguments, Invocation, Origin, Tool, field, schema, typed
from moorage.tools.context import ToolContext
from moorage.tools.mcp.results import of_resource
from moorage.tools.mcp.tool import finished
from moorage.wire.bulk import RawJson
from moorage.wire.codec import encode
from moorage.wire.mcp import JsonObject

ALL_SERVERS = "moorage"
"""Stands for the server in an item that lists the resources of all servers."""
_PATIENCE_WITH_ONE_OF_MANY = 30
_LONGEST_ERROR = 500


class _Listing(Struct):
    server: str = ""
    cursor: str | int = ""


class _Read(Struct):
    server: str
    uri: str


def has_resources(lease: Lease) -> bool:
    return bool(lease.catalog and lease.catalog.greeting.capabilities.get("resources") not in (None, False))


def tools(context: ToolContext) -> list[Tool]:
    """The three tools, or none if no server has resources."""
    leases = {lease.definition.name: lease for lease in context.leases if has_resources(lease)}
    if not leases:
        return []
    return [
        ListResources(leases, context, "resources", "list_mcp_resources", "resources, such as files and records"),
        ListResources(leases, context, "resourceTemplates", "list_mcp_resource_templates", "patterns of resource URIs"),
        ReadResource(leases, context),
    ]


class ListResources:
    """Lists one kind of resource, of one server or of all, a page at a time."""

    is_offered = True

    def __init__(
        self,
        leases: Mapping[str, Lease],
        context: ToolContext,
        kind: Literal["resources", "resourceTemplates"],
        name: str,
        what: str,
    ) -> None:
        self._leases, self._context, self._kind = leases, context, kind
        parameters = schema(
            [],
            server=field("string", "Leave it out for all servers."),
            cursor=field("string", "The nextCursor of the page before."),
        )
        self.spec = ToolSpec(name, f"Lists MCP servers' {what}.", parameters)

    def only_reads(self, arguments: Arguments) -> bool:
        return True

    async def prepare(self, origin: Origin, arguments: Arguments) -> Invocation:
        asked = typed(arguments, _Listing)
        leases = [_lease(self._leases, asked.server)] if asked.server else list(self._leases.values())
        cursor = str(asked.cursor) or "0"
        if not cursor.isdecimal() or len(cursor) > 9:
            raise InvalidInputError("cursor must be the nextCursor of an earlier page; leave it out for the first")
        item = McpCall(**origin, server=asked.server or ALL_SERVERS, tool=self.spec.name)
        return Invocation(item, lambda: finished(item, self._context, lambda: self._page(leases, int(cursor))))

    async def _page(self, leases: list[Lease], start: int) -> RawJson:
        """Makes the page that begins at `start`. The pool has whole lists, so a page is what fits the budget."""
        errors: dict[str, str] = {}
        patience = _PATIENCE_WITH_ONE_OF_MANY if len(leases) > 1 else None

        async def listed(lease: Lease) -> list[JsonObject]:
            server = lease.definition.name
            try:
                found = await asyncio.wait_for(lease.listing(self._kind), patience)
            except (MoorageError, TimeoutError) as error:
                errors[server] = str(error) or f"MCP server '{server}' is slow to answer; ask for it alone."
                return []
            return [_summary(each) | {"server": server} for each in found]

        rest = [each for found in await asyncio.gather(*map(listed, leases)) for each in found][start:]
        if len(errors) == len(leases):
            raise ServerError("\n".join(errors[server] for server in sorted(errors)))
        page: JsonObject = {"errors": {key: errors[key][:_LONGEST_ERROR] for key in sorted(errors)}} if errors else {}
        room, count = self._context.output_budget - len(encode(page)) - 100, 0
        while count < len(rest) and ((room := room - len(encode(rest[count])) - 1) >= 0 or not count):
            count += 1
        page = {self._kind: rest[:count]} | page | ({"nextCursor": str(start + count)} if count < len(rest) else {})
        return Raw(encode({"content": [{"type": "text", "text": encode(page).decode()}]}))


class ReadResource:
    """Reads one resource by its URI."""

    is_offered = True

    def __init__(self, leases: Mapping[str, Lease], context: ToolContext) -> None:
        self._leases, self._context = leases, context
        parameters = schema(
            ["server", "uri"],
            server=field("string", f"One of: {', '.join(leases)}."),
            uri=field("string", "From a list or a link, or a template with its parts filled in."),
        )
        self.spec = ToolSpec("read_mcp_resource", "Reads a resource of an MCP server.", parameters)

    def only_reads(self, arguments: Arguments) -> bool:
        return True

    async def prepare(self, origin: Origin, arguments: Arguments) -> Invocation:
        asked = typed(arguments, _Read)
        lease = _lease(self._leases, asked.server)
        item = McpCall(**origin, server=asked.server, tool=self.spec.name)
        read = partial(self._read, lease, item, asked.uri)
        return Invocation(item, lambda: finished(item, self._context, read, of_resource))

    async def _read(self, lease: Lease, item: McpCall, uri: str) -> RawJson:
        context = self._context
        return await lease.request(
            "resources/read",
            {"uri": uri},
            context.call_meta | {"callId": item.id},
            context.viewers.elicit,
            lambda message: context.viewers.publish(Progress(context.turn_id, item.id, message)),
        )


def _lease(leases: Mapping[str, Lease], server: str) -> Lease:
    if server not in leases:
        raise InvalidInputError(f"no server named {server[:200]!r} has resources; these do: {', '.join(leases)}")
    return leases[server]


def _summary(resource: JsonObject) -> JsonObject:
    """A resource's entry without its icons, which are often whole images."""
    return {key: value for key, value in resource.items() if key not in ("icons", "_meta")}
