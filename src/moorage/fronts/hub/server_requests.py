"""Putting a server's requests to the client: as requests if it shook hands, else as rounds of its own request."""

import asyncio
import os
from collections.abc import Callable, Coroutine
from typing import Any

from moorage.host.hub.hub import unanswered
from moorage.rpc.mcp_server import CANCELLED, McpServer, Request
from moorage.runtime.tasks import Tasks, settle
from moorage.wire import mcp
from moorage.wire.codec import decode
from moorage.wire.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, Framer, RpcError
from moorage.wire.mcp import JsonObject, member

ANSWER_SECONDS = 3600
MOST_PARKED = 256
ASKING_METHODS = ("tools/call", "prompts/get", "resources/read")
_STATE_PREFIX = "moorage:"
_FRAMER = Framer(states_version=True)


async def ask(server: McpServer, cause: Request | None, method: str, params: JsonObject) -> JsonObject:
    """Sends a server's request to a client that shook hands, and gives its answer."""
    if not mcp.can_serve(server.capabilities or {}, method, params):
        return unanswered(method, "decline", f"The client does not offer {method}.")
    request_id = os.urandom(8).hex() + "-hub"  # a late answer to an earlier daemon must not fit
    if method == mcp.ELICIT and params.get("mode") == "url":  # a stateless server gives none, and this era needs one
        params = {"elicitationId": request_id} | params
    reply = server.peer.expect(request_id)
    (cause.send if cause and cause.is_open else server.channel.send)(_FRAMER.request(request_id, method, params))
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            return decode(await asyncio.shield(reply), JsonObject, passes_on=method != mcp.LIST_ROOTS)
    except (TimeoutError, ConnectionError):
        return unanswered(method, "cancel", "The client did not answer.")
    except ValueError as error:
        raise RpcError(INTERNAL_ERROR, f"The client's answer cannot be read: {error}") from None
    finally:
        if reply.cancel():
            (cause or server.peer).notify(CANCELLED, {"requestId": request_id, "reason": "It is no longer open."})


class MultiRoundRequest:
    """The work for a stateless request. It goes on between the client's rounds, since an older server is waiting."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self._open: dict[str, tuple[JsonObject, asyncio.Future[JsonObject | None]]] = {}
        self._changed = asyncio.Event()
        self._asked = 0
        self._is_over = False

    def can_ask(self, method: str, params: JsonObject) -> bool:
        has_rounds = self.request.method in ASKING_METHODS and not self._is_over
        return has_rounds and mcp.can_serve(self.request.capabilities, method, params)

    async def ask(self, method: str, params: JsonObject) -> JsonObject:
        if not self._is_over and not self.can_ask(method, params):
            return unanswered(method, "decline", f"The client does not offer {method}.")
        answer = None if self._is_over else await self.carry(method, params)
        return unanswered(method, "cancel", "The call has ended.") if answer is None else answer

    async def carry(self, method: str, params: JsonObject) -> JsonObject | None:
        """Puts a request into the next round, and gives the client's answer, or None if the work ends without it."""
        self._asked += 1
        key = f"input-{self._asked}"
        answer: asyncio.Future[JsonObject | None] = asyncio.get_running_loop().create_future()
        self._open[key] = {"method": method, "params": params}, answer
        self._changed.set()
        try:
            return await answer
        finally:
            self._open.pop(key, None)

    def start(self, tasks: Tasks, work: Coroutine[Any, Any, JsonObject]) -> None:
        async def guarded() -> JsonObject | RpcError:
            try:
                return await work
            except RpcError as error:
                return error

        self._outcome = tasks.start(guarded())
        self._outcome.add_done_callback(lambda _: self._changed.set())

    def cancel(self) -> None:
        self._outcome.cancel()
        self._end()

    def resume(self, request: Request) -> None:
        """Takes the client's next round. A question that its responses leave out is put again."""
        self.request = request
        for key, response in member(request.params, "inputResponses").items():
            if key in self._open and isinstance(response, dict):
                settle(self._open.pop(key)[1], response)

    async def next_reply(self) -> tuple[bool, JsonObject]:
        """Waits, and gives whether the work is over, with its result or else the requests for the client."""
        while not self._outcome.done() and not self._open:
            self._changed.clear()
            await self._changed.wait()
        if not self._outcome.done():
            return False, {key: request for key, (request, _) in self._open.items()}
        self._end()
        if isinstance(outcome := self._outcome.result(), RpcError):
            raise outcome
        return True, outcome

    def _end(self) -> None:
        self._is_over = True
        for _, answer in self._open.values():
            settle(answer, None)


class MultiRoundRequests:
    """One client's stateless requests. Between two rounds, each is parked under its `requestState`."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._parked: dict[str, tuple[MultiRoundRequest, asyncio.TimerHandle]] = {}

    def __bool__(self) -> bool:
        return bool(self._parked)

    async def serve(
        self, request: Request, work: Callable[[MultiRoundRequest], Coroutine[Any, Any, JsonObject]]
    ) -> JsonObject:
        """Starts the work for a request, or resumes what it names, and gives the result or a round of questions."""
        state = request.params.get("requestState")
        if isinstance(state, str) and state.startswith(_STATE_PREFIX):
            rounds = self._claim(state, request)
            rounds.resume(request)
        else:
            rounds = MultiRoundRequest(request)
            rounds.start(self._tasks, work(rounds))
        try:
            is_over, result = await rounds.next_reply()
        except asyncio.CancelledError:
            rounds.cancel()
            raise
        if is_over:
            return result
        return {"resultType": "input_required", "inputRequests": result, "requestState": self._park(rounds)}

    def close(self) -> None:
        for state in list(self._parked):
            self._give_up(state)

    def _park(self, rounds: MultiRoundRequest) -> str:
        if len(self._parked) >= MOST_PARKED:
            self._give_up(next(iter(self._parked)))
        state = _STATE_PREFIX + os.urandom(24).hex()
        self._parked[state] = rounds, asyncio.get_running_loop().call_later(ANSWER_SECONDS, self._give_up, state)
        return state

    def _claim(self, state: str, request: Request) -> MultiRoundRequest:
        if state not in self._parked:
            why = "it was used, it has expired, or the daemon has restarted since"
            raise RpcError(INVALID_PARAMS, f"This requestState is unknown: {why}. Make the request anew.")
        rounds, expiry = self._parked[state]
        if _subject(rounds.request) != _subject(request):
            raise RpcError(INVALID_PARAMS, "This requestState is of another request. Repeat that one's params.")
        del self._parked[state]
        expiry.cancel()
        return rounds

    def _give_up(self, state: str) -> None:
        rounds, expiry = self._parked.pop(state)
        expiry.cancel()
        rounds.cancel()


def _subject(request: Request) -> tuple[object, ...]:
    return request.method, request.params.get("name"), request.params.get("uri"), request.params.get("arguments") or {}
