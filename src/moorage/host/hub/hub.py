"""Carrying out one agent's requests on its leases."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec import Raw

from moorage import __version__
from moorage.domain.errors import InvalidInputError, ServerError
from moorage.host.hub import search, shapes
from moorage.host.hub.directory import Directory
from moorage.host.hub.leases import HubLeases
from moorage.host.hub.target import is_single
from moorage.pool.catalog.catalog import LIST_KINDS, Kind
from moorage.pool.holder import Caller as Caller
from moorage.pool.holder import unanswered as unanswered
from moorage.pool.lease import Lease
from moorage.pool.server.exchange import RefusedError
from moorage.rpc import heavy
from moorage.rpc.mcp_server import Identity
from moorage.wire import mcp
from moorage.wire.bulk import RawJson
from moorage.wire.codec import decode
from moorage.wire.jsonrpc import INVALID_PARAMS, METHOD_NOT_FOUND, RpcError
from moorage.wire.mcp import JsonObject, member

T = TypeVar("T")

LISTS = {listed.method: kind for kind, listed in LIST_KINDS.items()}
OWN_IDENTITY = Identity(
    info={"name": "moorage", "title": "moorage", "version": __version__},
    capabilities={
        "tools": {"listChanged": True},
        "resources": {"subscribe": True, "listChanged": True},
        "prompts": {"listChanged": True},
        "completions": {},
        "logging": {},
    },
    instructions=None,
)
_POOLS_OWN = ("codex/connection/", "tasks/", "moorage/", "subscriptions/")


class Hub:
    """One MCP server made of one or all of the pool's. Its methods raise RpcError or MoorageError."""

    def __init__(self, held: HubLeases, on_change: Callable[[str], None]) -> None:
        """`on_change` is given the capability whose list is no longer what the agent was told."""
        self.held, self._on_change = held, on_change
        self.is_single = is_single(held.target)
        self._directory = Directory(held, self.compare)
        self._shown: dict[Kind, dict[str, object]] = {}

    async def identity(self) -> Identity:
        """The name, capabilities and instructions that the hub gives in its handshake."""
        return self.identity_of(await self._directory.at_hand())

    def identity_of(self, leases: dict[str, Lease]) -> Identity:
        greetings = {name: lease.catalog.greeting for name, lease in leases.items() if lease.catalog}
        if self.is_single:
            ((name, greeting),) = greetings.items()
            info = {"name": name, "version": "0"} | greeting.server_info
            offered = mcp.carried(greeting.capabilities)
            return Identity(info=info, capabilities=offered, instructions=greeting.instructions, more=greeting.unknown)
        parts = [
            f"## {name} (its tools begin with {name}__)\n{each.instructions}"
            for name, each in greetings.items()
            if each.instructions
        ]
        return Identity(
            info=OWN_IDENTITY.info, capabilities=OWN_IDENTITY.capabilities, instructions="\n\n".join(parts) or None
        )

    async def listing(self, kind: Kind, *, is_stateless: bool) -> JsonObject:
        """The whole list of one kind, which is remembered so that the agent can be told when it changes."""
        servers = self.held.reload()
        if kind == "tools" and self.held.target.search:
            return {kind: search.stand_ins(servers)}
        leases = await self._directory.at_hand()
        entries = await self._directory.listing_of(leases, kind, is_stateless=is_stateless)
        self._shown[kind] = dict.fromkeys(servers) | {name: _listed(lease, kind) for name, lease in leases.items()}
        for name in servers.keys() - leases.keys():  # it may have come while the others were listed
            self.compare(name)
        catalogs = [lease.catalog for lease in leases.values() if lease.catalog]
        unknown = catalogs[0].unknown.get(kind, {}) if self.is_single and catalogs else {}
        return unknown | {kind: entries}

    def reload(self) -> None:
        if self.held.has_changed():
            searched = ["tools"] * self.held.target.search
            for capability in dict.fromkeys([*searched, *(LIST_KINDS[kind].capability for kind in self._shown)]):
                self._on_change(capability)

    def compare(self, server: str) -> None:
        """Tells the agent if a server that came late, or has just started, offers other things than it was shown."""
        if lease := self.held.leases.get(server):
            for kind, shown in self._shown.items():
                if server in shown and (now := _listed(lease, kind)) != shown[server]:
                    shown[server] = now
                    self._on_change(LIST_KINDS[kind].capability)

    async def request(self, method: str, params: JsonObject, caller: Caller) -> JsonObject:
        """Passes a request to the server that it is for. A tool's failure comes back as a result."""
        try:
            return await self._route(method, params, caller)
        except RefusedError as error:
            if error.original is None and method == "tools/call":
                return _failure(error)
            raise _as_for(caller, error) from None
        except ServerError as error:
            if method != "tools/call":
                raise
            return _failure(error)  # which the model reads, where a protocol error may end its turn

    async def subscribe(self, uri: str) -> tuple[str, str]:
        """Subscribes to a resource, and returns its server and the URI that the server knows it by."""

        async def subscribe(lease: Lease, own: str) -> tuple[str, str]:
            await lease.subscribe(own)
            return lease.definition.name, own

        return await self._with_a_holder_of(uri, subscribe)

    def unsubscribe(self, server: str, uri: str) -> None:
        if lease := self.held.leases.get(server):
            lease.unsubscribe(uri)

    async def _route(self, method: str, params: JsonObject, caller: Caller) -> JsonObject:
        directory, reference = self._directory, member(params, "ref")
        if method == "tools/call":
            return await self._call(params, caller)
        if method == "prompts/get":
            lease, name = await directory.named("prompts", _text(params, "name"))
            lease = await self.held.with_roots(lease, caller)
            return await self._send(lease, method, params | {"name": name}, caller)
        if method == "resources/read":
            uri = _text(params, "uri")
            return await self._with_a_holder_of(uri, lambda lease, own: self._read(lease, own, params, caller))
        if method == "completion/complete" and reference.get("type") == "ref/prompt":
            lease, name = await directory.named("prompts", _text(reference, "name"))
            return await self._complete(lease, params | {"ref": reference | {"name": name}}, caller)
        if method == "completion/complete":
            return await self._with_a_holder_of(
                _text(reference, "uri"),
                lambda lease, own: self._complete(lease, params | {"ref": reference | {"uri": own}}, caller),
            )
        if not self.is_single or method.startswith(_POOLS_OWN):
            raise RpcError(METHOD_NOT_FOUND, f"Method not found: {method[:100]}")
        return await self._send((await directory.named("tools", ""))[0], method, params, caller)

    async def _call(self, params: JsonObject, caller: Caller) -> JsonObject:
        name, arguments = _text(params, "name"), member(params, "arguments")
        if self.held.target.search and name == search.SEARCH:
            return await search.search(await self._directory.listing("tools", is_stateless=True), arguments)
        if self.held.target.search and name == search.CALL:
            name, params = _text(arguments, "name"), params | {"arguments": arguments.get("arguments") or {}}
        lease, own = await self._directory.named("tools", name)
        lease = await self.held.with_roots(lease, caller)
        plain = {key: value for key, value in params.items() if key != "task"}
        raw = await self._exchange(lease, "tools/call", plain | {"name": own}, caller)
        if lease.state_lost and "content" in decode(raw, dict[str, Raw]) and (noted := await lease.restarts.noted(raw)):
            lease.state_lost, raw = False, noted
        return _result(lease, raw, caller)

    async def _read(self, lease: Lease, uri: str, params: JsonObject, caller: Caller) -> JsonObject:
        lease = await self.held.with_roots(lease, caller)
        result = await self._send(lease, "resources/read", params | {"uri": uri}, caller)
        if uri != params["uri"] and (contents := result.get("contents")):
            result["contents"] = await heavy.rewritten(shapes.renamed, contents, uri, params["uri"]) or contents
        return result

    async def _complete(self, lease: Lease, params: JsonObject, caller: Caller) -> JsonObject:
        """Passes on a completion. The hub of all servers offers that, though some of the servers do not."""
        try:
            return await self._send(lease, "completion/complete", params, caller)
        except RefusedError as error:
            if self.is_single or not error.original or error.original.code != METHOD_NOT_FOUND:
                raise
            return {"completion": {"values": []}}

    async def _send(self, lease: Lease, method: str, params: JsonObject, caller: Caller) -> JsonObject:
        return _result(lease, await self._exchange(lease, method, params, caller), caller)

    async def _exchange(self, lease: Lease, method: str, params: JsonObject, caller: Caller) -> RawJson:
        rest = {key: value for key, value in params.items() if key != "_meta"}
        meta = {key: value for key, value in member(params, "_meta").items() if key != mcp.META_LOG_LEVEL}
        raw = await lease.send(method, rest, meta, caller)
        self.held.note_use(lease)
        return raw

    async def _with_a_holder_of(self, uri: str, attempt: Callable[[Lease, str], Awaitable[T]]) -> T:
        first_failure: ServerError | None = None
        for lease, own in await self._directory.holders_of(uri):
            try:
                return await attempt(lease, own)
            except ServerError as error:
                first_failure = first_failure or error
        unknown = RpcError(mcp.RESOURCE_NOT_FOUND, f"Resource not found: {uri[:500]}", {"uri": uri[:2000]})
        raise first_failure or RefusedError(unknown.message, unknown)


def _result(lease: Lease, raw: RawJson, caller: Caller) -> JsonObject:
    is_stateless = bool(lease.catalog and lease.catalog.greeting.is_stateless)
    return shapes.result(raw, from_stateless=is_stateless, to_stateless=caller.is_stateless)


def _listed(lease: Lease, kind: Kind) -> object:
    catalog = lease.catalog
    if catalog is None or kind == "tools":
        return catalog and catalog.tools
    return catalog.lists.get(kind, []) if catalog.greeting.offers(kind) else None


def _text(params: JsonObject, key: str) -> str:
    if not isinstance(value := params.get(key), str):
        raise InvalidInputError(f"`{key}` is missing. Give it as text.")
    return value


def _failure(error: ServerError) -> JsonObject:
    return {"content": [{"type": "text", "text": str(error)}], "isError": True}


def _as_for(caller: Caller, error: RefusedError) -> Exception:
    if (original := error.original) is None:
        return error
    is_renumbered = caller.is_stateless and original.code == mcp.RESOURCE_NOT_FOUND
    return RpcError(INVALID_PARAMS, original.message, original.data) if is_renumbered else original
