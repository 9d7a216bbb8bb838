"""The questions of one turn that wait for the client, each under a deadline that denies."""

import asyncio
from dataclasses import dataclass
from functools import partial

from moorage.domain import events as e
from moorage.fronts.codex_mcp import elicitation
from moorage.host.thread.thread import Thread
from moorage.rpc.mcp_server import CANCELLED, Request
from moorage.rpc.peer import Peer
from moorage.wire.bulk import RawJson
from moorage.wire.codec import decode_any
from moorage.wire.jsonrpc import RpcError
from moorage.wire.mcp import ELICIT, JsonObject

_CANNOT_ASK = (
    "the MCP client that began this turn cannot ask its user, as it does not declare elicitation; tell the user what "
    "you needed to do, and that a wider sandbox or another approval-policy would allow it"
)


@dataclass(slots=True)
class _Open:
    thread: Thread
    question: e.Question
    deadline: asyncio.TimerHandle
    reply: asyncio.Future[RawJson] | None = None


class TurnQuestions:
    """Puts a turn's questions to the client, and gives the thread each answer."""

    def __init__(self, peer: Peer, thread: Thread, seconds: float) -> None:
        self._peer, self._thread, self._seconds = peer, thread, seconds
        self._open: dict[int, _Open] = {}

    def add(self, question: e.Question, child: Thread | None = None) -> None:
        thread = child or self._thread
        if question.id in thread.state.questions and question.id not in self._open and not e.needs_person(question):
            silence = e.Answer("decline", reason=f"nobody answered in {self._seconds:g} s")
            deadline = asyncio.get_running_loop().call_later(self._seconds, self._answer, question.id, silence)
            self._open[question.id] = _Open(thread, question, deadline)

    def put(self, request: Request) -> JsonObject:
        """Asks, or refuses what this client cannot be asked. For a stateless request, gives its `inputRequests`."""
        wanted = {}
        for key, each in list(self._open.items()):
            if each.reply or key not in each.thread.state.questions:
                continue
            if not request.can_elicit(elicitation.mode(each.question)):
                self._refuse(each.question)
                continue
            params = elicitation.request(each.thread.state, each.question, str(request.id))
            if each.thread is not self._thread and (parentage := each.thread.state.parentage):
                params |= {"message": f"Sub-agent {parentage.nickname}: {params['message']}"}
            if request.is_stateless:
                wanted[str(key)] = {"method": ELICIT, "params": params}
            else:
                each.reply = self._peer.request(ELICIT, params, key)
                each.reply.add_done_callback(partial(self._replied, each.question))
        return wanted

    def take(self, responses: JsonObject) -> None:
        """Takes the `inputResponses` of a stateless request. A question that they leave out is put again."""
        for key, each in list(self._open.items()):
            if str(key) in responses:
                self._answer(key, elicitation.answer(each.question, responses[str(key)]))

    def withdraw(self, question_id: int) -> None:
        if each := self._open.pop(question_id, None):
            each.deadline.cancel()
            if each.reply and each.reply.cancel():
                self._peer.notify(CANCELLED, {"requestId": question_id, "reason": "The question is no longer open."})

    def close(self) -> None:
        for question_id in list(self._open):
            self.withdraw(question_id)

    def _refuse(self, question: e.Question) -> None:
        if isinstance(question, e.Elicitation) and not question.questions:
            why = f"the client does not declare {elicitation.mode(question)} elicitation"
            self._thread.tell(e.Notice(f"A question of MCP server '{question.server}' was declined, since {why}."))
        self._answer(question.id, e.Answer("decline", reason=f"{e.NOT_ASKED}: {_CANNOT_ASK}"))

    def _replied(self, question: e.Question, reply: asyncio.Future[RawJson]) -> None:
        if reply.cancelled():
            return
        try:
            self._answer(question.id, elicitation.answer(question, decode_any(reply.result())))
        except RpcError as error:
            self._answer(
                question.id,
                e.Answer("decline", reason=f"{e.NOT_ASKED}: the client could not ask: {error.message[:200]}"),
            )
        except ValueError:
            self._answer(question.id, elicitation.UNCLEAR)
        except ConnectionError:
            pass  # the client has gone, which ends its turn

    def _answer(self, question_id: int, answer: e.Answer) -> None:
        if each := self._open.get(question_id):
            self.withdraw(question_id)
            each.thread.engine.answer(question_id, answer)
