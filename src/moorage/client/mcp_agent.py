"""`McpAgent`, the SDK's client of an `mcp-server`."""

import asyncio
import shlex
from collections import deque
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any, Self, Unpack

from moorage.client import approvals, events, results
from moorage.client.base import CLIENT_INFO, BaseClient, Opening
from moorage.client.connection import ClientConnection
from moorage.client.errors import CallCancelledError, ClientError, ServerError
from moorage.client.events import Approval, Event
from moorage.client.handle import CallState, Handle
from moorage.client.options import (
    ClientOptions,
    PathLike,
    ThreadOptions,
    arguments,
    check_names,
    checked_id,
    kebab,
    spelled,
)
from moorage.client.results import Change, Reply, member, text_at
from moorage.client.spawned import Spawned

_PROTOCOL = "2025-06-18"
_BEGIN_SECONDS = 1
"""A call that is cancelled before its turn begins may never be heard of again, so it is waited for only so long."""
_MOST_REMEMBERED = 1024
_SUBJECTS = {
    "exec-approval": "command",
    "patch-approval": "patch",
    "tool-approval": "tool",
    "network-approval": "network",
}
# Codex reads only `decision`, and the standard knows only `action`.
_ANSWERS: dict[str, dict[str, Any]] = {
    "accept": {"decision": "approved", "action": "accept", "content": {}},
    "accept_for_session": {"decision": "approved_for_session", "action": "accept", "content": {}},
    "accept_always": {"decision": "approved_for_session", "action": "accept", "content": {}},
    "decline": {"decision": "denied", "action": "decline"},
    "cancel": {"decision": "abort", "action": "cancel"},
}


class McpAgent(BaseClient):
    """An agent as two MCP tools, as `mcp-server` offers it. Get one from `spawn`.

    Each call is sent at once and gives a Handle, whose result raises any ClientError: ServerError if the tool
    failed, and CallCancelledError if its turn was interrupted. It belongs to the event loop that opened it.
    """

    def __init__(self, connection: ClientConnection, info: Mapping[str, Any], calls: "_ToolCalls") -> None:
        super().__init__(connection, info)
        self._calls = calls

    @classmethod
    def spawn(
        cls,
        binary: PathLike | Sequence[PathLike] | None = None,
        *,
        env: Mapping[str, str | None] | None = None,
        cwd: PathLike | None = None,
        args: Sequence[str] = (),
        **options: Unpack[ClientOptions],
    ) -> Opening[Self]:
        """Runs `BINARY mcp-server ARGS`; by default this moorage. `env` adds to the environment, and None removes.

        `capabilities` replaces the default, which declares elicitation. Raises SpawnError, HandshakeError or
        CallTimeoutError. After those, or a cancellation, no process is left.
        """
        command = arguments("mcp-server", args)

        async def start() -> Self:
            connection = ClientConnection(Spawned(binary, command, env, cwd), options, states_version=True)
            connection.handler = calls = _ToolCalls(connection)
            greeting = {
                "protocolVersion": _PROTOCOL,
                "clientInfo": options.get("client_info", CLIENT_INFO),
                "capabilities": options.get("capabilities", {"elicitation": {}}),
            }
            info = await connection.open(greeting)
            connection.peer.notify("notifications/initialized", {})
            return cls(connection, info, calls)

        return Opening(start)

    def codex(self, prompt: str, **options: Unpack[ThreadOptions]) -> Handle[Reply]:
        """Runs a prompt in a new thread. `extra` takes further arguments of the tool, spelled as on the wire."""
        check_names(options, ThreadOptions)
        return Handle(self._calls.start("codex", spelled({"prompt": prompt, **options}, kebab), None))

    def codex_reply(self, thread_id: str, prompt: str) -> Handle[Reply]:
        """Runs a prompt in a thread that exists."""
        return Handle(
            self._calls.start("codex-reply", {"threadId": checked_id(thread_id), "prompt": prompt}, thread_id)
        )


class _ToolCalls:
    """The handler of the MCP server's own messages, which finds the call that each belongs to and reads approvals."""

    def __init__(self, connection: ClientConnection) -> None:
        self._connection = connection
        self._calls: dict[str, CallState[Reply]] = {}
        self._cancelled: deque[int] = deque(maxlen=_MOST_REMEMBERED)
        self._unanswered: dict[str, str | None] = {}
        """Requests that Codex never replied to, each with the turn that it last had.

        Codex goes on reading the thread's events for them. So any event of a later turn there, and its reply too, may
        come under one of these ids.
        """

    def start(self, tool: str, arguments: dict[str, Any], thread_id: str | None) -> CallState[Reply]:
        connection = self._connection
        call: CallState[Reply] = connection.new_call()
        call.thread_id = thread_id
        call.stop = lambda: self._stop(call)
        sent = connection.begin(call, "tools/call", {"name": tool, "arguments": arguments})
        self._calls[str(call.request_id)] = call

        async def work() -> Reply:
            try:
                return _reply(call, await connection.reply(sent, is_timed=False))
            finally:
                del self._calls[str(call.request_id)]
                connection.approvals.decline_all(call.thread_id, call.turn_id)

        connection.run(call, work())
        return call

    def notice(self, method: str, params: dict[str, Any], size: int) -> None:
        if method == "notifications/cancelled" and isinstance(request_id := params.get("requestId"), int | str):
            self._connection.peer.cancel_serving(request_id)
        if method != "codex/event" or not (kind := text_at(params, "msg", "type")):
            self._connection.stream.put(Event(kind=method, raw=params), size)
            return
        event = events.event(kind, params["msg"], text_at(params, "_meta", "threadId"), text_at(params, "id") or None)
        request_id = member(params, "_meta", "requestId")
        call = self._publish(request_id, event, size)
        is_astray = call is not None and str(call.request_id) != str(request_id)
        if kind == "task_started" and request_id in self._cancelled:  # Codex overlooks one that came before the turn
            self._connection.peer.notify("notifications/cancelled", {"requestId": request_id})
        elif kind == "turn_aborted":
            self._leave(call, request_id, event, CallCancelledError("The turn was interrupted."))
        elif is_astray and kind == "error":
            error = ServerError(text_at(event.raw, "message") or "The turn failed.", event.raw)
            self._leave(call, request_id, event, error)
        elif is_astray and kind == "task_complete":
            text = text_at(event.raw, "last_agent_message") or ""
            self._leave(call, request_id, event, Reply(thread_id=event.thread_id or "", text=text, raw=event.raw))

    def serve(self, method: str, params: dict[str, Any], size: int) -> Awaitable[Any] | None:
        if method == "ping":
            return _given({})
        if method != "elicitation/create":
            return None
        if not (subject := _SUBJECTS.get(text_at(params, "codex_elicitation") or "")):
            # An error for an answer would leave Codex's call hanging.
            return None if self._connection.options.get("on_request") else _given(_ANSWERS["decline"])
        command, changes = params.get("codex_command"), params.get("codex_changes")
        approval = Approval(
            id=approvals.next_id(),
            kind=method,
            subject=subject,
            raw=params,
            thread_id=text_at(params, "threadId"),
            turn_id=text_at(params, "codex_event_id"),
            item_id=text_at(params, "codex_call_id"),
            reason=text_at(params, "codex_reason") or text_at(params, "message"),
            command=shlex.join(map(str, command)) if isinstance(command, list) else None,
            cwd=text_at(params, "codex_cwd"),
            changes=tuple(_change(*each) for each in changes.items()) if isinstance(changes, dict) else (),
            server=text_at(params, "codex_server"),
            tool=text_at(params, "codex_tool"),
            arguments=params.get("codex_arguments"),
            host=text_at(params, "codex_host"),
        )
        self._publish(params.get("codex_mcp_tool_call_id"), approval, size)
        return self._answer(approval)

    def _stop(self, call: CallState[Reply]) -> None:
        self._cancelled.append(call.request_id)
        self._connection.peer.notify("notifications/cancelled", {"requestId": call.request_id})
        error = CallCancelledError("The call was cancelled before its turn began.")
        asyncio.get_running_loop().call_later(
            _BEGIN_SECONDS, self._connection.abandon, lambda each: each is call and call.turn_id is None, error
        )

    def _leave(
        self, call: CallState[Reply] | None, request_id: object, last: Event, outcome: Reply | ClientError
    ) -> None:
        """Ends a call for which no reply will come."""
        for each in {str(request_id), str(call.request_id if call else request_id)}:
            self._unanswered[each] = last.turn_id
            if len(self._unanswered) > _MOST_REMEMBERED:
                del self._unanswered[next(iter(self._unanswered))]
        if call:
            self._connection.abandon(lambda each: each is call, outcome)

    async def _answer(self, approval: Approval) -> dict[str, Any]:
        decision = await self._connection.approvals.decide(approval)
        if isinstance(decision, str):
            return _ANSWERS[decision]
        return _ANSWERS["decline"] | {"decision": {"denied": {"rejection": decision.reason}}}

    def _publish(self, request_id: object, event: Event, size: int) -> CallState[Reply] | None:
        self._connection.stream.put(event, size)
        call = self._calls.get(str(request_id))
        if self._unanswered.get(str(request_id), event.turn_id) != event.turn_id:
            running = (each for each in self._calls.values() if not each.outcome.done())
            call = next((each for each in running if each.thread_id == event.thread_id), None)
        if call:
            call.thread_id, call.turn_id = event.thread_id or call.thread_id, event.turn_id or call.turn_id
            call.stream.put(event, size)
        return call


async def _given(answer: dict[str, Any]) -> dict[str, Any]:
    return answer


def _reply(call: CallState[Reply], result: Any) -> Reply:
    call.thread_id = text_at(result, "structuredContent", "threadId") or call.thread_id
    text = text_at(result, "structuredContent", "content")
    text = results.joined_text(result) if text is None else text
    if member(result, "isError"):
        raise ServerError(text or "The tool failed, and did not say why.", result)
    return results.read(Reply, result, thread_id=call.thread_id, text=text)


def _change(path: str, raw: Any) -> Change:
    return Change(
        path=path,
        kind=text_at(raw, "type") or "",
        diff=text_at(raw, "unified_diff") or text_at(raw, "content") or "",
        move_path=text_at(raw, "move_path"),
        raw=raw if isinstance(raw, dict) else {},
    )
