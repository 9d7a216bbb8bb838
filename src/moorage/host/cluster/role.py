"""A loaded thread's role on this node: its owner, or a mirror. Viewers stay attached when the role changes."""

import asyncio
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from moorage.config.load import Config
from moorage.domain import commands as c
from moorage.domain import events as e
from moorage.domain.errors import ConfigError, MoorageError, OwnedElsewhereError
from moorage.domain.settings import ClientContext
from moorage.host.cluster import messages as m
from moorage.host.cluster.follower import Follower
from moorage.host.cluster.mirror import Mirror
from moorage.host.cluster.peers import Peers
from moorage.host.thread import stored
from moorage.host.thread.thread import Thread
from moorage.store.postgres.store import Ownership

log = logging.getLogger(__name__)

_HEIRS_SECONDS = 1.0
_VOLUNTEER_SECONDS = 2.0
_PARTING_SECONDS = 2.0


class ThreadInRole(Thread, ABC):
    def __init__(self, *arguments: Any, peers: Peers, is_owner: bool, on_role: Callable[[Thread], None]) -> None:
        self._peers, self.is_owner, self._on_role = peers, is_owner, on_role
        self.followers: dict[str, Follower] = {}
        super().__init__(*arguments)
        self.mirror = Mirror(self, peers, self._interest)
        self.is_homeless = False
        """No node has taken it, for want of its workspace."""
        self._has_workspace = os.path.isdir(self.state.settings.cwd)
        self._role_changed = asyncio.Event()
        self._changing: asyncio.Task[None] | None = None
        self._levelling: asyncio.Task[None] | None = None
        self._viewers_told = 0
        self._wanted_at: float | None = None
        self._not_before = 0.0

    @property
    def viewer_count(self) -> int:
        elsewhere = sum(each.interest.viewers - 1 for each in self.followers.values())
        return len(self.journal.viewers) + elsewhere + self.mirror.other_viewers

    @property
    def is_changing(self) -> bool:
        return bool(self._changing and not self._changing.done())

    async def role_settled(self) -> None:
        if self._changing and self.is_changing:
            await asyncio.wait([self._changing], timeout=self._peers.lease.seconds)

    def observe(self, place: Ownership) -> None:
        """Acts on what the store says of a thread that this node mirrors."""
        if self.is_owner or not self._is_open or self.is_changing:
            return
        self._has_workspace = os.path.isdir(place.cwd)
        owner = None if place.owner == self._peers.lease.id else place.owner
        if owner != self.mirror.owner or self.mirror.is_broken:
            self.mirror.follow_afresh(owner)
            self.expect_owner()
            self._role_changed.set()
        if owner is None:
            self._changing = self._tasks.start(self._fill_vacancy(place))
        elif place.seq > self.state.seq and (self._levelling is None or self._levelling.done()):
            self._levelling = self._tasks.start(self.mirror.level_with(place.seq))
        self.mirror.declare()

    def expect_owner(self) -> None:
        self.is_homeless, self._wanted_at = False, None

    def leave_to(self, heir: str | None) -> None:
        if heir and heir != self._peers.lease.id:
            self._not_before = asyncio.get_running_loop().time() + _HEIRS_SECONDS

    def note_interest(self, node: str, interest: m.Interest | None) -> None:
        with self._in_use():  # or it could step down halfway, and keep a follower that it has dropped
            follower = self.followers.get(node)
            if follower and (interest is None or interest.round != follower.interest.round):
                self._drop_follower(node)
            if interest and self.is_owner and self._is_open:
                follower = self.followers.get(node) or self._add_follower(node, interest)
                follower.interest = interest
                if interest.runs_tools and not self.client_calls.has(follower):
                    self.client_calls.volunteer(follower, goes_first=False)
                elif not interest.runs_tools:
                    self.client_calls.withdraw(follower)

    def step_down(self, heir: str | None = None) -> None:
        """Stops its turn and its commands, and writes nothing more."""
        if not self.is_owner:
            return
        epoch, self.is_owner, self.journal.epoch = self.journal.epoch, False, 0
        self._inbox.close()
        self._cancel_turn()
        self._turns.close()
        self.servers.release()
        for node in list(self.followers):
            self._drop_follower(node)
        self.leave_to(heir)
        self._changing = self._tasks.start(self._release(epoch, heir))
        self._on_role(self)

    def review(self) -> None:
        self._review()

    def unload(self) -> None:
        """It has been archived or deleted on another node."""
        if self.state.active:
            self.journal.publish(e.LogLost(self.state.active.id, "The thread was closed on another node."))
        self._unload(self)

    def mirrored(self, event: e.Event) -> None:
        if isinstance(event, e.ItemCompleted):
            self.client_calls.forget(event.item.id)
        self._review_status()
        self._review()

    @abstractmethod
    def run_client_call(self, item_id: str) -> None: ...

    def stop_mirroring(self) -> bool:
        """Whether a turn is running, or a request that is under way may yet begin one."""
        self.mirror.close()
        return bool(self.state.active or self._requests)

    async def close(self) -> None:
        self._is_open = False
        self._role_changed.set()
        await self.role_settled()  # cut short, it would leave a claim that no other node can take
        self.mirror.close()
        await super().close()
        with suppress(TimeoutError):  # they have yet to read the end of a log that may be about to go
            async with asyncio.timeout(_PARTING_SECONDS):
                for follower in [each for each in self.followers.values() if each.closes_mirror]:
                    await follower.has_left.wait()

    def hand_back(self, config: Config, client: ClientContext) -> None:
        if self.is_owner:
            super().hand_back(config, client)
        else:
            self.is_borrowed = False
            self._settle_in(config, client)
            self._review()

    def _add_follower(self, node: str, interest: m.Interest) -> Follower:
        follower = Follower(self.journal, self.client_calls, self._peers, node, interest, lambda: self.viewer_count)
        self.followers[node] = follower
        self._welcome(self.journal.add(follower, with_streamed=True))
        follower.flush()
        return follower

    def _drop_follower(self, node: str) -> None:
        follower = self.followers.pop(node)
        follower.close()
        follower.has_left.set()
        self.detach(follower)

    def _merit(self) -> int:
        """Environments and an editor's servers never leave their node, so the thread goes to them."""
        if self._peers.lease.is_draining or not self._has_workspace:
            return 0
        has_servers = self.state.editor_digest and self._services.editor_specs.find(self.state.editor_digest)
        return 1 + (not self.client.is_absent) + 2 * bool(has_servers)

    def _interest(self, round_: int) -> m.Interest:
        return m.Interest(round_, len(self.journal.viewers), self.client_calls.has_runners, self._merit())

    def _heir(self) -> str | None:
        merits = {node: each.interest.merit for node, each in self.followers.items()}
        best = max(merits, key=merits.__getitem__, default=None)
        return best if best and merits[best] > self._merit() else None

    def _is_leaving(self) -> bool:
        return not self._merit() or bool(self._heir())

    async def _release(self, epoch: int, heir: str | None) -> None:
        async with self.mirror.turnstile:
            await Thread.turn_closed(self)
            await self.journal.settled()
            await stored.release(self._peers.store, self.id, epoch)
        self._peers.send(None, m.Moved(self.id, heir))
        self._peers.survey_soon()

    async def _fill_vacancy(self, place: Ownership) -> None:
        """A failure leaves it to the next survey."""
        now = asyncio.get_running_loop().time()
        await self.mirror.settled()  # the last owner may have closed it
        with suppress(MoorageError):
            async with self.mirror.turnstile:
                if self._is_open and self._merit() and now >= self._not_before:
                    await self._step_up()
                    return
                if place.owner:  # this very node
                    await self._peers.store.disown(self.id)
                if place.seq > self.state.seq:
                    await self.mirror.catch_up()
            if self._merit():
                return
            self._peers.send(None, m.Wanted(self.id, place.cwd))
            self._wanted_at = self._wanted_at or now
            if now - self._wanted_at >= _VOLUNTEER_SECONDS and not self.is_homeless:
                await self._go_homeless()

    async def _step_up(self) -> None:
        held = self._peers.lease.held()
        try:
            epoch = await self._peers.store.claim(self.id)
        except OwnedElsewhereError:
            self._peers.survey_soon()
            return
        try:
            await self.mirror.catch_up()
            if not self._is_open or self._peers.lease.held() != held:
                raise OwnedElsewhereError("it was unloaded meanwhile, or the lease was lost")
        except BaseException:
            await asyncio.shield(stored.release(self._peers.store, self.id, epoch))
            raise
        log.info("thread %s is taken over", self.id)
        self.is_owner, self.is_homeless, self._wanted_at, self.journal.epoch = True, False, None, epoch
        self._has_workspace = os.path.isdir(self.state.settings.cwd)
        self._settle_in(*(self._rightful or (self.config, self.client)))
        self._rightful, self._inbox = None, self._new_inbox()
        self.mirror.follow(None)
        self.journal.submit(c.Recover()).add_done_callback(self._recovered)
        self._peers.send(None, m.Moved(self.id))
        self._on_role(self)
        self._role_changed.set()

    def _recovered(self, recovery: asyncio.Future[list[e.Event]]) -> None:
        if recovery.exception():
            self._not_before = asyncio.get_running_loop().time() + _HEIRS_SECONDS
            self.step_down()
        else:
            try:
                self.servers.reselect()
            except ConfigError as error:  # each turn fails with it, until it is mended
                self.tell(e.Notice(str(error)))
            self.wake_queue()

    async def _go_homeless(self) -> None:
        if self.state.active or self.state.questions:
            await self._write_without_running(c.Recover())
        self.is_homeless = True
        self.tell(e.Notice(self._why_homeless()))
        self._role_changed.set()

    def _why_homeless(self) -> str:
        return (
            f"This thread can be read, but cannot run: no node that takes threads has its workspace, "
            f"{self.state.settings.cwd}. Start a node that has it, or give the thread another workspace. "
            "If one has it, its daemon.log says why it could not load the thread."
        )

    async def _write_without_running(self, command: c.Command) -> None:
        async with self.mirror.turnstile:
            if self.is_owner:
                raise OwnedElsewhereError("it has just found an owner")
            await stored.amend(self._peers.store, self.id, c.Recover(), command)
            await self.mirror.catch_up()
        self._peers.send(None, m.Moved(self.id))
        self._peers.survey_soon()

    def _settle_in(self, config: Config, client: ClientContext) -> None:
        super()._settle_in(config, client)
        if not self.is_owner:
            self.servers.release()

    def _try_queue(self) -> None:
        if self.is_owner and not self._is_leaving():
            super()._try_queue()

    def _committed(self, command: c.Command, events: list[e.Event]) -> None:
        if any(isinstance(event, e.SettingsChanged) for event in events):
            self._has_workspace = os.path.isdir(self.state.settings.cwd)
        super()._committed(command, events)

    def _lose_log(self, turn_id: str, failure: BaseException) -> None:
        if isinstance(failure, OwnedElsewhereError):
            self.step_down()
        if self.is_owner:
            super()._lose_log(turn_id, failure)
        else:
            self._forget_turn()  # the next owner ends it

    def _review(self, at_least: float = 0) -> None:
        super()._review(at_least)
        if not self._is_open:
            return
        if not self.is_owner:
            asyncio.get_running_loop().call_soon(self.mirror.declare)  # a new viewer may yet offer to run tools
        elif not (self.state.active or self._requests or self.journal.is_writing) and self._is_leaving():
            self.step_down(self._heir())
        elif self.followers and self._viewers_told != self.viewer_count:
            self._viewers_told = self.viewer_count
            for follower in self.followers.values():
                follower.flush_soon()
