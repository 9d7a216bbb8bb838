"""Carrying one thread's events and questions to one client."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Raw

from moorage.domain import events as e
from moorage.domain.errors import StoreError
from moorage.domain.ids import new_question_id
from moorage.domain.items import ClientCall, ClientResult, Text
from moorage.fronts.appserver.parse import items as parse_items
from moorage.fronts.appserver.parse import params as parse
from moorage.fronts.appserver.render import events as render
from moorage.host.thread.thread import Thread
from moorage.runtime.tasks import settle
from moorage.wire import appserver as wire
from moorage.wire.codec import encode
from moorage.wire.jsonrpc import RpcError
from moorage.wire.mcp import JsonObject

if TYPE_CHECKING:
    from moorage.fronts.appserver.session import AppServerConnection

REATTACH = "moorage/reattach"


class Subscription:
    def __init__(
        self,
        session: AppServerConnection,
        thread: Thread,
        overrides: JsonObject | None,
        is_loader: bool,
        after: int | None,
    ) -> None:
        self._session, self.overrides, self.is_loader = session, overrides, is_loader
        self.thread = thread
        self.interrupts_on_disconnect = session.interrupts_on_disconnect(thread, overrides)
        self._viewer = thread.attach(after)
        self._asked: dict[int, asyncio.Future[Raw]] = {}
        if session.is_experimental:
            thread.client_calls.volunteer(self._viewer, goes_first=is_loader)
        session.channel.keep(thread.id, self._place(self._viewer.cursor))
        self.pump = session.tasks.start(self._pump(list(thread.state.questions.values())))

    def close(self) -> None:
        """Its open questions stay open, for another viewer."""
        self.pump.cancel()
        for reply in self._asked.values():
            reply.cancel()
        self.thread.detach(self._viewer)

    def show_rest(self) -> None:
        """Or a client that is slow to read would wait forever for the end of its turn."""
        for update in self._viewer.rest():
            self._show(update)

    async def _pump(self, open_questions: list[e.Question]) -> None:
        for question in open_questions:
            self._ask(question)
        try:
            async for batch in self._viewer:
                for update in batch:
                    self._show(update)
                await self._session.channel.drained()
        except StoreError as error:
            self._show(e.Notice(f"{error} Then resume the thread to follow it again."))
            self._session.unsubscribe(self.thread.id)

    def _show(self, update: e.Record | e.Signal) -> None:
        if isinstance(update, e.Record):
            if isinstance(update.event, e.QuestionAsked):
                self._ask(update.event.question)
            elif isinstance(update.event, e.QuestionResolved) and update.event.question_id in self._asked:
                self._asked.pop(update.event.question_id).cancel()
        notifications = list(render.notifications(self.thread.state, update))
        for number, (method, params) in enumerate(notifications, 1):
            if number == len(notifications) and isinstance(update, e.Record):
                self._session.channel.keep_with_next(self.thread.id, self._place(update.seq))
            self._session.notify(method, params)
        match update:
            case e.Record(event=e.ItemStarted(turn_id=turn_id, item=ClientCall() as item)):
                self._call(turn_id, item)

    def _call(self, turn_id: str, item: ClientCall) -> None:
        def answered(reply: asyncio.Future[Raw]) -> None:
            if result and not reply.cancelled():
                try:
                    settle(result, parse_items.tool_result(reply.result()))
                except (RpcError, ValueError) as error:
                    settle(result, ClientResult(False, (Text(f"The client gave no result: {error}"),)))
                except ConnectionError:
                    pass  # the thread notices that its viewer has left

        if result := self.thread.client_calls.due_from(self._viewer, item.id):
            reply = self._session.peer.request(*render.client_call(self.thread.id, turn_id, item), new_question_id())
            reply.add_done_callback(answered)
            result.add_done_callback(lambda _: reply.cancel())

    def _ask(self, question: e.Question) -> None:
        if question.id not in self._asked and question.id in self.thread.state.questions:
            method, params = render.question(self.thread.state, question)
            reply = self._asked[question.id] = self._session.peer.request(method, params, question.id)
            reply.add_done_callback(partial(self._answered, question))

    def _answered(self, question: e.Question, reply: asyncio.Future[Raw]) -> None:
        if reply.cancelled():
            return
        try:
            self.thread.engine.answer(question.id, parse.answer(question, reply.result()))
        except (RpcError, ValueError):
            self.thread.engine.answer(question.id, e.Answer("decline"))
        except ConnectionError:
            pass  # leaving is neither yes nor no

    def _place(self, seq: int) -> bytes:
        place = wire.Reattach(thread_id=self.thread.id, after=seq, config=self.overrides, is_loader=self.is_loader)
        return encode({"method": REATTACH, "params": place})
