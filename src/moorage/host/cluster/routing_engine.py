"""The engine of a thread in a cluster, which passes each request to the thread's owner: this node or another."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import Raw

from moorage.config.load import Config
from moorage.domain import commands as c
from moorage.domain import events as e
from moorage.domain.background import BackgroundCommand
from moorage.domain.errors import ConfigError, InvalidInputError, OwnedElsewhereError, StoreError
from moorage.domain.fences import Admit, Withdraw
from moorage.domain.items import ClientResult
from moorage.domain.settings import ClientContext, SettingsChange
from moorage.host.cluster import messages as m
from moorage.host.cluster.peers import OwnerGoneError, Peers
from moorage.host.cluster.role import Role
from moorage.host.cluster.statuses import RemoteStatuses
from moorage.host.servers.leases import LeaseSet, Offer
from moorage.host.services import Services
from moorage.host.thread import settings
from moorage.host.thread.thread import Thread
from moorage.pool.lease import OnProgress
from moorage.wire.codec import decode_own
from moorage.wire.mcp import JsonObject

_RETRY_SECONDS = 0.1
_SPARE_SECONDS = 10
_ELSEWHERE = "This thread runs on another node, with that node's configuration and without this client's environment."
_IDEMPOTENT = (Admit, Withdraw, c.Mutate, c.Resolve, c.Rename, c.Archive, c.ChangeSettings, c.UseEditorServers)


class RoutingEngine:
    """Finds the owner for each request, and tries again if the owner changes under it. Engine documents the methods."""

    def __init__(
        self, services: Services, peers: Peers, statuses: RemoteStatuses, thread: Thread, *, is_owner: bool
    ) -> None:
        self._thread, self._peers = thread, peers
        self.role = Role(services, thread, peers, statuses, self._run_client_call, is_owner=is_owner)

    @property
    def runs_here(self) -> bool:
        return self.role.is_owner

    async def submit(self, command: c.Command) -> list[e.Event]:
        events: list[e.Event] = await self._pass(m.Submit(command), list[e.Event])
        return events

    async def start_turn(self, start: c.StartTurn, change: SettingsChange, client_cwd: str) -> str:
        try:
            return str(await self._pass(m.Start(start, change, client_cwd), str))
        except InvalidInputError:
            if not await self._move_workspace(change, client_cwd):
                raise
        return await self.start_turn(start, SettingsChange(), client_cwd)

    async def change_settings(self, change: SettingsChange, client_cwd: str) -> None:
        try:
            if change != SettingsChange():
                await self._pass(m.Change(change, client_cwd), object)
        except InvalidInputError:
            if not await self._move_workspace(change, client_cwd):
                raise

    def abandon(self, turn_id: str) -> None:
        if local := self.role.engine:
            local.abandon(turn_id)
        else:
            self._pass_at_once(m.Abandon(turn_id))

    async def turn_closed(self) -> None:
        if local := self.role.engine:
            await local.turn_closed()
        elif self._thread.is_open and self._thread.state.active:
            await self._pass(m.AwaitClosing(), object)

    def answer(self, question_id: int, answer: e.Answer) -> None:
        if local := self.role.engine:
            local.answer(question_id, answer)
        else:
            self._pass_in_background(m.Submit(c.Resolve(question_id, answer)))

    def wake_queue(self) -> None:
        if local := self.role.engine:
            local.wake_queue()

    @property
    def has_commands(self) -> bool:
        return bool((local := self.role.engine) and local.has_commands)

    async def commands(self) -> list[BackgroundCommand]:
        listed: list[BackgroundCommand] = await self._pass(m.ListCommands(), list[BackgroundCommand])
        return listed

    async def stop_commands(self, only: str | None) -> bool:
        return bool(await self._pass(m.StopCommands(only), bool))

    async def forward(self, server: str, method: str, params: JsonObject, on_progress: OnProgress | None = None) -> Any:
        return await self._pass(m.Forward(server, method, params, bool(on_progress)), Raw, on_progress)

    async def offers(self, only: str | None) -> list[Offer]:
        offers: list[Offer] = await self._pass(m.ListOffers(only), list[Offer])
        return offers

    def leases(self) -> LeaseSet:
        if local := self.role.engine:
            return local.leases()
        raise InvalidInputError("This thread's MCP servers run on another node. Do this there, or without a thread.")

    def server_names(self) -> list[str]:
        return local.server_names() if (local := self.role.engine) else []

    def server_news(self) -> list[e.ServerChanged]:
        return local.server_news() if (local := self.role.engine) else list(self.role.mirror.servers.values())

    def reselect_servers(self) -> None:
        if local := self.role.engine:
            local.reselect_servers()

    def reload_servers(self) -> None:
        if local := self.role.engine:
            local.reload_servers()

    @property
    def other_viewers(self) -> int:
        return self.role.other_viewers

    async def prepare(self, workspace: str) -> None:
        if local := self.role.engine:
            await local.prepare(workspace)

    def use_client(self, config: Config, client: ClientContext) -> None:
        if local := self.role.engine:
            local.use_client(config, client)
        else:
            self._thread.set_client(config, client)
            self._thread.update()

    def committed(self, command: c.Command, events: list[e.Event]) -> None:
        self.role.committed(command, events)

    def update(self) -> None:
        self.role.update()

    def stop(self) -> None:
        if local := self.role.engine:
            local.stop()

    async def close(self) -> None:
        await self.role.close()

    def _run_client_call(self, item_id: str) -> None:
        """Gives a call of a client's tool to a client of this node, and passes its result to the owner."""

        def answered(result: asyncio.Future[ClientResult]) -> None:
            if not result.cancelled():
                self._pass_in_background(m.ClientAnswer(item_id, None if result.exception() else result.result()))

        if result := self._thread.client_calls.assign(item_id):
            result.add_done_callback(answered)
        else:
            self._pass_in_background(m.ClientAnswer(item_id, None))

    async def _move_workspace(self, change: SettingsChange, client_cwd: str) -> bool:
        """Sets a workspace that this node has and the owner lacks, so that the thread moves. Returns whether it did."""
        current = self._thread.state.settings
        if self.role.is_owner or change.cwd is None:
            return False
        if (wanted := settings.changed(current, change, self._thread.config, client_cwd)).cwd == current.cwd:
            return False
        await self.submit(c.ChangeSettings(wanted))
        return True

    async def _pass(self, request: m.ThreadRequest, shape: Any, on_progress: OnProgress | None = None) -> Any:
        """Has the owner carry out a request, and waits for an owner for as long as a takeover can take."""
        loop, lease, thread = asyncio.get_running_loop(), self._peers.lease, self._thread
        give_up = loop.time() + lease.seconds + _SPARE_SECONDS
        while thread.is_open and loop.time() < give_up:
            self.role.changed.clear()
            try:
                if attempt := self._route(request, shape, on_progress):
                    return await attempt()
            except OwnedElsewhereError:
                self._peers.poll_soon()
            except OwnerGoneError:
                if not _may_be_repeated(request):
                    raise
                give_up = max(give_up, loop.time() + _SPARE_SECONDS)
            with thread.in_use(), suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_SECONDS):
                    await self.role.changed.wait()
        thread.expect_open()
        lease.held()
        raise StoreError(f"No node has taken thread {thread.id} yet. `moorage nodes` shows which are up. Then retry.")

    def _route(
        self, request: m.ThreadRequest, shape: Any, on_progress: OnProgress | None
    ) -> Callable[[], Awaitable[Any]] | None:
        """The way to carry out a request now, or None while the thread is between owners."""
        role = self.role
        if role.is_owner:
            return partial(role.carry_out, request, on_progress)
        if role.mirror.owner and self._peers.lease.id:
            return partial(self._ask_owner, role.mirror.owner, request, shape, on_progress)
        return partial(role.carry_out_without_workspace, request) if role.lacks_workspace else None

    async def _ask_owner(self, owner: str, request: m.ThreadRequest, shape: Any, on_progress: OnProgress | None) -> Any:
        mirror = self.role.mirror
        with self._thread.in_use():
            mirror.declare()
            try:
                result = await self._peers.call(owner, self._thread.id, request, on_progress)
            except ConfigError as error:
                raise ConfigError(f"{error} {_ELSEWHERE}") from None
            if not self._thread.is_open:  # the reply has then come without the state that it speaks of
                async with mirror.turnstile:
                    await mirror.catch_up()
            return decode_own(result, shape)

    def _pass_in_background(self, request: m.ThreadRequest) -> None:
        """Passes on an interrupt or an answer. Nobody sends one twice, so it is tried for as long as its turn lasts."""
        thread = self._thread

        async def run() -> None:
            turn = thread.state.active
            while thread.is_open:
                try:
                    await self._pass(request, object)
                except StoreError:
                    if turn and turn is thread.state.active:
                        await asyncio.sleep(self._peers.lease.seconds / 10)
                        continue
                return

        if thread.is_open:
            self.role.tasks.start(run())

    def _pass_at_once(self, request: m.Abandon) -> None:
        """Sends an interrupt before this call returns, so that it arrives ahead of the caller's next request."""

        def check(result: asyncio.Future[Raw]) -> None:
            if result.exception():
                self._pass_in_background(request)

        if self._thread.is_open and self.role.mirror.owner:
            self._peers.call(self.role.mirror.owner, self._thread.id, request).add_done_callback(check)
        else:
            self._pass_in_background(request)


def _may_be_repeated(request: m.ThreadRequest) -> bool:
    if isinstance(request, m.Submit):
        return isinstance(request.command, _IDEMPOTENT) or bool(m.item_of(request))
    return not isinstance(request, m.Forward)
