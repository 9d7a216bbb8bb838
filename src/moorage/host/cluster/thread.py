"""A thread in a cluster. What is asked of it is carried out here if this node owns it, and else passed to the owner."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import Raw

from moorage.domain import commands as c
from moorage.domain import events as e
from moorage.domain.errors import ConfigError, InvalidInputError, MoorageError, OwnedElsewhereError, StoreError
from moorage.domain.fences import Admit, Withdraw
from moorage.domain.items import ClientResult
from moorage.domain.settings import SettingsChange
from moorage.host.cluster import messages as m
from moorage.host.cluster.peers import OwnerGoneError
from moorage.host.cluster.role import ThreadInRole
from moorage.host.servers.leases import LeaseSet, Offer
from moorage.host.thread.thread import Thread
from moorage.pool.lease import OnProgress
from moorage.wire.codec import decode_own
from moorage.wire.mcp import JsonObject

_RETRY_SECONDS = 0.1
_SPARE_SECONDS = 10
_ELSEWHERE = "This thread runs on another node, with that node's configuration and without this client's environment."
_IDEMPOTENT = (Admit, Withdraw, c.Mutate, c.Resolve, c.Rename, c.Archive, c.ChangeSettings, c.UseEditorServers)


class SharedThread(ThreadInRole):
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

    async def forward(self, server: str, method: str, params: JsonObject, on_progress: OnProgress | None = None) -> Any:
        return await self._pass(m.Forward(server, method, params, bool(on_progress)), Raw, on_progress)

    async def offers(self, only: str | None) -> list[Offer]:
        offers: list[Offer] = await self._pass(m.ListOffers(only), list[Offer])
        return offers

    async def turn_closed(self) -> None:
        if self.is_owner or not self._is_open:
            await super().turn_closed()
        elif self.state.active:
            await self._pass(m.AwaitClosing(), object)

    def interrupt(self, turn_id: str) -> None:
        c.expect_active(self.state, turn_id, "interrupt")
        self.abandon(turn_id)

    def abandon(self, turn_id: str) -> None:
        if self.is_owner:
            super().abandon(turn_id)
        else:
            self._pass_at_once(m.Abandon(turn_id))

    def answer(self, question_id: int, answer: e.Answer) -> None:
        if self.is_owner:
            super().answer(question_id, answer)
        else:
            self._pass_unheard(m.Submit(c.Resolve(question_id, answer)))

    def current_servers(self) -> LeaseSet:
        if not self.is_owner:
            raise InvalidInputError(
                "This thread's MCP servers run on another node. Do this there, or without a thread."
            )
        return super().current_servers()

    def server_news(self) -> list[e.ServerChanged]:
        return super().server_news() if self.is_owner else list(self.mirror.servers.values())

    def run_client_call(self, item_id: str) -> None:
        def answered(result: asyncio.Future[ClientResult]) -> None:
            if not result.cancelled():
                self._pass_unheard(m.ClientAnswer(item_id, None if result.exception() else result.result()))

        if result := self.client_calls.assign(item_id):
            result.add_done_callback(answered)
        else:
            self._pass_unheard(m.ClientAnswer(item_id, None))

    async def carry_out(self, order: m.ThreadRequest, on_progress: OnProgress | None = None) -> Any:
        """Raises OwnedElsewhereError if it did nothing, since this node does not own the thread."""
        self._has_workspace = os.path.isdir(self.state.settings.cwd)  # it may have been unmounted
        self._review()
        if not self.is_owner:
            raise OwnedElsewhereError(f"thread {self.id} has moved to another node. Try again.")
        epoch = self.journal.epoch
        try:
            return await self._carry_out(order, on_progress)
        except MoorageError as error:
            if isinstance(error, OwnedElsewhereError) and epoch == self.journal.epoch:
                self.step_down()
            if turn_id := self._turn_with(_item_of(order)):
                return turn_id if isinstance(order, m.Start) else []
            raise

    async def _carry_out(self, order: m.ThreadRequest, on_progress: OnProgress | None) -> Any:
        match order:
            case m.Submit():
                return await Thread.submit(self, order.command)
            case m.Start():
                return await Thread.start_turn(self, order.start, order.change, order.client_cwd)
            case m.Change():
                await Thread.change_settings(self, order.change, order.client_cwd)
            case m.Abandon():
                self.abandon(order.turn_id)
            case m.AwaitClosing():
                await self.turn_closed()
            case m.Forward():
                return await Thread.forward(self, order.server, order.method, order.params, on_progress)
            case m.ListOffers():
                return await Thread.offers(self, order.only)
            case m.ClientAnswer():
                self.client_calls.answer(order.item_id, order.result)
        return None

    def _turn_with(self, item_id: str | None) -> str | None:
        """An earlier try may have been taken, and its reply lost with a lease."""
        if self.state.active and item_id in self.state.queued:
            return self.state.active.id
        if item_id not in self.state.item_ids:
            return None
        return next((turn.id for turn in reversed(self.state.turns.values()) if item_id in turn.items), None)

    async def _move_workspace(self, change: SettingsChange, client_cwd: str) -> bool:
        """For a workspace that this node has and the owner lacks. The thread then moves to a node that has it."""
        if self.is_owner or change.cwd is None:
            return False
        if (wanted := self._changed(change, client_cwd)).cwd == self.state.settings.cwd:
            return False
        await self.submit(c.ChangeSettings(wanted))
        return True

    async def _pass(self, order: m.ThreadRequest, shape: Any, on_progress: OnProgress | None = None) -> Any:
        """Waits for an owner for as long as a takeover can take."""
        loop, lease = asyncio.get_running_loop(), self._peers.lease
        give_up = loop.time() + lease.seconds + _SPARE_SECONDS
        while self._is_open and loop.time() < give_up:
            self._role_changed.clear()
            try:
                if attempt := self._way_for(order, shape, on_progress):
                    return await attempt()
            except OwnedElsewhereError:
                self._peers.survey_soon()
            except OwnerGoneError:
                if not _may_be_repeated(order):
                    raise
                give_up = max(give_up, loop.time() + _SPARE_SECONDS)
            with self._in_use(), suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_SECONDS):
                    await self._role_changed.wait()
        self._expect_open()
        lease.held()
        raise StoreError(f"No node has taken thread {self.id} yet. `moorage nodes` shows which are up. Then retry.")

    def _way_for(
        self, order: m.ThreadRequest, shape: Any, on_progress: OnProgress | None
    ) -> Callable[[], Awaitable[Any]] | None:
        if self.is_owner:
            return partial(self.carry_out, order, on_progress)
        if self.mirror.owner and self._peers.lease.id:
            return partial(self._ask_owner, self.mirror.owner, order, shape, on_progress)
        return partial(self._carry_out_homeless, order) if self.is_homeless else None

    async def _ask_owner(self, owner: str, order: m.ThreadRequest, shape: Any, on_progress: OnProgress | None) -> Any:
        with self._in_use():
            self.mirror.declare()
            try:
                result = await self._peers.call(owner, self.id, order, on_progress)
            except ConfigError as error:
                raise ConfigError(f"{error} {_ELSEWHERE}") from None
            if not self._is_open:  # the reply has then come without the state that it speaks of
                async with self.mirror.turnstile:
                    await self.mirror.catch_up()
            return decode_own(result, shape)

    async def _carry_out_homeless(self, order: m.ThreadRequest) -> Any:
        """Whatever needs no workspace, such as giving it another."""
        if isinstance(order, m.Change):
            order = m.Submit(c.ChangeSettings(self._changed(order.change, order.client_cwd)))
        if isinstance(order, m.Submit):
            events = c.decide(self.state, order.command)
            if not any(isinstance(each, e.TurnStarted | e.InputAdmitted) for each in events):
                if events:
                    await self._write_without_running(order.command)
                if any(isinstance(each, e.SettingsChanged) for each in events):
                    self.expect_owner()
                return events
        raise InvalidInputError(self._why_homeless())

    def _pass_unheard(self, order: m.ThreadRequest) -> None:
        """For interrupts and answers, which nobody sends twice. They are tried for as long as their turn lasts."""

        async def run() -> None:
            turn = self.state.active
            while self._is_open:
                try:
                    await self._pass(order, object)
                except StoreError:
                    if turn and turn is self.state.active:
                        await asyncio.sleep(self._peers.lease.seconds / 10)
                        continue
                return

        if self._is_open:
            self._tasks.start(run())

    def _pass_at_once(self, order: m.Abandon) -> None:
        """So that it comes before the caller's next order."""

        def check(result: asyncio.Future[Raw]) -> None:
            if result.exception():
                self._pass_unheard(order)

        if self._is_open and self.mirror.owner:
            self._peers.call(self.mirror.owner, self.id, order).add_done_callback(check)
        else:
            self._pass_unheard(order)


def _item_of(order: m.ThreadRequest) -> str | None:
    """The id of the item that it adds, which a thread takes only once."""
    match order:
        case m.Start(start=start):
            return start.message.id
        case m.Submit(command=c.Steer(message=message) | c.StartReview(message=message)):
            return message.id
        case m.Submit(command=c.StartCommand(item=item)):
            return item.id
    return None


def _may_be_repeated(order: m.ThreadRequest) -> bool:
    if isinstance(order, m.Submit):
        return isinstance(order.command, _IDEMPOTENT) or bool(_item_of(order))
    return not isinstance(order, m.Forward)
