"""Finding out which era of MCP a server speaks, greeting it in that one, and speaking it from then on."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from moorage import __version__
from moorage.pool.catalog.catalog import Greeting
from moorage.pool.transport.link import CutOffError, Link
from moorage.wire import mcp
from moorage.wire.bulk import RawJson
from moorage.wire.codec import decode_any
from moorage.wire.jsonrpc import METHOD_NOT_FOUND, RequestId, RpcError
from moorage.wire.mcp import JsonObject, member

PROBE_SILENCE = 3.0

_GREETING_MEMBERS = ("protocolVersion", "supportedVersions", "serverInfo", "capabilities", "instructions")
_CLIENT_INFO = {"name": "moorage", "version": __version__}
_CAPABILITIES: JsonObject = {"elicitation": {"form": {}, "url": {}}, "extensions": {mcp.LEASE_EXTENSION: {}}}


class McpDialect:
    """A link whose server has been greeted."""

    def __init__(self, link: Link, greeting: Greeting) -> None:
        self.link, self.greeting = link, greeting
        self._envelope = _envelope(link) if greeting.is_stateless else {}

    def request(
        self,
        method: str,
        params: JsonObject,
        meta: JsonObject | None = None,
        request_id: RequestId | None = None,
        tool: JsonObject | None = None,
    ) -> asyncio.Future[RawJson]:
        """Sends a request as `Link.request` does, with the `_meta` that this era wants on every request."""
        meta = {**self._envelope, **(meta or {})}
        return self.link.request(method, {**params, "_meta": meta} if meta else params, request_id, tool)

    def capabilities_for(self, client: JsonObject, *, is_stateless: bool) -> JsonObject:
        """Returns what a stateless server is told that an agent can do. An older agent's questions may be declined."""
        own = _capabilities(self.link)
        offered = {name: client[name] for name in ("roots", "sampling") if name in client}
        if not is_stateless:
            return own | offered
        kept = {name: own[name] for name in ("roots",) if name in own}
        client = mcp.carried(client)
        return kept | client | {"extensions": member(client, "extensions") | own["extensions"]}

    async def read(self, method: str, params: JsonObject) -> RawJson:
        """Sends a request that has no effects, and sends it again if its stream breaks."""
        try:
            return await self.request(method, params)
        except CutOffError:
            return await self.request(method, params)


async def greet(
    new_link: Callable[[], Awaitable[Link]], *, pinned: str | None, known_older: bool, patience: float
) -> McpDialect:
    """Greets a server, on as many links in turn as it takes.

    The caller ends the current link when its deadline passes. Raises ServerError.
    """
    link = await new_link()
    try:
        if pinned in mcp.HANDSHAKE_VERSIONS:
            return await _initialized(link, _initialize(link, pinned))
        if known_older and not pinned:
            try:
                return await _initialized(link, _initialize(link))
            except (RpcError, CutOffError):
                link = await new_link()
        if dialect := await _probe(link, min(PROBE_SILENCE, patience / 3)):
            return dialect
        link = await new_link()
        return await _initialized(link, _initialize(link))
    except RpcError as error:
        supported = _supported(error)
        versions = f"; it speaks {supported}, and moorage speaks {', '.join(mcp.VERSIONS)}" if supported else ""
        raise link.error(f"refused the handshake: {error.message}{versions}") from None


async def _probe(link: Link, silence: float, *, is_retry: bool = False) -> McpDialect | None:
    """Greets a server by way of `server/discover`.

    Returns None if this link cannot be trusted with an `initialize`: some servers lock their era, and some exit.
    """
    probe = link.request("server/discover", {"_meta": _envelope(link)})
    initialize = None
    await asyncio.wait([probe], timeout=silence)
    if not probe.done():
        # It may only be slow to start. Then it reads the probe first, and that answer still counts.
        initialize = _initialize(link)
        await asyncio.wait([probe, initialize], return_when=asyncio.FIRST_COMPLETED)
        if not probe.done() and initialize.exception():
            await asyncio.wait([probe], timeout=silence)
    try:
        try:
            found = _object(probe.result()) if probe.done() else {}
        except RpcError as error:
            if mcp.STATELESS_VERSION in _supported(error) and not is_retry:  # as from a fleet that is being upgraded
                return await _probe(link, silence, is_retry=True)
            if error.code != METHOD_NOT_FOUND:
                return None
            found = {}
        versions = found.get("supportedVersions")
        if versions is None:
            return await _initialized(link, initialize or _initialize(link))
        if isinstance(versions, list) and mcp.STATELESS_VERSION in versions:
            info = member(member(found, "_meta"), mcp.META_SERVER_INFO) or member(found, "serverInfo")
            return McpDialect(link, _greeting(mcp.STATELESS_VERSION, info, found))
        return None
    except (RpcError, CutOffError):
        return None
    finally:
        probe.cancel()


def _capabilities(link: Link) -> JsonObject:
    definition = link.server.launch.definition
    roots: JsonObject = {"roots": {}} if definition.roots or "roots" in definition.client_capabilities else {}
    return _CAPABILITIES | definition.client_capabilities | roots


def _envelope(link: Link) -> JsonObject:
    return {
        mcp.META_VERSION: mcp.STATELESS_VERSION,
        mcp.META_CLIENT_INFO: _CLIENT_INFO,
        mcp.META_CLIENT_CAPABILITIES: _capabilities(link),
    }


def _supported(error: RpcError) -> list[Any]:
    supported = error.data.get("supported") if isinstance(error.data, dict) else None
    return supported if isinstance(supported, list) else []


def _initialize(link: Link, version: str | None = None) -> asyncio.Future[RawJson]:
    version = version or mcp.HANDSHAKE_VERSIONS[0]
    offered: JsonObject = {"roots": {}} if link.offers_roots else {}
    params = {"protocolVersion": version, "capabilities": _capabilities(link) | offered, "clientInfo": _CLIENT_INFO}
    return link.request("initialize", params)


async def _initialized(link: Link, reply: asyncio.Future[RawJson]) -> McpDialect:
    result = _object(await reply)
    version = result.get("protocolVersion")
    if version not in mcp.HANDSHAKE_VERSIONS:
        raise link.error(f"chose MCP version {version!r}, but moorage speaks {', '.join(mcp.VERSIONS)}")
    link.initialized(version)
    return McpDialect(link, _greeting(version, member(result, "serverInfo"), result))


def _greeting(version: str, info: JsonObject, result: JsonObject) -> Greeting:
    instructions = result.get("instructions")
    unknown = mcp.unknown_members(result, _GREETING_MEMBERS)
    return Greeting(
        version, info, member(result, "capabilities"), instructions if isinstance(instructions, str) else None, unknown
    )


def _object(result: RawJson) -> JsonObject:
    value: Any = decode_any(result)
    return value if isinstance(value, dict) else {}
