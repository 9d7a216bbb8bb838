"""A loaded thread's role on this node: its owner, or a mirror.

The owner has claimed the thread's log and has a LocalEngine. It treats each other node that shows the thread as one
more viewer, a Follower. A mirror has no engine of its own: it fills its journal from the log, as the owner reports
commits. Viewers stay attached when the role changes, so fronts know nothing of nodes.

    mirror -> owner      The poller finds no owner, and this node could run the thread (`_step_up`).
    owner -> mirror      The thread is idle and another node has a higher priority; or this node drains, lacks the
                         workspace, or has lost its lease or the log (`step_down`).

If no node that has the workspace volunteers, the mirror `lacks_workspace`: the thread can be amended, but not run.

Invariants:

- Only an owner has an epoch in its journal, and the store checks that epoch in every append. So a node that wrongly
  believes itself the owner writes nothing.
- One change of role is under way at a time (`_changing`), and it holds the mirror's turnstile, as does everything
  else that brings a mirror's journal up to date.
- An engine that has been stopped still hears of commits until its turn has closed. Then it is dropped, and the next
  time that this node owns the thread it gets a new one.

The poller calls `observe`. The message handler calls `note_interest` and `carry_out`. RoutingEngine calls the rest.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, assert_never

from moorage.domain import commands as c
from moorage.domain import events as e
from moorage.domain.errors import ConfigError, InvalidInputError, MoorageError, OwnedElsewhereError
from moorage.host.cluster import messages as m
from moorage.host.cluster.follower import Follower
from moorage.host.cluster.mirror import Mirror
from moorage.host.cluster.peers import Peers
from moorage.host.cluster.statuses import RemoteStatuses
from moorage.host.services import Services
from moorage.host.thread import settings, stored
from moorage.host.thread.local_engine import LocalEngine
from moorage.host.thread.thread import Thread
from moorage.pool.lease import OnProgress
from moorage.runtime.tasks import Tasks
from moorage.store.postgres.store import ThreadOwnership

log = logging.getLogger(__name__)

_HEIRS_SECONDS = 1.0
_VOLUNTEER_SECONDS = 2.0
_PARTING_SECONDS = 2.0


class Role:
    """What one loaded thread is to this node. The top of this module describes how that changes."""

    def __init__(
        self,
        services: Services,
        thread: Thread,
        peers: Peers,
        statuses: RemoteStatuses,
        run_client_call: Callable[[str], None],
        *,
        is_owner: bool,
    ) -> None:
        self.thread, self._services, self._peers, self._statuses = thread, services, peers, statuses
        self._state, self._journal = thread.state, thread.journal
        self.is_owner = is_owner
        self._engine = LocalEngine(services, thread, self) if is_owner else None
        self.followers: dict[str, Follower] = {}
        self.mirror = Mirror(thread, peers, self, run_client_call)
        self.lacks_workspace = False
        """Whether no node has taken the thread, for want of its workspace."""
        self.changed = asyncio.Event()
        """Set whenever a request that waits for an owner should try again."""
        self.tasks = Tasks()
        self._has_workspace = self._services.has_workspace(self._state.settings.cwd)
        self._changing: asyncio.Task[None] | None = None
        self._levelling: asyncio.Task[None] | None = None
        self._viewers_told = 0
        self._wanted_at: float | None = None
        self._not_before = 0.0

    @property
    def engine(self) -> LocalEngine | None:
        """The engine that runs the thread, while this node is its owner."""
        return self._engine if self.is_owner else None

    @property
    def other_viewers(self) -> int:
        """The viewers on other nodes, less the followers that stand for them in the journal."""
        return sum(each.interest.viewers - 1 for each in self.followers.values()) + self.mirror.other_viewers

    @property
    def is_changing(self) -> bool:
        return bool(self._changing and not self._changing.done())

    @property
    def is_leaving(self) -> bool:
        """Whether this node should give the thread up at its next idle moment."""
        has_commands = self.engine and self.engine.has_commands  # moving would end them
        return not self._priority() or bool(self._heir() and not has_commands)

    async def settled(self) -> None:
        """Waits for a change of role that is under way."""
        if self._changing and self.is_changing:
            await asyncio.wait([self._changing], timeout=self._peers.lease.seconds)

    def announce(self) -> None:
        """Tells the other nodes the thread's status if this node owns it, and otherwise that it does not."""
        status = self._state.status if self.is_owner else "not_loaded"
        self._statuses.announce(self.thread.id, status, at_once=bool(self.followers))

    def committed(self, command: c.Command, events: list[e.Event]) -> None:
        if any(isinstance(event, e.SettingsChanged) for event in events):
            self._has_workspace = self._services.has_workspace(self._state.settings.cwd)
        if self._engine:
            self._engine.committed(command, events)

    def update(self) -> None:
        """Acts on a change in who needs the open thread: an idle owner may step down, and the other side is told."""
        if not (engine := self.engine):
            asyncio.get_running_loop().call_soon(self.mirror.declare)  # a new viewer may yet offer to run tools
            return
        engine.update()
        if not self.thread.is_working and self.is_leaving:
            self.step_down(self._heir())
        elif self.followers and self._viewers_told != self.thread.viewer_count:
            self._viewers_told = self.thread.viewer_count
            for follower in self.followers.values():
                follower.flush_soon()

    async def close(self) -> None:
        self.changed.set()
        await self.settled()  # cut short, it would leave a claim that no other node can take
        self.mirror.close()
        if self._engine:
            await self._engine.close()
        await self.tasks.close()

    async def followers_gone(self) -> None:
        """Waits for the mirrors of a thread that is closed for good: they have yet to read the end of its log."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_PARTING_SECONDS):
                for follower in [each for each in self.followers.values() if each.closes_mirror]:
                    await follower.has_left.wait()

    # As the owner

    async def carry_out(self, request: m.ThreadRequest, on_progress: OnProgress | None = None) -> Any:
        """Carries out a request of this node or another. Raises OwnedElsewhereError if it did nothing, as a mirror."""
        self._has_workspace = self._services.has_workspace(self._state.settings.cwd)  # it may have been unmounted
        self.thread.update()
        if not (engine := self.engine):
            raise OwnedElsewhereError(f"thread {self.thread.id} has moved to another node. Try again.")
        epoch = self._journal.epoch
        try:
            return await self._dispatch(engine, request, on_progress)
        except MoorageError as error:
            if isinstance(error, OwnedElsewhereError) and epoch == self._journal.epoch:
                self.step_down()
            if turn_id := self._turn_with(m.item_of(request)):
                return turn_id if isinstance(request, m.Start) else []
            raise

    def note_interest(self, node: str, interest: m.Interest | None) -> None:
        """Adds, changes or, with None, drops the follower that stands for another node's mirror."""
        client_calls = self.thread.client_calls
        with self.thread.in_use():  # or it could step down halfway, and keep a follower that it has dropped
            follower = self.followers.get(node)
            if follower and (interest is None or interest.round != follower.interest.round):
                self._drop_follower(node)
            if interest and self.is_owner and self.thread.is_open:
                follower = self.followers.get(node) or self._add_follower(node, interest)
                follower.interest, follower.reaches_person = interest, interest.reaches_person
                if interest.runs_tools and not client_calls.has(follower):
                    client_calls.volunteer(follower, goes_first=False)
                elif not interest.runs_tools:
                    client_calls.withdraw(follower)

    def step_down(self, heir: str | None = None) -> None:
        """Becomes a mirror: the turn and its commands are stopped, and nothing more is written."""
        if not (engine := self.engine):
            return
        epoch, self.is_owner, self._journal.epoch = self._journal.epoch, False, 0
        engine.stop()
        for node in list(self.followers):
            self._drop_follower(node)
        self.leave_to(heir)
        self._changing = self.tasks.start(self._release(engine, epoch, heir))
        self.announce()

    async def _dispatch(self, engine: LocalEngine, request: m.ThreadRequest, on_progress: OnProgress | None) -> Any:
        match request:
            case m.Submit():
                return await engine.submit(request.command)
            case m.Start():
                return await engine.start_turn(request.start, request.change, request.client_cwd)
            case m.Change():
                await engine.change_settings(request.change, request.client_cwd)
            case m.Abandon():
                engine.abandon(request.turn_id)
            case m.AwaitClosing():
                await engine.turn_closed()
            case m.Forward():
                return await engine.forward(request.server, request.method, request.params, on_progress)
            case m.ListOffers():
                return await engine.offers(request.only)
            case m.ListCommands():
                return await engine.commands()
            case m.StopCommands():
                return await engine.stop_commands(request.only)
            case m.ClientAnswer():
                self.thread.client_calls.answer(request.item_id, request.result)
            case _:
                assert_never(request)
        return None

    def _turn_with(self, item_id: str | None) -> str | None:
        """The turn that has this item already: an earlier try may have been taken, and its reply lost with a lease."""
        if self._state.active and item_id in self._state.queued:
            return self._state.active.id
        if item_id not in self._state.item_ids:
            return None
        return next((turn.id for turn in reversed(self._state.turns.values()) if item_id in turn.places), None)

    def _add_follower(self, node: str, interest: m.Interest) -> Follower:
        thread = self.thread
        follower = Follower(
            self._journal, thread.client_calls, self._peers, node, interest, lambda: thread.viewer_count
        )
        self.followers[node] = follower
        self.announce()
        thread.welcome(self._journal.add(follower, with_streamed=True))
        follower.flush()
        return follower

    def _drop_follower(self, node: str) -> None:
        follower = self.followers.pop(node)
        follower.close()
        follower.has_left.set()
        self.thread.detach(follower)

    def _heir(self) -> str | None:
        """The following node that could run the thread better than this one, if there is one."""
        priorities = {node: each.interest.priority for node, each in self.followers.items()}
        best = max(priorities, key=priorities.__getitem__, default=None)
        return best if best and priorities[best] > self._priority() else None

    def _priority(self) -> int:
        """How well this node could run the thread, from 0. Environments and an editor's servers never leave a node."""
        if self._peers.lease.is_draining or not self._has_workspace:
            return 0
        has_servers = self._state.editor_digest and self._services.editor_specs.find(self._state.editor_digest)
        has_key = not (self.thread.client.is_absent or self.thread.keys.is_failing)
        return 1 + has_key + 2 * bool(has_servers)

    async def _release(self, engine: LocalEngine, epoch: int, heir: str | None) -> None:
        async with self.mirror.turnstile:
            await engine.close()
            self._engine = None
            await stored.release(self._peers.store, self.thread.id, epoch)
        self._peers.send(None, m.Moved(self.thread.id, heir))
        self._peers.poll_soon()

    # As a mirror

    def interest(self, round_: int) -> m.Interest:
        """What the owner should know of this mirror."""
        viewers, runs_tools = len(self._journal.viewers), self.thread.client_calls.has_runners
        return m.Interest(round_, viewers, runs_tools, self._priority(), self.thread.reaches_person)

    def observe(self, found: ThreadOwnership) -> None:
        """Acts on what the store says of the thread: follows its owner, or sets about finding it one."""
        if self.is_owner or not self.thread.is_open or self.is_changing:
            return
        self._has_workspace = self._services.has_workspace(found.cwd)
        owner = None if found.owner == self._peers.lease.id else found.owner
        if owner != self.mirror.owner or self.mirror.is_broken:
            self.mirror.follow_afresh(owner)
            self.expect_owner()
            self.changed.set()
        if owner is None:
            self._changing = self.tasks.start(self._fill_vacancy(found))
        elif found.seq > self._state.seq and (self._levelling is None or self._levelling.done()):
            self._levelling = self.tasks.start(self.mirror.level_with(found.seq))
        self.mirror.declare()

    def expect_owner(self) -> None:
        """Notes that some node is about to take the thread."""
        self.lacks_workspace, self._wanted_at = False, None

    def leave_to(self, heir: str | None) -> None:
        """Gives the node for which the thread was given up a moment to take it."""
        if heir and heir != self._peers.lease.id:
            self._not_before = asyncio.get_running_loop().time() + _HEIRS_SECONDS

    async def carry_out_without_workspace(self, request: m.ThreadRequest) -> Any:
        """Carries out a request that needs no workspace, such as giving the thread another, and refuses the rest."""
        if isinstance(request, m.ListCommands | m.StopCommands):
            return []  # nothing runs
        if isinstance(request, m.Change):
            wanted = settings.changed(self._state.settings, request.change, self.thread.config, request.client_cwd)
            request = m.Submit(c.ChangeSettings(wanted))
        if isinstance(request, m.Submit):
            events = c.decide(self._state, request.command)
            if not any(isinstance(each, e.TurnStarted | e.InputAdmitted) for each in events):
                if events:
                    await self._write_without_running(request.command)
                if any(isinstance(each, e.SettingsChanged) for each in events):
                    self.expect_owner()
                return events
        raise InvalidInputError(self._why_it_cannot_run())

    async def _fill_vacancy(self, found: ThreadOwnership) -> None:
        """Takes a thread that has no owner, or asks for a node that can. A failure leaves it to the next poll."""
        now = asyncio.get_running_loop().time()
        await self.mirror.settled()  # the last owner may have closed it
        with suppress(MoorageError):
            async with self.mirror.turnstile:
                if self.thread.is_open and self._priority() and now >= self._not_before:
                    await self._step_up()
                    return
                if found.owner:  # this very node
                    await self._peers.store.disown(self.thread.id)
                if found.seq > self._state.seq:
                    await self.mirror.catch_up()
            if self._priority():
                return
            self._peers.send(None, m.Wanted(self.thread.id, found.cwd))
            self._wanted_at = self._wanted_at or now
            if now - self._wanted_at >= _VOLUNTEER_SECONDS and not self.lacks_workspace:
                await self._give_up_on_workspace()

    async def _step_up(self) -> None:
        """Claims the log, reads it to its end, and becomes the owner."""
        held, thread_id = self._peers.lease.held(), self.thread.id
        try:
            epoch = await self._peers.store.claim(thread_id)
        except OwnedElsewhereError:
            self._peers.poll_soon()
            return
        try:
            await self.mirror.catch_up()
            recover = await self._services.recovery(self._state)
            if not self.thread.is_open or self._peers.lease.held() != held:
                raise OwnedElsewhereError("it was unloaded meanwhile, or the lease was lost")
        except BaseException:
            await asyncio.shield(stored.release(self._peers.store, thread_id, epoch))
            raise
        log.info("thread %s is taken over", thread_id)
        self.is_owner, self.lacks_workspace, self._wanted_at, self._journal.epoch = True, False, None, epoch
        self._has_workspace = self._services.has_workspace(self._state.settings.cwd)
        self._engine = LocalEngine(self._services, self.thread, self)
        self.mirror.follow(None)
        self._journal.submit(recover).add_done_callback(self._recovered)
        self._peers.send(None, m.Moved(thread_id))
        self.announce()
        self.changed.set()

    def _recovered(self, recovery: asyncio.Future[list[e.Event]]) -> None:
        if recovery.exception():
            self._not_before = asyncio.get_running_loop().time() + _HEIRS_SECONDS
            self.step_down()
        elif engine := self.engine:
            try:
                engine.reselect_servers()
            except ConfigError as error:  # each turn fails with it, until it is mended
                self.thread.tell(e.Notice(str(error)))
            engine.wake_queue()

    async def _give_up_on_workspace(self) -> None:
        if self._state.active or self._state.questions or self._state.background:
            await self._write_without_running(c.Recover())
        self.lacks_workspace = True
        self.thread.tell(e.Notice(self._why_it_cannot_run()))
        self.changed.set()

    def _why_it_cannot_run(self) -> str:
        return (
            f"This thread can be read, but cannot run: no node that takes threads has its workspace, "
            f"{self._state.settings.cwd}. Start a node that has it, or give the thread another workspace. "
            "If one has it, its daemon.log says why it could not load the thread."
        )

    async def _write_without_running(self, command: c.Command) -> None:
        async with self.mirror.turnstile:
            if self.is_owner:
                raise OwnedElsewhereError("it has just found an owner")
            await stored.amend(self._peers.store, self.thread.id, c.Recover(), command)
            await self.mirror.catch_up()
        self._peers.send(None, m.Moved(self.thread.id))
        self._peers.poll_soon()
