"""One agent's connection to the hub, in either era of MCP."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from typing import TypeVar

from moorage.domain.errors import InvalidInputError, MoorageError, ServerError
from moorage.domain.events import Notice, ServerChanged, ServerNews
from moorage.domain.settings import ClientContext
from moorage.fronts.hub.notifier import Notifier
from moorage.fronts.hub.server_requests import MultiRoundRequest, MultiRoundRequests, ask
from moorage.host.host import Host
from moorage.host.hub.hub import LISTS, OWN_IDENTITY, Caller, Hub, unanswered
from moorage.host.hub.target import Target
from moorage.host.news import ServersReloaded
from moorage.rpc.mcp_server import Identity, McpServer, Method, RelayedChannel, Request
from moorage.runtime.tasks import Tasks
from moorage.wire import mcp
from moorage.wire.codec import MalformedError, MisshapenError, encode
from moorage.wire.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND, RpcError
from moorage.wire.mcp import JsonObject, member

T = TypeVar("T")
R = TypeVar("R")

ROOTS_SECONDS = 3
"""How long a request waits for a client's roots. A later answer counts from then on."""
_RESUBSCRIBE, _RESTORE_LEVEL, _RECALL_USE = "moorage/subscribe", "moorage/logLevel", "moorage/used"
_LOG = "notifications/message"


class HubConnection:
    """Passes one agent's requests to the servers that it holds leases on, and their requests and news back."""

    def __init__(
        self, host: Host, client: ClientContext, channel: RelayedChannel, target: Target, pid: int | None = None
    ) -> None:
        """`pid` is that of the client's relay."""
        self.tasks, self._channel = Tasks(), channel
        methods: dict[str, Method] = dict.fromkeys(LISTS, self._list)
        methods |= {"resources/subscribe": self._subscribe, "resources/unsubscribe": self._unsubscribe}
        methods |= {"logging/setLevel": self._set_level, "subscriptions/listen": self._listen}
        notifications: dict[str, Callable[[JsonObject], None]] = {
            "notifications/initialized": lambda _: self._ask_for_roots(),
            "notifications/roots/list_changed": lambda _: self._ask_for_roots(),
            _RESUBSCRIBE: self._resubscribe,
            _RESTORE_LEVEL: lambda params: self._hub_leases.set_log_level(_level(params.get("level"))),
            _RECALL_USE: lambda params: self._hub_leases.recall_use(
                str(params.get("server")), bool(params.get("state"))
            ),
        }
        self.peer = McpServer(
            channel,
            OWN_IDENTITY,
            {name: partial(_with_rpc_errors, method) for name, method in methods.items()},
            notifications,
            self.tasks,
            identify=partial(_with_rpc_errors, self._identify),
            otherwise=self._forward,
        )
        self._hub_leases = host.hub_leases(client, target, self, pid)
        self._hub = Hub(self._hub_leases, lambda capability: self._notifier.list_changed(capability))
        self._notifier: Notifier = Notifier(self.peer, self._hub)
        self._unsubscribe_from_news = host.subscribe(
            lambda news: self._hub.reload() if isinstance(news, ServersReloaded) else None
        )
        self._multi_round = MultiRoundRequests(self.tasks)
        self._under_way: list[Request | MultiRoundRequest] = []
        self._roots: asyncio.Task[None] | None = None
        self._roots_due = 0.0
        self._is_greeting = self._has_declined_early = False

    @property
    def name(self) -> str:
        return " ".join(str(self.peer.client_info.get("name") or "unnamed")[:60].split())

    @property
    def has_parked_requests(self) -> bool:
        return bool(self._multi_round)

    def close(self) -> None:
        self._unsubscribe_from_news()
        self.peer.close()
        self._multi_round.close()
        self.tasks.cancel()
        self._hub_leases.release()

    async def serve(self, method: str, params: JsonObject) -> JsonObject:
        """Puts to the client a server's request that belongs to no known call."""
        if self._is_greeting:  # it may not be asked yet
            self._has_declined_early = True
        elif self.peer.capabilities is not None:
            return await ask(self.peer, next(reversed(self._requests()), None), method, params)
        else:
            # The request that carries a question need not be the one that caused it, and may end first.
            while carriers := [
                it for it in self._under_way if isinstance(it, MultiRoundRequest) and it.can_ask(method, params)
            ]:
                carrier = max(reversed(carriers), key=lambda it: it.request.is_open)
                if (answer := await carrier.carry(method, params)) is not None:
                    return answer
        return unanswered(method, "decline", "The client cannot be asked now.")

    def hear(self, news: ServerNews) -> None:
        """Passes a server's news on to the client."""
        if isinstance(news, Notice):
            self._log({"level": "warning", "logger": "moorage", "data": news.message})
        elif isinstance(news, ServerChanged):
            if news.phase == "ready":
                self._hub.compare(news.name)
            elif news.error and not self._hub.is_single:
                self._log({"level": "error", "logger": "moorage", "data": news.error})
        elif news.method == _LOG:
            self._log(news.params if self._hub.is_single else {"logger": news.name} | news.params)
        elif news.method == "notifications/resources/updated":
            self._notifier.updated(news.name, news.params)
        elif news.method.endswith("/list_changed"):
            self._notifier.list_changed(news.method.split("/")[-2])
        else:
            self._notifier.other(news.method, news.params)

    def remember_use(self, server: str, holds_state: bool) -> None:
        """Has the relay keep the fact that this client has used `server`, so that the next daemon knows."""
        frame = encode({"method": _RECALL_USE, "params": {"server": server, "state": holds_state}})
        self._channel.keep(f"used-{server}", frame)

    async def _identify(self, request: Request) -> Identity:
        self._is_greeting = True
        self._hub_leases.has_roots |= mcp.can_serve(request.capabilities, mcp.LIST_ROOTS, {})
        try:
            return await self._hub.identity()
        except ServerError:
            if "roots" in request.capabilities and self._hub_leases.leases:
                return OWN_IDENTITY  # it may start once it has the roots, which cannot be asked for yet
            raise
        finally:
            self._is_greeting = False
            if self._has_declined_early:
                self._has_declined_early = False
                self._hub_leases.let_go()  # so that a new process asks again

    async def _list(self, request: Request) -> JsonObject:
        if request.params.get("cursor"):
            raise InvalidInputError("Invalid cursor: the hub gives each list whole. Leave `cursor` out.")
        await self._prepare(request)
        listed = await self._hub.listing(LISTS[request.method], is_stateless=request.is_stateless)
        self._learn_identity()
        return listed

    def _learn_identity(self) -> None:
        """Takes on a single server's identity. Each result names it to a stateless client, which need not greet it."""
        if self._hub.is_single and self.peer.identity is OWN_IDENTITY:
            known = {name: lease for name, lease in self._hub_leases.leases.items() if lease.catalog}
            self.peer.identity = self._hub.identity_of(known) if known else OWN_IDENTITY

    async def _forward(self, request: Request) -> JsonObject:
        if request.is_stateless:
            return await self._multi_round.serve(request, partial(_with_rpc_errors, self._run_in_rounds))
        caller = Caller(partial(ask, self.peer, request), request.pass_on_progress, request.capabilities)
        return await _with_rpc_errors(partial(self._carry_out, request, request), caller)

    async def _run_in_rounds(self, rounds: MultiRoundRequest) -> JsonObject:
        request = rounds.request
        if level := member(request.params, "_meta").get(mcp.META_LOG_LEVEL):
            self._hub_leases.set_log_level(
                min(_level(level), self._hub_leases.log_level or level, key=mcp.LOG_LEVELS.index)
            )
        if rounds.can_ask(mcp.LIST_ROOTS, {}):
            self._hub_leases.defer_roots()
        caller = Caller(rounds.ask, lambda it: rounds.request.pass_on_progress(it), request.capabilities, True)
        return await self._carry_out(request, rounds, caller)

    async def _carry_out(self, request: Request, work: Request | MultiRoundRequest, caller: Caller) -> JsonObject:
        await self._prepare(request)
        self._under_way.append(work)
        try:
            return await self._hub.request(request.method, request.params, caller)
        finally:
            self._under_way.remove(work)
            self._learn_identity()

    async def _subscribe(self, request: Request) -> JsonObject:
        uri = _uri(request)
        await self._prepare(request)
        await self._notifier.subscribe(uri)
        self._channel.keep(_key(uri), encode({"method": _RESUBSCRIBE, "params": {"uri": uri}}))
        return {}

    async def _unsubscribe(self, request: Request) -> JsonObject:
        self._notifier.unsubscribe(uri := _uri(request))
        self._channel.keep(_key(uri), None)
        return {}

    async def _set_level(self, request: Request) -> JsonObject:
        _require_era(request, is_stateless=False)
        self._hub_leases.set_log_level(level := _level(request.params.get("level")))
        self._channel.keep("level", encode({"method": _RESTORE_LEVEL, "params": {"level": level}}))
        return {}

    async def _listen(self, request: Request) -> JsonObject:
        _require_era(request, is_stateless=True)
        await self._prepare(request)
        return await self._notifier.listen(request)

    def _resubscribe(self, params: JsonObject) -> None:
        """Renews a subscription that the daemon before this one had, from the relay's copy."""

        async def resubscribe() -> None:
            await self._prepare(None)
            await self._notifier.subscribe(str(params.get("uri")))

        self.tasks.start(resubscribe())

    async def _prepare(self, request: Request | None) -> None:
        """Learns what the client can do for an older server, which decides the process that it gets."""
        capabilities = request.capabilities if request else self.peer.capabilities or {}
        self._hub_leases.has_roots |= mcp.can_serve(capabilities, mcp.LIST_ROOTS, {})
        if isinstance(sampling := capabilities.get("sampling"), dict):
            self._hub_leases.set_sampling(sampling)
        if self._roots is None:
            self._ask_for_roots()
        now = asyncio.get_running_loop().time
        while self._roots and not self._roots.done() and now() < self._roots_due:
            await asyncio.wait([self._roots], timeout=self._roots_due - now())

    def _ask_for_roots(self) -> None:
        async def fetch() -> None:
            with suppress(RpcError):
                self._hub_leases.set_roots(await ask(self.peer, None, mcp.LIST_ROOTS, {}))

        if mcp.can_serve(self.peer.capabilities or {}, mcp.LIST_ROOTS, {}):
            if self._roots:
                self._roots.cancel()
            self._roots = self.tasks.start(fetch())
            self._roots_due = asyncio.get_running_loop().time() + ROOTS_SECONDS

    def _requests(self) -> list[Request]:
        return [each.request if isinstance(each, MultiRoundRequest) else each for each in self._under_way]

    def _log(self, params: JsonObject) -> None:
        """Sends a log message. A stateless client gets one only within a request that asked for its level."""
        level = params["level"] if params.get("level") in mcp.LOG_LEVELS else "info"
        wanting = mcp.LOG_LEVELS[: mcp.LOG_LEVELS.index(level) + 1]
        for request in reversed(self._requests()):
            if member(request.params, "_meta").get(mcp.META_LOG_LEVEL) in wanting and request.is_open:
                request.notify(_LOG, params)
                return
        if (
            self.peer.capabilities is not None
            and not self._is_greeting
            and self._hub_leases.log_level in (None, *wanting)
        ):
            (next(reversed(self._requests()), None) or self.peer.peer).notify(_LOG, params)


async def _with_rpc_errors(method: Callable[[T], Awaitable[R]], argument: T) -> R:
    try:
        return await method(argument)
    except MoorageError as error:
        raise RpcError(INVALID_PARAMS if isinstance(error, InvalidInputError) else INTERNAL_ERROR, str(error)) from None
    except (MalformedError, MisshapenError) as error:
        raise RpcError(INTERNAL_ERROR, f"The server's reply cannot be read: {error}") from None


def _require_era(request: Request, *, is_stateless: bool) -> None:
    if request.is_stateless != is_stateless:
        raise RpcError(METHOD_NOT_FOUND, f"Method not found: {request.method} belongs to another version of MCP")


def _uri(request: Request) -> str:
    _require_era(request, is_stateless=False)
    if not isinstance(uri := request.params.get("uri"), str):
        raise InvalidInputError("`uri` is missing. Give it as text.")
    return uri


def _level(level: object) -> str:
    if level not in mcp.LOG_LEVELS:
        raise InvalidInputError(f"The log level must be one of: {', '.join(mcp.LOG_LEVELS)}.")
    return str(level)


def _key(uri: str) -> str:
    return "uri-" + blake2b(uri.encode(), digest_size=12).hexdigest()
