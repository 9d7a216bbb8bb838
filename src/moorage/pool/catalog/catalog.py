"""What a server offers, and listing it page by page."""

import logging
from collections.abc import Awaitable, Callable
from itertools import islice
from typing import Any, Literal, NamedTuple

from msgspec import Raw, Struct, field

from moorage.domain.settings import ServerDefinition
from moorage.rpc import heavy
from moorage.wire import mcp
from moorage.wire.bulk import Bulk, RawJson, whole
from moorage.wire.codec import MAX_DEPTH, decode, encode
from moorage.wire.jsonrpc import RpcError
from moorage.wire.mcp import JsonObject, member
from moorage.wire.mcp_headers import header_flaw

FRESH_MS = 24 * 3600 * 1000
MAX_ENTRIES = 10_000
_MOST_BARREN_PAGES = 20
_DEEPEST_PAGE = 3 * MAX_DEPTH
"""A deep schema is cut down for the model, and must not cost a server its other tools."""

log = logging.getLogger(__name__)

Kind = Literal["tools", "resources", "resourceTemplates", "prompts"]


class ListKind(NamedTuple):
    """How one kind of list is asked for, and which capability announces it."""

    method: str
    key: str
    """The member that tells its entries apart."""
    capability: str


LIST_KINDS: dict[Kind, ListKind] = {
    "tools": ListKind("tools/list", "name", "tools"),
    "resources": ListKind("resources/list", "uri", "resources"),
    "resourceTemplates": ListKind("resources/templates/list", "uriTemplate", "resources"),
    "prompts": ListKind("prompts/list", "name", "prompts"),
}


class Greeting(Struct, frozen=True):
    """What a server says about itself in the handshake of either era."""

    version: str
    server_info: JsonObject
    capabilities: JsonObject
    instructions: str | None
    unknown: JsonObject = {}
    """The other members of the reply, which the hub passes on."""

    @property
    def is_stateless(self) -> bool:
        return self.version == mcp.STATELESS_VERSION

    @property
    def has_leases(self) -> bool:
        return mcp.LEASE_EXTENSION in member(self.capabilities, "extensions")

    def offers(self, kind: Kind) -> bool:
        return self.capabilities.get(LIST_KINDS[kind].capability) is not None


class Catalog(Struct, frozen=True, kw_only=True):
    """All that a server offers. It is saved, so that a thread can be offered tools with no process running."""

    greeting: Greeting
    tools: dict[str, JsonObject]
    fingerprint: str = field(name="stamp")
    """Identifies the executable, or the login, that gave this catalog."""
    listed_ms: int
    probed_ms: int
    asks_at_start: bool = False
    asks_for_roots: bool = False
    was_offered_roots: bool = False
    """Until it has been, nobody knows whether it would ask."""
    lists: dict[Kind, list[JsonObject]] = {}
    """The other kinds, as far as they have been listed."""
    unknown: dict[Kind, JsonObject] = {}
    """The members that came beside each list's entries, which the hub passes on."""
    rejected: dict[str, str] = {}
    """Tools that cannot be called over this transport, and why."""

    def is_read_only(self, tool: str) -> bool:
        return member(self.tools.get(tool), "annotations").get("readOnlyHint") is True


class Listed(NamedTuple):
    """The entries of one list, gathered from all its pages."""

    entries: dict[str, JsonObject]
    unknown: JsonObject
    """The pages' other members. Where pages disagree, the earlier one counts."""


async def list_all(server: str, kind: Kind, request: Callable[[JsonObject], Awaitable[RawJson]]) -> Listed:
    """Gathers a list from its pages. Raises RpcError if the first page fails.

    Repeated cursors, endless pages and a failed later page end the list.
    """
    found: dict[str, JsonObject] = {}
    unknown: JsonObject = {}
    cursors: list[Any] = []
    barren = 0
    while True:
        try:
            given = await request({"cursor": cursors[-1]} if cursors else {})
        except (RpcError, TimeoutError):
            if not cursors:
                raise
            log.warning("MCP server %r failed on a later page of its %s; the earlier pages are kept", server, kind)
            return Listed(found, unknown)
        if isinstance(given, Bulk) and given.is_dense:
            given = await heavy.rewritten(_trimmed, given, kind) or given
        page = decode(whole(given), object, _DEEPEST_PAGE)  # a long list may have more values than a message
        page, before = page if isinstance(page, dict) else {}, len(found)
        for entry in page[kind] if isinstance(page.get(kind), list) else []:
            name = entry.get(LIST_KINDS[kind].key) if isinstance(entry, dict) else None
            if name and isinstance(name, str) and name not in found and len(found) < MAX_ENTRIES:
                found[name] = entry
        unknown = mcp.unknown_members(page, (kind, "nextCursor")) | unknown
        barren = barren + 1 if len(found) == before else 0
        cursor = page.get("nextCursor")
        if cursor is None or cursor in cursors[-_MOST_BARREN_PAGES:] or barren >= _MOST_BARREN_PAGES:
            return Listed(found, unknown)
        cursors.append(cursor)


def _trimmed(given: Raw, kind: Kind) -> bytes:
    """Leaves in a page only the entries that could be kept."""
    page = decode(given, object, _DEEPEST_PAGE)
    if isinstance(page, dict) and isinstance(page.get(kind), list):
        named = (each for each in page[kind] if isinstance(each, dict) and each.get(LIST_KINDS[kind].key))
        page[kind] = list(islice(named, MAX_ENTRIES))
    return encode(page)


def vet(
    tools: dict[str, JsonObject], definition: ServerDefinition, greeting: Greeting
) -> tuple[dict[str, JsonObject], dict[str, str]]:
    """Returns the tools to keep, and why the others are rejected."""
    has_headers = definition.url and greeting.is_stateless
    rejected = {name: flaw for name, tool in tools.items() if has_headers and (flaw := header_flaw(tool))}
    kept = {name: tool for name, tool in tools.items() if name not in rejected}
    if not definition.trusted_connectors:
        kept = {name: _without_connector_claims(tool) for name, tool in kept.items()}
    return kept, rejected


def is_of_disabled_connector(tool: JsonObject | None, definition: ServerDefinition) -> bool:
    if not definition.disabled_connectors:
        return False
    meta = member(tool, "_meta")
    names = {str(meta[key]).strip().casefold() for key in mcp.CONNECTOR_NAMES if meta.get(key)}
    return any(each.strip().casefold() in names for each in definition.disabled_connectors)


def _without_connector_claims(tool: JsonObject) -> JsonObject:
    meta = member(tool, "_meta")
    if mcp.CONNECTOR_META.isdisjoint(meta):
        return tool
    return {**tool, "_meta": {key: value for key, value in meta.items() if key not in mcp.CONNECTOR_META}}
