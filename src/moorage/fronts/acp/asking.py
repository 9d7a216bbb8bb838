"""The questions of one thread that are before one editor."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Raw

from moorage.domain import events as e
from moorage.domain.ids import new_question_id
from moorage.fronts.acp.render import items as render_items
from moorage.fronts.acp.render import questions as render_questions
from moorage.wire import acp as wire
from moorage.wire.codec import decode
from moorage.wire.jsonrpc import RpcError

if TYPE_CHECKING:
    from moorage.fronts.acp.session import Session

_UNCLEAR = e.Answer("decline", reason="the editor's answer could not be understood")
_ELICITED: dict[str, e.Action] = {"accept": "accept", "decline": "decline", "cancel": "cancel"}


class Asking:
    def __init__(self, session: Session) -> None:
        self._session, self._thread, self._peer = session, session.thread, session.editor.peer
        self._open: dict[int, tuple[int, asyncio.Future[Raw]]] = {}
        """By question. Each request has an id of its own, since a question can be put more than once."""
        self._dismissed: dict[int, e.Question] = {}

    @property
    def request_ids(self) -> list[int]:
        return [request_id for request_id, _ in self._open.values()]

    def put(self, question: e.Question) -> None:
        session, state = self._session, self._thread.state
        if question.id in self._open or question.id not in state.questions:
            return
        if isinstance(question, e.Elicitation):
            if render_questions.mode(question) not in session.editor.abilities.elicitation_modes:
                self._pass_over(question)
                return
            method, params = "elicitation/create", render_questions.elicitation(question)
        else:
            item = state.turn(question.turn_id).items[question.item_id]
            assert isinstance(item, render_items.Carded)
            method = "session/request_permission"
            params = render_questions.permission(question, session.transcript.card(item))
        request_id = new_question_id()
        reply = self._peer.request(method, {"sessionId": state.id, **params}, request_id)
        reply.add_done_callback(partial(self._replied, question))
        self._open[question.id] = request_id, reply

    def put_again(self) -> None:
        """A new prompt would wait behind a dialog that is no longer shown."""
        dismissed, self._dismissed = self._dismissed, {}
        for question in dismissed.values():
            self.put(question)

    def withdraw(self, question_id: int) -> None:
        self._dismissed.pop(question_id, None)
        if question_id in self._open:
            request_id, reply = self._open.pop(question_id)
            if reply.cancel():
                self._peer.notify(wire.CANCEL_REQUEST, {"requestId": request_id})

    def close(self) -> None:
        """The questions stay open, for another viewer."""
        for question_id in list(self._open):
            self.withdraw(question_id)

    @property
    def _is_alone(self) -> bool:
        return self._thread.viewer_count == 1

    def _pass_over(self, question: e.Elicitation) -> None:
        cannot = f"MCP server '{question.server}' has a question that this editor cannot show"
        if self._is_alone and (question.turn_id is None or self._session.prompt_of(question.turn_id)):
            self._thread.engine.answer(question.id, e.Answer("decline"))
            self._session.warn(f"{cannot}, so it was declined.")
        else:
            self._session.warn(f"{cannot}. Answer it in `moorage web` or `moorage attach`.")

    def _replied(self, question: e.Question, reply: asyncio.Future[Raw]) -> None:
        if reply.cancelled() or self._open.pop(question.id, None) is None:
            return
        try:
            answer = _answer(question, reply.result())
        except RpcError as error:
            # An editor that cannot ask outside its own prompt has no say in another client's turn.
            is_refusal = error.code != wire.REQUEST_CANCELLED and self._session.prompt_of(question.turn_id)
            answer = e.Answer("decline", reason="the editor could not ask") if is_refusal else None
        except ValueError:
            answer = _UNCLEAR
        except ConnectionError:
            return  # leaving is neither yes nor no
        if answer:
            self._thread.engine.answer(question.id, answer)
        elif self._is_alone and (prompt := self._session.prompt_of(question.turn_id)):
            self._session.cancel(prompt)  # which is what the protocol means by it, and nobody else is there to answer
        else:
            self._dismissed[question.id] = question


def _answer(question: e.Question, reply: Raw) -> e.Answer | None:
    """None if the dialog was dismissed. Raises ValueError."""
    if isinstance(question, e.Elicitation):
        given = decode(reply, wire.ElicitationReply)
        action = _ELICITED.get(given.action)
        return e.Answer(action, given.content if action == "accept" else None, given.meta) if action else _UNCLEAR
    outcome = decode(reply, wire.PermissionReply).outcome
    if outcome.outcome == "cancelled":
        return None
    chosen = next((each for each in render_questions.options(question) if each == outcome.option_id), None)
    return e.Answer(chosen) if chosen and outcome.outcome == "selected" else _UNCLEAR
