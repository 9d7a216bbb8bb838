"""One client's app-server connection: its handshake, its subscriptions, and what it is told of every thread."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from moorage.domain import events as e
from moorage.domain.errors import ConfigError, MoorageError, ServerError, StoreError
from moorage.domain.settings import ClientContext
from moorage.domain.state import summarise
from moorage.fronts.appserver import experimental
from moorage.fronts.appserver.guest import Guest
from moorage.fronts.appserver.parse import params as parse
from moorage.fronts.appserver.render import events as render
from moorage.fronts.appserver.subscription import REATTACH, Subscription
from moorage.host.host import Host
from moorage.host.news import News, ThreadAmended, ThreadStarted, ThreadStatusChanged, Unsubscribe
from moorage.host.servers.leases import LeaseSet
from moorage.host.thread.thread import Thread
from moorage.rpc.channel import Channel
from moorage.rpc.dispatch import TypedMethod, dispatch
from moorage.rpc.peer import Peer
from moorage.runtime.tasks import Tasks
from moorage.wire import appserver as wire
from moorage.wire.codec import decode, encode, valid_text
from moorage.wire.jsonrpc import INTERNAL_ERROR, INVALID_REQUEST, BadFrameError, RequestId, RpcError
from moorage.wire.mcp import JsonObject

Method = TypedMethod["AppServerConnection"]

_RESTORE = "moorage/restore"
_RESTORE_SECONDS = 60


class AppServerConnection:
    def __init__(self, host: Host, client: ClientContext, channel: Channel, methods: Mapping[str, Method]) -> None:
        self.host, self.client, self.channel, self._methods = host, client, channel, methods
        self.peer = Peer(channel.send, self, states_version=False)
        self.tasks = Tasks()
        self.greeting: wire.Initialize | None = None
        self.is_experimental = False
        self.subscriptions: dict[str, Subscription] = {}
        self._ends_with_client: dict[str, Thread] = {}
        self._sharing: bool | None = None
        self._muted: frozenset[str] = frozenset()
        self._warned: set[str] = set()
        self._restoring = Tasks()
        self._stop_hearing: Unsubscribe = lambda: None
        self._servers: LeaseSet | None = None

    def begin(self, greeting: wire.Initialize) -> None:
        self.greeting = greeting
        self._muted = frozenset((greeting.capabilities and greeting.capabilities.opt_out_notification_methods) or ())
        self._stop_hearing = self.host.subscribe(self._hear)
        self.is_experimental = bool(greeting.capabilities and greeting.capabilities.experimental_api)
        self._keep_handshake()

    def close(self) -> None:
        self._stop_hearing()
        self.peer.fail(ConnectionError("the client has gone"))
        self._restoring.cancel()
        for turn_id, thread in self._ends_with_client.items():
            thread.engine.abandon(turn_id)
        for subscription in self.subscriptions.values():
            subscription.close()
        self.subscriptions.clear()
        if self._servers:
            self._servers.release()

    def loaded(self, thread_id: str) -> Thread:
        return self.host.find(thread_id) or self.host.loaded(parse.thread_id(thread_id))

    def servers(self) -> LeaseSet:
        """Those that this client uses without a thread, as its configuration has them now."""
        assert self.greeting
        self._servers = self._servers or self.host.client_leases(
            self.context(None), Guest(self, self.greeting.client_info.name)
        )
        self._servers.move_to(self.client.cwd or "/")
        return self._servers

    def interrupts_on_disconnect(self, thread: Thread, overrides: JsonObject | None) -> bool:
        """It is this client's setting that counts, also in a thread that another client loaded."""
        context = self.context(overrides)
        try:
            return (thread.config if thread.client == context else self.host.config(context)).interrupts_on_disconnect
        except ConfigError:
            return thread.config.interrupts_on_disconnect

    def context(self, overrides: JsonObject | None) -> ClientContext:
        """The client's context for one thread."""
        extra = list((overrides or {}).items())
        if self._sharing is not None:
            extra.append(("features.mcp_connection_sharing", self._sharing))
        return replace(self.client, overrides=(*self.client.overrides, *extra))

    def switch_sharing(self, enabled: bool) -> None:
        """Like any override, it applies to this client's threads. Their leases move at their next call."""
        self._sharing = enabled
        for subscription in self.subscriptions.values():
            subscription.thread.sharing_on = enabled
        self._keep_handshake()

    def subscribe(
        self, thread: Thread, overrides: JsonObject | None = None, *, is_loader: bool = False, after: int | None = None
    ) -> None:
        if earlier := self.subscriptions.get(thread.id):
            earlier.close()
            overrides, is_loader = earlier.overrides, earlier.is_loader
        self.subscriptions[thread.id] = Subscription(self, thread, overrides, is_loader, after)
        if self._sharing is not None:
            thread.sharing_on = self._sharing
        self.warn(thread.config.warnings)

    def unsubscribe(self, thread_id: str) -> bool:
        if subscription := self.subscriptions.pop(thread_id, None):
            subscription.close()
            self.channel.keep(thread_id, None)
        return subscription is not None

    @contextmanager
    def beginning(self, thread: Thread, turn_id: str) -> Iterator[None]:
        """Noted beforehand, since the client may go while its turn is being committed."""
        if thread.id not in self.subscriptions:
            self.subscribe(thread)
        if self.subscriptions[thread.id].interrupts_on_disconnect:
            self._ends_with_client[turn_id] = thread
        try:
            yield
        finally:
            if not (thread.state.active and thread.state.active.id == turn_id):
                self._ends_with_client.pop(turn_id, None)

    def warn_of_config(self) -> None:
        try:
            self.warn(self.host.config(self.client).warnings)
        except ConfigError as error:
            self.warn([str(error)])

    def warn(self, warnings: list[str]) -> None:
        for warning in warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                self._notify_soon("configWarning", {"summary": valid_text(warning), "details": None})

    def notify(self, method: str, params: JsonObject) -> None:
        if method not in self._muted:
            self.peer.notify(method, params)

    async def on_request(self, request_id: RequestId, method: str, params: Raw) -> Any:
        if self.greeting is None and method != "initialize":
            raise RpcError(INVALID_REQUEST, "Not initialized")
        if method not in self._methods:
            raise experimental.unsupported(method)
        if not self.is_experimental:
            experimental.check_stable(method, params)
        await self._restoring.wait(_RESTORE_SECONDS)
        return await dispatch(self._methods[method], self, params, _refusal)

    def on_notification(self, method: str, params: Raw) -> None:
        with suppress(ValueError):
            if method == _RESTORE and self.greeting is None:
                restore = decode(params, wire.Restore)
                self._sharing = restore.sharing
                self.begin(restore.initialize)
            elif method == REATTACH and self.greeting:
                self._restoring.start(self._reattach(decode(params, wire.Reattach)))

    def on_bad_frame(self, error: BadFrameError) -> None:
        self.peer.refuse_bad_frame(error)

    def on_late_reply(self, request_id: RequestId) -> None:
        """The question had its answer from another viewer, or was withdrawn."""

    async def _reattach(self, place: wire.Reattach) -> None:
        context = self.context(place.config)
        try:
            thread = await self.host.reattach(context, place.thread_id, is_loader=place.is_loader)
        except MoorageError as error:
            self.channel.keep(place.thread_id, None)
            self.notify("warning", {"threadId": place.thread_id, "message": valid_text(str(error))})
            self.notify("thread/closed", {"threadId": place.thread_id})
        else:
            self.subscribe(thread, place.config, is_loader=place.is_loader, after=place.after)

    def _keep_handshake(self) -> None:
        params = {"initialize": self.greeting, "sharing": self._sharing}
        self.channel.keep("session", encode({"method": _RESTORE, "params": params}))

    def _notify_soon(self, method: str, params: JsonObject) -> None:
        """After the reply to the request that is being handled."""
        asyncio.get_running_loop().call_soon(self.notify, method, params)

    def _hear(self, news: News) -> None:
        match news:
            case ThreadStatusChanged() if news.thread:
                self._status_changed(news.thread, news.status)
            case ThreadStatusChanged():
                self._tell_status(news.thread_id, news.status)
            case ThreadStarted():
                state = news.thread.state
                self._notify_soon("thread/started", {"thread": render.thread(summarise(state), state.status)})
            case ThreadAmended():
                self._notify_soon(*render.amended(news.thread_id, news.change))

    def _status_changed(self, thread: Thread, status: e.Status) -> None:
        """A subscriber hears of it from its viewer, in order with the thread's events."""
        if status == "not_loaded" or not thread.state.active:
            for turn_id in [
                key for key, it in self._ends_with_client.items() if it is thread and key in it.state.turns
            ]:
                del self._ends_with_client[turn_id]
        if status == "not_loaded":
            if subscription := self.subscriptions.get(thread.id):
                subscription.show_rest()
            self.unsubscribe(thread.id)
            self._tell_status(thread.id, status)
            self.notify("thread/closed", {"threadId": thread.id})
        elif thread.id not in self.subscriptions:
            self._tell_status(thread.id, status)

    def _tell_status(self, thread_id: str, status: e.Status) -> None:
        self.notify(*render.status_changed(thread_id, status))


def _refusal(error: ValueError | MoorageError) -> RpcError:
    if isinstance(error, ValueError):
        return RpcError(INVALID_REQUEST, f"Invalid request: {error}")
    code = INTERNAL_ERROR if isinstance(error, ServerError | StoreError) else INVALID_REQUEST
    return RpcError(code, valid_text(str(error)))
