"""One tool call, which is one turn. For a stateless client it spans a request for each round of questions."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import Iterable
from typing import TYPE_CHECKING

from moorage.domain import events as e
from moorage.domain.commands import StartTurn
from moorage.domain.errors import InvalidInputError, MoorageError, internal_error
from moorage.domain.ids import new_id
from moorage.domain.items import Text, UserMessage
from moorage.domain.settings import SettingsChange
from moorage.fronts.codex_mcp import tools
from moorage.fronts.codex_mcp.asking import Asking
from moorage.fronts.codex_mcp.render import events as render
from moorage.fronts.codex_mcp.sequence import Sequencer
from moorage.host.thread.thread import Thread
from moorage.host.thread.viewer import Update, Viewer
from moorage.rpc.mcp_server import Request
from moorage.wire.codec import valid_text
from moorage.wire.mcp import JsonObject, member

if TYPE_CHECKING:
    from moorage.fronts.codex_mcp.session import McpConnection

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 2
_BUSY_SECONDS = 3
"""Enough for a turn that is being interrupted to end."""
_SILENT_START_SECONDS = 0.5
_MOST_UNSENT = 1000
_LOST = (
    "The moorage daemon stopped during this turn, and what the turn had done so far may have taken effect. "
    "Continue the thread with codex-reply."
)
_INTERRUPTED = "The turn was interrupted before it had an answer. Continue the thread with codex-reply."
_GOES_ON = (
    "This node stopped before the turn had an answer. The turn goes on, on another node, so do not repeat the prompt. "
    "Once it has ended, continue the thread with codex-reply."
)


class TurnCall:
    def __init__(self, session: McpConnection, order: tools.Start | tools.Reply, request: Request) -> None:
        self._session, self.order, self._request = session, order, request
        self.thread_id = order.thread_id if isinstance(order, tools.Reply) else None
        self._turn_id = new_id()
        self._thread: Thread | None = None
        """Set from the moment that the turn is submitted."""
        self._asking: Asking | None = None
        self._is_parked = self._is_abandoned = False
        self._unsent: deque[tuple[str, JsonObject]] = deque(maxlen=_MOST_UNSENT)
        """The events that came between two rounds."""
        self._activity = "Starting"
        self._news = asyncio.Event()
        self._result: JsonObject | None = None
        self.task = session.tasks.start(self._run())

    async def attend(self, request: Request) -> JsonObject:
        """The reply to `request`: the result, or a round of questions. Cancelling this interrupts the turn."""
        self._request, self._is_parked = request, False
        if self._asking:
            self._asking.take(member(request.params, "inputResponses"))
            request.reply_if_lost(self._failure(_LOST))
        while self._unsent:
            self._send(*self._unsent.popleft())
        try:
            request.report_progress(self._activity)
            while self._result is None:
                self._news.clear()
                if self._asking and (wanted := self._asking.put(request)):
                    self._is_parked = True
                    state = self._session.park(self)
                    return {"resultType": "input_required", "inputRequests": wanted, "requestState": state}
                try:
                    async with asyncio.timeout(_HEARTBEAT_SECONDS):
                        await self._news.wait()
                except TimeoutError:
                    await self._session.channel.drained()
                    request.report_progress(self._activity)
        except BaseException:
            self.abandon()
            raise
        return self._result

    def abandon(self) -> None:
        """A turn that has begun is followed to its end, so that the client hears of that."""
        self._is_abandoned = True
        if self._thread:
            self._thread.engine.abandon(self._turn_id)
        else:
            self.task.cancel()

    async def _run(self) -> None:
        try:
            thread, seconds = await self._session.open(self.order)
            self.thread_id = thread.id
            self._request.reply_if_lost(self._failure(_LOST))
            self._asking, viewer = Asking(self._session.peer.peer, thread, seconds), thread.attach()
            try:
                await self._begin(thread, viewer)
                self._result = await self._follow(thread, viewer, self._asking)
            finally:
                thread.engine.abandon(self._turn_id)  # if it is still running, nobody is left to follow it
                self._asking.close()
                thread.detach(viewer)
        except MoorageError as error:
            self._result = self._failure(str(error))
        except Exception as error:
            log.exception("a tool call failed")
            self._result = self._failure(internal_error(error))
        self._news.set()

    async def _begin(self, thread: Thread, viewer: Viewer) -> None:
        if isinstance(self.order, tools.Start):
            self._emit(render.opening(thread.state, thread.engine.server_news()), "")
            self._emit(({"type": "warning", "message": valid_text(each)} for each in thread.config.warnings), "")
        await _until_idle(thread, viewer)
        self._thread = thread
        start = StartTurn(self._turn_id, UserMessage(new_id(), (Text(self.order.prompt),)))
        if await thread.engine.start_turn(start, SettingsChange(), "") != self._turn_id:
            raise InvalidInputError("Another client has just begun a turn in this thread, and the prompt joined it.")
        if self._is_abandoned:
            thread.engine.abandon(self._turn_id)

    async def _follow(self, thread: Thread, viewer: Viewer, asking: Asking) -> JsonObject:
        sequencer = Sequencer(thread.state)
        for question in list(thread.state.questions.values()):
            if question.turn_id is None and self._is_ours(thread, question):
                asking.add(question)
                self._news.set()
        while True:
            try:
                async with asyncio.timeout(_SILENT_START_SECONDS if sequencer.is_holding else None):
                    batch = await viewer.next_batch()
            except TimeoutError:
                self._emit(sequencer.release() if sequencer.is_holding else (), self._turn_id)
                continue
            if not batch:
                return self._failure(_INTERRUPTED if thread.engine.runs_here else _GOES_ON)
            for update in batch:
                if result := self._show(thread, update, sequencer, asking):
                    return result
            if (activity := render.activity(thread.state)) != self._activity:
                self._activity = activity
                self._request.report_progress(activity)
            await self._session.channel.drained()

    def _show(self, thread: Thread, update: Update, sequencer: Sequencer, asking: Asking) -> JsonObject | None:
        """Gives the result if this ends the turn."""
        news = update.event if isinstance(update, e.Record) else update
        if getattr(news, "turn_id", self._turn_id) != self._turn_id:
            return None
        if isinstance(news, e.QuestionAsked) and not self._is_ours(thread, news.question):
            return None
        self._emit(sequencer.messages(update), self._turn_id)
        match news:
            case e.QuestionAsked():
                asking.add(news.question)
                self._news.set()
            case e.QuestionResolved():
                asking.withdraw(news.question_id)
            case e.Progress():
                self._request.report_progress(news.message)
            case e.TurnEnded(outcome="completed"):
                return tools.result(render.last_message(thread.state.turn(self._turn_id)) or "", thread.id)
            case e.TurnEnded():
                return self._failure(news.error or _INTERRUPTED)
            case e.LogLost():
                return self._failure(news.message)
        return None

    def _is_ours(self, thread: Thread, question: e.Question) -> bool:
        """A server that asks outside any turn would hold this one up, if there is nobody else to answer it."""
        return question.turn_id == self._turn_id or (question.turn_id is None and thread.viewer_count == 1)

    def _emit(self, messages: Iterable[JsonObject], event_id: str) -> None:
        for message in messages:
            if self._is_parked:
                self._unsent.append((event_id, message))
            else:
                self._send(event_id, message)

    def _send(self, event_id: str, message: JsonObject) -> None:
        meta = {"requestId": self._request.id, "threadId": self.thread_id}
        self._request.notify("codex/event", {"_meta": meta, "id": event_id, "msg": message})

    def _failure(self, message: str) -> JsonObject:
        return tools.result(message, self.thread_id, is_error=True)


async def _until_idle(thread: Thread, viewer: Viewer) -> None:
    """A prompt that joined a running turn would get that turn's answer, and its cancellation would end that turn."""
    try:
        async with asyncio.timeout(_BUSY_SECONDS):
            while thread.state.active or thread.journal.is_writing:
                if thread.journal.is_writing:
                    await thread.journal.settled()
                elif not await viewer.next_batch():
                    break
    except TimeoutError:
        raise InvalidInputError(
            "This thread is busy with another turn, so the prompt was not sent. Send it again when that has ended."
        ) from None
