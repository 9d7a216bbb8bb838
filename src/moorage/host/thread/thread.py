"""A loaded thread: its journal, its leases, and the task of its one turn."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from hashlib import blake2b
from typing import Any

from msgspec.structs import replace

from moorage.config.load import Config
from moorage.domain import commands as c
from moorage.domain import events as e
from moorage.domain.errors import ConfigError, InvalidInputError, MoorageError, TurnCancelledError
from moorage.domain.fences import Admit, Withdraw
from moorage.domain.ids import new_id, new_question_id
from moorage.domain.items import ClientCall, CommandRun, UserMessage
from moorage.domain.settings import ClientContext, SettingsChange, ThreadSettings
from moorage.domain.state import ThreadState
from moorage.host.servers.editor import EditorSpec, change_to
from moorage.host.servers.forwarding import forward
from moorage.host.servers.leases import LeaseSet, Offer
from moorage.host.servers.thread_leases import ThreadLeases
from moorage.host.services import Services
from moorage.host.thread import settings, snapshots
from moorage.host.thread.client_calls import ClientCalls
from moorage.host.thread.inbox import Inbox
from moorage.host.thread.journal import Journal
from moorage.host.thread.metrics import count_event
from moorage.host.thread.questions import Questions
from moorage.host.thread.viewer import Viewer
from moorage.pool.holder import Serve, by_asking
from moorage.pool.lease import OnProgress
from moorage.runtime.tasks import Tasks
from moorage.store.base import Log
from moorage.wire.codec import encode, valid_text
from moorage.wire.mcp import JsonObject

log = logging.getLogger(__name__)

_FIRST_VIEWER_SECONDS = 5
_TURN_END_SECONDS = 10


class Thread:
    is_owner = True
    """In a cluster, another node may be the one that runs it."""

    def __init__(
        self,
        services: Services,
        log: Log,
        state: ThreadState,
        config: Config,
        client: ClientContext,
        on_status: Callable[["Thread"], None],
        unload: Callable[["Thread"], None],
    ) -> None:
        self.id = self.label = state.id
        self.state, self._services = state, services
        self.journal = Journal(log, state, self._committed)
        self.client_calls = ClientCalls()
        self._settle_in(config, client)
        self._inbox = self._new_inbox()
        self.is_borrowed = client.is_absent
        """It was loaded again for a viewer after a restart, and waits for the client whose thread it was."""
        self._rightful: tuple[Config, ClientContext] | None = None
        self._questions = Questions(self.journal)
        self._on_status, self._unload = on_status, unload
        self._status = state.status
        self._tasks = Tasks()
        self._turn: asyncio.Task[None] | None = None
        self._closing_turn: asyncio.Event | None = None
        self._unseen: deque[e.Notice] = deque(maxlen=16)
        self._requests = 0
        self._is_open = False
        self._unload_timer: asyncio.TimerHandle | None = None
        self._was_needed = False

    @property
    def awaits_unloading(self) -> bool:
        """Not while its first viewer is still to attach."""
        return self._was_needed and self._unload_timer is not None

    @property
    def viewer_count(self) -> int:
        return len(self.journal.viewers)

    def open(self) -> None:
        """Called once the thread is stored and owned. Its first viewer gets a moment to attach."""
        self._is_open = True
        self._status = self.state.status
        self._review(at_least=_FIRST_VIEWER_SECONDS)
        self.wake_queue()

    async def close(self) -> None:
        self._is_open = False
        self._inbox.close()
        self._review()
        if self.state.active:
            self._cancel_turn()
        await self.journal.settled()  # the start of a turn may be on its way to the store
        await self.turn_closed()
        self.servers.release()
        self._turns.close()
        await self._tasks.close()
        await self.journal.settled()
        if self.journal.epoch and snapshots.is_due(self.state):
            await snapshots.save(self._services.store, self.id, snapshots.taken(self.state))
        for viewer in self.journal.viewers:
            viewer.close()

    def hand_back(self, config: Config, client: ClientContext) -> None:
        """Gives a borrowed thread its own client's environment again, as soon as no turn is running."""
        self.is_borrowed, self._rightful = False, (config, client)
        if not self.state.active:
            servers, self._rightful = self.servers, None
            self._turns.close()
            self._settle_in(config, client)
            self.servers.reselect()
            self._review()
            servers.release()
            self.wake_queue()

    def attach(self, after: int | None = None) -> Viewer:
        return self._welcome(self.journal.attach(after))

    def _welcome(self, viewer: Viewer) -> Viewer:
        self._review()
        for change in self.server_news():
            viewer.push(change)
        for notice in self._unseen:
            viewer.push(notice)
        self._unseen.clear()
        return viewer

    def detach(self, viewer: Viewer) -> None:
        self.journal.viewers.discard(viewer)
        self.client_calls.withdraw(viewer)
        self._review()

    async def change_settings(self, change: SettingsChange, client_cwd: str) -> None:
        if change != SettingsChange():
            with self._in_use():
                await self.journal.submit(c.ChangeSettings(self._changed(change, client_cwd)))

    async def start_turn(self, start: c.StartTurn, change: SettingsChange, client_cwd: str) -> str:
        """The id of the turn that took the message: the one asked for, or that of the running turn."""
        with self._in_use():
            await self._ready_for_turn()
            wanted = self._changed(change, client_cwd)
            self._turns.provider(wanted)
            last = (
                await self.journal.submit(start if change == SettingsChange() else replace(start, settings=wanted))
            )[-1]
        return last.turn_id if isinstance(last, e.InputQueued) else start.turn_id

    async def steer(self, turn_id: str, message: UserMessage) -> None:
        await self.submit(c.Steer(turn_id, message))

    async def submit(self, command: c.Command) -> list[e.Event]:
        with self._in_use():
            await self._ready_for_turn()
            if isinstance(command, c.StartCompaction | c.StartReview):
                self._turns.provider(self.state.settings)
            return await self.journal.submit(command)

    async def admit(self, key: str, message: UserMessage, digest: str | None = None) -> str:
        """The id of the turn that will run it. The same key and content give the same id, and queue nothing."""
        digest = digest or blake2b(encode(message.content), digest_size=16).hexdigest()
        await self.submit(Admit(new_id(), key, digest, message))
        return self.state.admission_keys[key]

    async def withdraw(self, admission_id: str) -> None:
        await self.submit(Withdraw(admission_id))
        self.abandon(admission_id)

    def wake_queue(self) -> None:
        """Looking at an archived thread does not run the inputs that were put away with it."""
        if not self.state.is_archived:
            self._try_queue()

    def _try_queue(self) -> None:
        if self._is_open:
            self._inbox.review()

    async def use_editor_servers(self, spec: EditorSpec | None) -> None:
        await self.submit(change_to(spec))
        self.servers.reselect()

    async def run_command(self, turn_id: str, line: str, seconds: float) -> None:
        item = self._turns.user_command(turn_id, new_id(), line, seconds).item
        assert isinstance(item, CommandRun)
        await self.submit(c.StartCommand(turn_id, item, line, seconds))

    def interrupt(self, turn_id: str) -> None:
        c.expect_active(self.state, turn_id, "interrupt")
        self._cancel_turn()

    def abandon(self, turn_id: str) -> None:
        """Interrupts that turn if it is running, or is about to."""

        async def interrupt_once_settled() -> None:
            await self.journal.settled()
            if self.state.active and self.state.active.id == turn_id:
                self._cancel_turn()

        if self.state.active and self.state.active.id == turn_id:
            self._cancel_turn()
        elif self.journal.is_writing:
            self._tasks.start(interrupt_once_settled())

    def answer(self, question_id: int, answer: e.Answer) -> None:
        if self._is_open:
            self._questions.answer(question_id, answer)

    def current_servers(self) -> LeaseSet:
        if self._is_open and not self.state.active:
            self.servers.follow(self.state.settings.cwd)
        return self.servers

    def server_news(self) -> list[e.ServerChanged]:
        return self.servers.news()

    async def offers(self, only: str | None) -> list[Offer]:
        return await self.current_servers().offers(only)

    def reload_servers(self) -> None:
        try:
            config = Config(self._services.home, self.client)
        except ConfigError as error:
            self.tell(e.Notice(f"This thread keeps the MCP servers that it has. {error}"))
            return
        self.servers.config, self._turns.plugin_paths = config, config.plugin_paths
        self.servers.reselect()

    async def forward(self, server: str, method: str, params: JsonObject, on_progress: OnProgress | None = None) -> Any:
        lease = self.current_servers().lease(server)
        with self._in_use():
            return await forward(lease, method, params, self._turns.call_meta(), on_progress)

    def serving(self, server: str) -> Serve:
        return by_asking(server, self.ask)

    async def ask(self, server: str, params: JsonObject, turn_id: str | None = None) -> e.Answer:
        if not self._is_open or self.state.settings.approval == "never":
            why = "approval_policy is never" if self._is_open else "the thread is not open yet"
            self.tell(e.Notice(f"A question of MCP server '{server}' was declined, since {why}."))
            return e.Answer("decline")
        return await self._questions.ask(e.Elicitation(new_question_id(), turn_id, server, params))

    def tell(self, news: e.ServerNews) -> None:
        if isinstance(news, e.Notice) and not self.journal.viewers:
            self._unseen.append(news)
        self.journal.publish(news)

    async def _ready_for_turn(self) -> None:
        await self.turn_closed()  # or a message would join a turn that will never read it
        self._expect_open()

    def _expect_open(self) -> None:
        if not self._is_open:
            raise InvalidInputError(f"thread not found: {self.id}; it was closed, so resume it first")

    def _settle_in(self, config: Config, client: ClientContext) -> None:
        from moorage.host.thread.turn_runner import (
            TurnRunner,  # the whole agent, which a client's greeting need not wait for
        )

        self.config, self.client, self.sharing_on = config, client, config.sharing
        self.servers = ThreadLeases(self._services, self.state, config, client, self)
        self._turns = TurnRunner(self._services, config, client, self.journal, self.servers, self.client_calls)

    def _new_inbox(self) -> Inbox:
        return Inbox(self.journal, lambda: self._turns.settings_for_queue(), self.tell)

    def _changed(self, change: SettingsChange, client_cwd: str) -> ThreadSettings:
        return settings.changed(self.state.settings, change, self.config, client_cwd)

    def _committed(self, command: c.Command, events: list[e.Event]) -> None:
        self._questions.committed(command, events)
        for event in events:
            if isinstance(event, e.TurnStarted):
                self._launch(event)
            elif isinstance(event, e.ItemStarted) and isinstance(command, c.StartCommand):
                invocation = self._turns.user_command(event.turn_id, event.item.id, command.line, command.seconds)
                if not self._closing_turn:  # or it would outlive its turn, and fail the next
                    self._turns.run_beside(event.turn_id, invocation)
            elif isinstance(event, e.ItemStarted) and isinstance(event.item, ClientCall):
                self.client_calls.assign(event.item.id)
            elif isinstance(event, e.ItemCompleted):
                self.client_calls.forget(event.item.id)
            elif isinstance(event, e.TurnEnded):
                self._forget_turn()
                if self._rightful and self._is_open:
                    self.hand_back(*self._rightful)
                self.servers.turn_ended()
                self._save_checkpoint()
            elif isinstance(event, e.EditorServersChanged):
                self.servers.reselect()
            elif isinstance(event, e.ThreadArchived):
                self.wake_queue()
            if isinstance(event, e.TurnEnded | e.InputAdmitted):
                self._try_queue()
            count_event(self._services.metrics, self.state, event)
        self._review_status()
        self._review()

    def _review_status(self) -> None:
        if self._is_open and self._status != self.state.status:
            self._status = self.state.status
            self._on_status(self)

    def _save_checkpoint(self) -> None:
        if self._is_open and snapshots.is_due(self.state):
            self._tasks.start(snapshots.save(self._services.store, self.id, snapshots.taken(self.state)))

    def _launch(self, turn: e.TurnStarted) -> None:
        self._turn = self._tasks.start(self._run_turn(turn))
        self._turn.add_done_callback(partial(self._turn_stopped, turn.turn_id))
        if not self._is_open:
            self._cancel_turn()

    async def _run_turn(self, turn: e.TurnStarted) -> None:
        try:
            await self._turns.run(turn, self._questions.ask, partial(self.ask, turn_id=turn.turn_id))
        except TurnCancelledError:
            self._end_turn(turn.turn_id, "interrupted", None)
        except MoorageError as error:
            self._end_turn(turn.turn_id, "failed", valid_text(str(error)))
        except Exception as error:
            log.exception("a turn failed")
            message = f"Internal error ({type(error).__name__}); daemon.log in moorage's home has the details"
            self._end_turn(turn.turn_id, "failed", message)

    def _turn_stopped(self, turn_id: str, task: asyncio.Task[None]) -> None:
        """A callback, since a task that is cancelled before its first step runs none of its own code."""
        if task.cancelled():
            self._end_turn(turn_id, "interrupted", None)

    def _cancel_turn(self) -> None:
        if self._turn and not self._closing_turn:
            self._closing_turn = asyncio.Event()
            self._turn.cancel()

    def _end_turn(self, turn_id: str, outcome: e.Outcome, error: str | None) -> None:
        def check(ended: asyncio.Future[list[e.Event]]) -> None:
            if failure := ended.exception():
                self._lose_log(turn_id, failure)

        if self.state.active and self.state.active.id == turn_id:
            self._closing_turn = self._closing_turn or asyncio.Event()
            self._turns.cut_short(turn_id, is_interrupt=outcome == "interrupted")
            self.journal.submit(c.EndTurn(turn_id, outcome, error, self.journal.streamed())).add_done_callback(check)

    def _lose_log(self, turn_id: str, failure: BaseException) -> None:
        self.journal.publish(e.LogLost(turn_id, str(failure)))
        self._forget_turn()
        self._unload(self)

    def _forget_turn(self) -> None:
        if self._closing_turn:
            self._closing_turn.set()
        self._turn = self._closing_turn = None

    async def turn_closed(self) -> None:
        if self._closing_turn:
            try:
                await asyncio.wait_for(self._closing_turn.wait(), _TURN_END_SECONDS)
            except TimeoutError:
                log.warning("a turn of thread %s is slow to end", self.id)

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        self._requests += 1
        self._review()
        try:
            yield
        finally:
            self._requests -= 1
            self._review()

    def _review(self, at_least: float = 0) -> None:
        if self._is_open:
            self.servers.pin(bool(self.journal.viewers or self.state.active))
        is_needed = self.journal.viewers or self.state.active or self._requests or self.journal.is_writing
        self._was_needed |= self._is_open and bool(is_needed)
        if self._unload_timer and (is_needed or not self._is_open):
            self._unload_timer.cancel()
            self._unload_timer = None
        elif self._is_open and not is_needed and not self._unload_timer:
            delay = max(self.config.unload_delay, at_least)
            self._unload_timer = asyncio.get_running_loop().call_later(delay, self._unload, self)
