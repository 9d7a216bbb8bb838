"""The slot, which runs one server process at a time and knows who has used it."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from moorage.domain.errors import ServerError, out_of_memory
from moorage.domain.events import Notice, ServerChanged, ServerPhase
from moorage.pool import machine, routing
from moorage.pool.holder import unanswered
from moorage.pool.machine import Demand, Phase, Report, SlotAction
from moorage.pool.quota import NoRoomError
from moorage.pool.server.calls import CallInFlight
from moorage.pool.server.connection import Connection
from moorage.runtime.tasks import settle
from moorage.wire import mcp
from moorage.wire.mcp import JsonObject

if TYPE_CHECKING:
    from moorage.pool.group import Group
    from moorage.pool.lease import Lease

log = logging.getLogger(__name__)
_NOBODY = ""
_EXPIRED_DRAIN_SECONDS = 5
_SHORTEST_RUN = 1
UNUSED_SECONDS = 5
"""How long a process that has only been listed waits for a first call."""
_TIMER_SLACK = 0.1
"""A timer that is due this soon may be the one that has just fired."""


class Slot:
    """Runs one process of a server at a time, or one HTTP session, for the leases that it holds.

    Its phases are those of `machine`. Each pass through them is a *run*, with a new number and a new `Connection`:

        COLD -> STARTING -> READY -> (DRAINING) -> STOPPING -> BACKOFF -> COLD or STARTING

    A start or a process that fails, or that has lost its holders, goes straight to STOPPING. DRAINING takes no new
    call, and waits for those in hand. BACKOFF lasts no time unless the run has failed.

    `update` alone starts and stops runs. It never awaits: it sums up the demand, asks `machine.plan`, carries out the
    answer and sets the one timer. Whatever changes the demand ends in `update` or `update_soon`, so no path has
    cleanup rules of its own. `_run` is the task that lives through a run, and reports to the machine how it went.

    Invariants:
    - `connection` is set from the start of a run until its process is gone, so runs never overlap. Only `live` takes
      calls.
    - A report that carries the number of an earlier run changes nothing.
    - `_users` and `_writers` describe the current run. A writer stays counted after it leaves, since its state stays.
    - A process that `holds_state` never stops for idleness. If it goes for another reason, its users are told.

    `Group` makes slots and moves leases between them, with `join` and `leave`. `Lease` calls `wait`, `note_use` and
    `report`. `Connection` calls the methods of `ConnectionOwner`, and `Quota` those of `Occupant`. The slot gives
    catalogs and errors to its group, and asks the group to forget it once it is cold and empty.
    """

    def __init__(self, group: Group) -> None:
        self.group = group
        self._loop = asyncio.get_running_loop()
        self.state = machine.State()
        self.connection: Connection | None = None
        self.last_error: str | None = None
        self._failed_run = 0
        self.has_failed_to_start = False
        self.holders: dict[str, Lease] = {}
        self.is_private = False
        self.started_for = ""
        self._next_purpose = ""
        self._stop_reason = "was stopped"
        self._subscriptions_changed = self._is_subscribed = False
        self._has_served = False
        self._users: set[str] = set()
        self._writers: set[str] = set()
        self._leaving: set[str] = set()
        self._waiters: set[asyncio.Future[None]] = set()
        self._wanted_unasked = False
        self._outlives_holders = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = 0.0
        self._is_update_due = False

    @property
    def live(self) -> Connection | None:
        """The connection, if it can take a call now."""
        connection = self.connection
        return connection if connection and self.state.phase is Phase.READY and connection.link.is_open else None

    @property
    def has_failed(self) -> bool:
        """Whether the last run failed, and no other has begun."""
        return self.state.run == self._failed_run > 0

    @property
    def is_written(self) -> bool:
        return bool(self._writers)

    @property
    def holds_state(self) -> bool:
        """Whether a lease would miss something if the process stopped."""
        if self.connection is None or self.state.phase is not Phase.READY:
            return False
        if self.connection.opened:
            return True
        if self.is_private:  # where a server with wrong annotations is put, so any call may have left state
            return bool(self._users)
        return self.is_written and not self.group.may_stop_after_writes()

    @property
    def users(self) -> list[Lease]:
        """The holders that have made a call in the current run."""
        return [lease for lease in self.holders.values() if lease.id in self._users]

    @property
    def is_leaving(self) -> bool:
        return self.state.phase is Phase.STOPPING

    @property
    def idle_since(self) -> float | None:
        live = self.live
        return self.state.idle_since if live and not (live.calls or self._waiters or self.holds_state) else None

    def make_way(self) -> None:
        """Stops this idle process, so that another server can start within the quota."""
        self.drain("made way for another server", 0)

    def is_untouched_but_for(self, lease: Lease) -> bool:
        """Whether no other lease has called this process, or may still be served by it."""
        suspects = self.connection.calls.suspects(self._loop.time()) if self.connection else set()
        return (self._users | self._writers | suspects) <= {lease.id}

    def is_written_by_another(self, lease: Lease) -> bool:
        return not self._writers <= {lease.id}

    def note_state_lost(self) -> None:
        """Marks the users of a process that is being given up, if it may have kept something of theirs.

        `share = "always"` lets a server stop, but its users are still told.
        """
        if self.holds_state or (self.is_written and not self.group.is_known_to_keep_nothing()):
            for lease in self.users:
                lease.state_lost = True

    def note_use(self, lease: Lease, *, writes: bool) -> None:
        self._has_served = True
        self._users.add(lease.id)
        if writes and len(self._writers) < 2:  # more would tell nothing, and a shared process outlives any number
            self._writers.add(lease.id)

    def join(self, lease: Lease) -> None:
        self.holders[lease.id] = lease
        self._leaving.discard(lease.id)
        lease.slot = self
        if lease.subscriptions or lease.log_level or lease.is_agents:
            self.note_subscriptions_changed()

    def leave(self, lease: Lease) -> None:
        del self.holders[lease.id]
        self._users.discard(lease.id)
        self._leaving.add(lease.id)
        self._subscriptions_changed |= bool(lease.subscriptions)
        self.update_soon()

    def note_subscriptions_changed(self) -> None:
        self._subscriptions_changed = True
        self.update_soon()

    def pass_on_subscriptions(self) -> None:
        """Has the server report what any holder has subscribed to, and log as much as the most curious wants."""
        uris = frozenset(uri for lease in self.holders.values() for uri in lease.subscriptions)
        self._subscriptions_changed, self._is_subscribed = False, bool(uris)
        if live := self.live:
            levels = {lease.log_level for lease in self.holders.values()}
            is_set = any(levels) or live.subscriptions.level
            if is_set and any(each.is_agents and not each.log_level for each in self.holders.values()):
                levels.add("info")  # another holder's level must not silence an agent that never chose one
            live.subscriptions.want(uris, next((level for level in mcp.LOG_LEVELS if level in levels), None))

    def start_in_background(self, purpose: str, *, outliving_holders: bool = False) -> None:
        """Asks for a start that nobody waits for. With `outliving_holders` it completes even if all holders leave."""
        if self.state.phase is not Phase.READY and self.state.retry_at <= self._loop.time():
            self._wanted_unasked, self._next_purpose = self.state.phase is not Phase.STARTING, purpose
            self._outlives_holders |= outliving_holders
            self.update()

    def wait(self, purpose: str) -> asyncio.Future[None]:
        """Asks for a start. The future is done when the caller should look again, or raises ServerError."""
        waiter: asyncio.Future[None] = self._loop.create_future()
        self._waiters.add(waiter)
        self._next_purpose = purpose
        self.update()
        return waiter

    def stop_waiting(self, waiter: asyncio.Future[None]) -> None:
        self._waiters.discard(waiter)
        self.update_soon()

    @contextmanager
    def kept_up(self) -> Iterator[None]:
        """Keeps a running server from counting as idle, though it has no call."""
        waiter = self.wait(self._next_purpose)
        try:
            yield
        finally:
            self.stop_waiting(waiter)

    def report(self, run: int, report: Report) -> None:
        jitter = os.urandom(1)[0] / 256 if report is Report.FAILED else 0
        self.state = machine.advance(self.state, run, report, self._loop.time(), jitter)

    def inherit_failure(self, earlier: Slot) -> None:
        """Takes over a dropped slot's backoff, or a client that polls would start a broken server again and again."""
        self.state, self.last_error, self._failed_run = earlier.state, earlier.last_error, earlier.state.run

    def forgive(self) -> None:
        """Forgets past failures, so that the next use starts the server at once."""
        self.state, self.last_error, self._failed_run = machine.forgive(self.state), None, 0
        self.update()

    def drain(self, why: str, seconds: float | None) -> None:
        """Ends the run once its calls have finished. New calls wait for the next run.

        The calls in hand fail with `why` if they take longer than `seconds`.
        """
        if self.state.phase in (Phase.STARTING, Phase.READY, Phase.DRAINING):
            self.note_state_lost()
            self._stop_reason = why
            self.state = machine.drain(self.state, None if seconds is None else self._loop.time() + seconds)
            self.update()

    def shut_down(self) -> None:
        self._wanted_unasked = self._outlives_holders = False
        self.update()

    def update_soon(self) -> None:
        """Schedules `update` for the loop's round after the next.

        So a caller who was woken sends first, and a reply is not kept waiting.
        """
        if not self._is_update_due:
            self._is_update_due = True
            self._loop.call_soon(self._loop.call_soon, self.update)

    def update(self) -> None:
        """Starts or stops the process as the present demand requires, wakes those who wait, and sets the timer."""
        self._is_update_due = False
        now, connection = self._loop.time(), self.connection
        if now < self.state.retry_at:
            self._wake(ServerError(f"{self.last_error}\nIt will be tried again in {self.state.retry_at - now:.1f} s."))
        if self._subscriptions_changed:
            self.pass_on_subscriptions()
        is_awaited = any(not waiter.done() or self.live for waiter in self._waiters)
        demand = Demand(
            held=bool(self.holders) or self._outlives_holders,
            wanted=self._wanted_unasked or is_awaited or self._is_subscribed,
            busy=bool(connection and connection.calls),
            holds_state=self.holds_state or self.group.server.launch.definition.is_editors,
            idle_timeout=self._idle_timeout(),
        )
        self.state, action, deadline = machine.plan(self.state, demand, now)
        if action is SlotAction.START:
            self.started_for = self._next_purpose if self._wanted_unasked or is_awaited else "a subscription"
            self._wanted_unasked, self._stop_reason = False, "was stopped"
            offers_roots = self.group.may_offer_roots and any(lease.has_roots for lease in self.holders.values())
            self.connection = Connection(self.group.server, self, offers_roots=offers_roots)
            self.group.server.context.tasks.start(self._run(self.connection, self.state.run))
        elif action is SlotAction.STOP and connection:
            self.note_state_lost()
            connection.end(self._stop_reason)
        if self.live or not demand.held:
            self._wake(None)
        self._say_goodbyes()
        if deadline is None or not now + _TIMER_SLACK < self._timer_due <= deadline:  # an early one only looks again
            if self._timer:
                self._timer.cancel()
            self._timer = None if deadline is None else self._loop.call_later(max(deadline - now, 0.001), self.update)
            self._timer_due = deadline or 0.0
        if self.state.phase is Phase.COLD and not self.holders:
            self.group.forget(self)

    async def route_question(self, method: str, params: JsonObject, cause: CallInFlight | None) -> JsonObject:
        """Finds the lease that has to answer a request of the server's, and returns its answer."""
        assert self.connection
        if method == mcp.LIST_ROOTS:
            return await routing.ask_for_roots(self, self.connection, cause)
        if self.state.phase is not Phase.STARTING:
            return await routing.ask(self, self.connection, method, params, cause)
        self.group.asks_at_start = True
        if len(self.holders) != 1:
            self._writers.add(_NOBODY)
            return unanswered(method, "decline", "Several clients wait for this start.")
        (only,) = self.holders.values()
        self.group.note_question(self, only)
        return await only.serve(method, params)

    def route_news(self, method: str, params: JsonObject, cause: CallInFlight | None) -> None:
        assert self.connection
        routing.tell(self, self.connection, method, params, cause)

    def on_catalog(self) -> None:
        if (live := self.live) and not self.is_private:
            self.group.keep_up_with(live.catalog)

    def on_session_over(self, why: str) -> None:
        if self.state.phase is Phase.READY:
            self.group.server.log.write("moorage", [f"it {why}, so a new session will begin"])
            self.drain(f"{why}, and did not finish the call, which may have taken effect", _EXPIRED_DRAIN_SECONDS)

    def _wake(self, outcome: ServerError | None) -> None:
        for waiter in self._waiters:
            settle(waiter, outcome)

    def _say_goodbyes(self) -> None:
        """Tells the server of the leases that have left. The last holder sends no release, since the process stops."""
        connection = self.live
        for lease_id in list(self._leaving):
            if connection is None or not connection.calls.of(lease_id):
                self._leaving.remove(lease_id)
                if connection:
                    connection.close_lease(lease_id)
                    self.update_soon()

    async def _run(self, connection: Connection, run: int) -> None:
        """Lives through one run, from its start until its process is gone."""
        server, began = self.group.server, time.monotonic()
        self._announce("starting")
        try:
            await self._start(connection, run)
            error: Exception = await asyncio.shield(connection.link.ended)
        except ServerError as failure:
            error = failure
        except Exception as failure:
            log.exception("starting MCP server %r failed", server.name)
            why = out_of_memory(failure) or f"{type(failure).__name__}."
            error = ServerError(f"MCP server '{server.name}' cannot start: {why}")
        if self.state.phase is Phase.STARTING:
            server.context.metrics.starts.since(began, server.name, "error")
        if self.state.phase is not Phase.STOPPING:
            self._fail(run, str(error))
        if isinstance(error, NoRoomError) and not self._is_subscribed:  # not its fault, so the pause does not grow
            self.state = self.state._replace(failures=0)
        connection.end("was stopped")
        await connection.wait_gone()
        server.context.quota.release(self)
        server.log.write(
            "moorage", [f"{f'process {connection.pid}' if connection.pid else 'the connection'} has ended"]
        )
        if server.access and self._is_subscribed and not self._waiters:  # or sessions that expire at once would spin
            await asyncio.sleep(began + _SHORTEST_RUN - time.monotonic())
        self.connection, self._has_served = None, False
        self._users.clear()
        self._writers.clear()
        self.report(run, Report.GONE)
        self.update()

    async def _start(self, connection: Connection, run: int) -> None:
        group, server, began = self.group, self.group.server, time.monotonic()
        server.log.write("moorage", [f"starting, for {self.started_for}"])
        try:
            if not server.access:
                await server.context.quota.claim(self, server.name)
            await connection.start(group.catalog or group.borrowed, keeps_lists=bool(group.catalog and self._waiters))
        finally:
            self._outlives_holders = False
        server.context.metrics.starts.since(began, server.name, "ok")
        if not (connection.offers_roots and group.asks_for_roots):  # what it listed is not for holders without roots
            group.learn(connection.catalog)
        self.report(run, Report.STARTED)
        self._announce("ready")
        if server.starter and server.starter.note:
            for lease in list(self.holders.values()):
                lease.holder.tell(Notice(server.starter.note))
        self._subscriptions_changed = True
        self.update()

    def _fail(self, run: int, error: str) -> None:
        self.note_state_lost()
        self.has_failed_to_start = self.state.phase is Phase.STARTING
        if self.has_failed_to_start:
            self._wake(ServerError(error))
        self.last_error, self._failed_run = error, run
        self.group.note_error(error)
        self.report(run, Report.FAILED)
        self._announce("failed", error)
        self.update()

    def _idle_timeout(self) -> float:
        definition = self.group.server.launch.definition
        is_wanted = self._has_served or (definition.required and definition.startup_readiness == "connection")
        return definition.idle_timeout_sec if is_wanted else min(definition.idle_timeout_sec, UNUSED_SECONDS)

    def _announce(self, phase: ServerPhase, error: str | None = None) -> None:
        change = ServerChanged(self.group.server.name, phase, error)
        for lease in list(self.holders.values()):
            lease.holder.tell(change)
