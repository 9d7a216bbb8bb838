"""One request on a running connection, through all its rounds of questions and to the end of its task."""

import asyncio
from typing import Any

from msgspec import Raw

from moorage.domain.errors import ServerError
from moorage.pool.holder import unanswered
from moorage.pool.server.calls import CallInFlight
from moorage.pool.server.connection import Connection
from moorage.pool.transport.link import CutOffError, NotTakenError
from moorage.runtime.deadline import Deadline
from moorage.runtime.tasks import settle
from moorage.wire import mcp
from moorage.wire.bulk import RawJson, whole
from moorage.wire.codec import decode
from moorage.wire.jsonrpc import INTERNAL_ERROR, RpcError
from moorage.wire.mcp import JsonObject, member

MAX_ROUNDS = 16
MOST_FAILED_POLLS = 3
_USUAL_POLL_MS = 1000
_SHORTEST_POLL_MS = 20


class RefusedError(ServerError):
    """The server answered, with an error."""

    def __init__(self, message: str, original: RpcError | None = None) -> None:
        super().__init__(message)
        self.original = original


async def exchange(
    connection: Connection,
    call: CallInFlight,
    method: str,
    params: JsonObject,
    meta: JsonObject,
    seconds: float,
    *,
    is_private: bool,
) -> RawJson:
    """Returns the result of one request. Meanwhile the call is among the connection's, with a deadline of `seconds`."""

    def expire() -> None:
        late = f"timed out after {seconds:g} s on {_subject(method, params)}, which may still take effect"
        # What a shared process has logged may be about another thread's calls.
        call.fail(connection.link.error(f"{late}. To wait longer, raise tool_timeout_sec", with_stderr=is_private))

    call.token, call.deadline = connection.link.peer.next_id(), Deadline(seconds, expire)
    connection.calls.add(call)
    try:
        return await _run_rounds(connection, call, method, params, meta)
    finally:
        call.deadline.cancel()
        call.withdraw_questions()
        connection.calls.remove(call)


async def _run_rounds(
    connection: Connection, call: CallInFlight, method: str, params: JsonObject, meta: JsonObject
) -> RawJson:
    """Sends the request, and again only where the server has said that it did not act, and what it needs first."""
    name, greeting = connection.server.name, connection.catalog.greeting
    meta = {key: value for key, value in meta.items() if key not in mcp.HOST_META}
    if mcp.SANDBOX_STATE not in member(greeting.capabilities, "experimental"):
        meta.pop(mcp.SANDBOX_STATE, None)
    if greeting.is_stateless and "logging" in greeting.capabilities:
        meta[mcp.META_LOG_LEVEL] = call.log_level or "info"
    agent, takes_rounds = call.caller.capabilities, call.caller.is_stateless
    if greeting.is_stateless and agent is not None:
        meta[mcp.META_CLIENT_CAPABILITIES] = connection.dialect.capabilities_for(agent, is_stateless=takes_rounds)
    retry: JsonObject = {}
    has_relisted = False
    for _ in range(MAX_ROUNDS):
        try:
            result = await _send(connection, call, method, params | retry, meta)
            round_ = decode(result, mcp.InputRound)
        except RpcError as error:
            if error.code == mcp.HEADER_MISMATCH and method == "tools/call" and not has_relisted:
                has_relisted = True
                await connection.listing.fresh("tools")
            elif _needs_a_task(connection, error) and meta != (more := _with_tasks(connection, meta)):
                meta = more
            elif error.code != mcp.URL_ELICITATION_REQUIRED or not await _visits_accepted(call, error):
                raise _refused(connection, method, params, error) from None
            continue
        except ValueError as error:
            what = _subject(method, params)
            raise RefusedError(f"MCP server '{name}' gave {what} a result that cannot be read: {error}") from None
        if not greeting.is_stateless or round_.result_type in (None, "complete"):
            return result
        if round_.result_type == "task":
            return await _run_task(connection, call, method, params, result, _with_tasks(connection, meta))
        if round_.result_type != "input_required":
            if takes_rounds:  # it may belong to an extension that the agent has declared
                return result
            kind = str(round_.result_type)[:50]
            raise RefusedError(f"MCP server '{name}' gave {_subject(method, params)} a result of unknown type {kind!r}")
        requests = _requests_of(round_.input_requests)
        if takes_rounds and all(mcp.can_serve(agent or {}, *each) for each in requests.values()):
            return result
        params = {key: value for key, value in params.items() if key not in ("inputResponses", "requestState")}
        retry = {} if round_.request_state is None else {"requestState": round_.request_state}
        if requests:
            retry["inputResponses"] = {key: await _respond(connection, call, *each) for key, each in requests.items()}
    raise RefusedError(
        f"MCP server '{name}' still wanted input for {_subject(method, params)} after {MAX_ROUNDS} rounds"
    )


def _subject(method: str, params: JsonObject) -> str:
    """Returns the words by which a message names the request."""
    about = str(params.get("name") or params.get("uri") or "")[:500]
    return about if method == "tools/call" else f"{method} {about}".strip()


async def put_question(call: CallInFlight, method: str, params: JsonObject) -> JsonObject:
    """Puts a server's question to a call's caller.

    The call's clock stands still, and its end withdraws the question.
    """
    question: asyncio.Future[Any] = asyncio.ensure_future(call.caller.serve(method, params))
    call.questions.add(question)
    try:
        with call.deadline.paused():
            await asyncio.wait([question])
        return unanswered(method, "cancel", "The call has ended.") if question.cancelled() else question.result()
    finally:
        call.questions.discard(question)
        question.cancel()


async def _send(
    connection: Connection, call: CallInFlight, method: str, params: JsonObject, meta: JsonObject
) -> RawJson:
    """Sends one round. A tool of 2025-11-25 may insist on being run as a task, whose result is asked for separately."""
    catalog = connection.catalog
    tool = catalog.tools.get(params["name"]) if method == "tools/call" else None
    if member(tool, "execution").get("taskSupport") != "required" or "tasks" not in catalog.greeting.capabilities:
        return await connection.request(call, method, params, meta)
    begun = await connection.request(call, method, params | {"task": {}}, meta)
    call.task_id = member(decode(begun, object, passes_on=True), "task").get("taskId")
    if call.task_id is None:
        return begun
    try:
        return await connection.request(call, "tasks/result", {"taskId": call.task_id}, {})
    except NotTakenError as error:
        raise ServerError(f"{error}\nThe call had begun, so it may have taken effect.") from None
    except (asyncio.CancelledError, ServerError):
        if connection.link.is_open:
            connection.housekeeping("tasks/cancel", {"taskId": call.task_id})
        raise


def _refused(connection: Connection, method: str, params: JsonObject, error: RpcError) -> RefusedError:
    server = connection.server
    what = f"the call of {params['name']}" if method == "tools/call" else _subject(method, params)
    message = server.hide_secrets(f"{what}: {error.message}")
    original = RpcError(error.code, server.hide_secrets(error.message), error.data)
    return RefusedError(f"MCP server '{server.name}' failed {message} ({error.code})", original)


def _needs_a_task(connection: Connection, error: RpcError) -> bool:
    """Tells whether the server insists on tasks. They are declared only then, since a plain call ends sooner."""
    greeting = connection.catalog.greeting
    wanted = member(error.data, "requiredCapabilities") or greeting.capabilities
    is_missing = greeting.is_stateless and error.code == mcp.MISSING_CAPABILITY
    return is_missing and mcp.TASKS_EXTENSION in member(wanted, "extensions")


def _with_tasks(connection: Connection, meta: JsonObject) -> JsonObject:
    declared = meta.get(mcp.META_CLIENT_CAPABILITIES) or connection.dialect.capabilities_for({}, is_stateless=False)
    extensions: JsonObject = member(declared, "extensions") | {mcp.TASKS_EXTENSION: {}}
    return meta | {mcp.META_CLIENT_CAPABILITIES: declared | {"extensions": extensions}}


async def _run_task(
    connection: Connection, call: CallInFlight, method: str, params: JsonObject, begun: RawJson, meta: JsonObject
) -> RawJson:
    """Gives the result of a task of 2026-07-28. A task that nobody waits for any longer is cancelled."""
    server, seed, task = connection.server, mcp.Task(), None
    meta = {mcp.META_CLIENT_CAPABILITIES: meta[mcp.META_CLIENT_CAPABILITIES]}
    try:
        seed = decode(begun, mcp.Task)
        task = await _poll(connection, call, seed, meta)
    except (RpcError, ValueError, NotTakenError) as error:
        why = server.hide_secrets(f"{seed.task_id[:100]} for {_subject(method, params)}: {error}")
        lost = f"MCP server '{server.name}' did not report the end of its task {why}"
        raise ServerError(f"{lost}\nThe call had begun, so it may have taken effect.") from None
    finally:
        if task is None and seed.task_id and connection.link.is_open:
            reply = connection.dialect.request("tasks/cancel", {"taskId": seed.task_id}, meta)
            patience = Deadline(server.launch.definition.startup_timeout_sec, reply.cancel)
            reply.add_done_callback(lambda _: patience.cancel())
    if task.status == "completed" and bytes(memoryview(whole(task.result))[:1]) == b"{":
        return task.result
    error_ = task.error if isinstance(task.error, dict) else {}
    code = error_["code"] if isinstance(error_.get("code"), int) else INTERNAL_ERROR
    said = error_.get("message") or task.status_message
    message = f"Its task ended as {task.status}, with no result" + (f": {str(said)[:2000]}" if said else "")
    raise _refused(connection, method, params, RpcError(code, message, error_.get("data")))


async def _poll(connection: Connection, call: CallInFlight, task: mcp.Task, meta: JsonObject) -> mcp.Task:
    """Asks after a task until it has ended, answering each of its questions once. A new status counts as progress."""
    about, loop = {"taskId": task.task_id}, asyncio.get_running_loop()
    answered: set[str] = set()
    failures, said = 0, None
    while True:
        try:
            task = decode(await connection.request(call, "tasks/get", about, meta), mcp.Task)
            failures = 0
        except (RpcError, CutOffError):
            if (failures := failures + 1) == MOST_FAILED_POLLS or not connection.link.is_open:
                raise
        if not failures and task.status in ("completed", "failed", "cancelled"):
            return task
        if task.status_message and task.status_message != said:
            said = task.status_message
            call.deadline.extend()
            if call.caller.on_progress:
                call.caller.on_progress({"message": said})
        for key, request in _requests_of(task.input_requests).items():
            if key not in answered:
                answered.add(key)
                responses = {key: await _respond(connection, call, *request)}
                await connection.request(call, "tasks/update", about | {"inputResponses": responses}, meta)
        if call.failure:
            raise call.failure
        pause = call.waiting_on = loop.create_future()
        milliseconds = max(task.poll_interval_ms or _USUAL_POLL_MS, _SHORTEST_POLL_MS)
        timer = loop.call_later(milliseconds / 1000, settle, pause, Raw())
        try:
            await pause
        finally:
            timer.cancel()


async def _visits_accepted(call: CallInFlight, error: RpcError) -> bool:
    visits = error.data.get("elicitations") if isinstance(error.data, dict) else None
    understands_it = call.caller.capabilities is not None and not call.caller.is_stateless
    if understands_it or not isinstance(visits, list) or not 0 < len(visits) <= MAX_ROUNDS:
        return False
    for visit in visits:
        answer = await put_question(call, mcp.ELICIT, visit | {"mode": "url"}) if isinstance(visit, dict) else {}
        if answer.get("action") != "accept":
            return False
    return True


def _requests_of(given: object) -> dict[str, tuple[Any, JsonObject]]:
    requests = given if isinstance(given, dict) else {}
    return {
        key: (each.get("method") if isinstance(each, dict) else None, member(each, "params"))
        for key, each in requests.items()
    }


async def _respond(connection: Connection, call: CallInFlight, method: Any, params: JsonObject) -> JsonObject:
    asked = f"MCP server '{connection.server.name}' asked for"
    if method == mcp.ELICIT or mcp.can_serve(call.caller.capabilities or {}, method, params):
        try:
            return await put_question(call, method, params)
        except RpcError as error:
            raise RefusedError(f"{asked} {method}, which the client refused: {error.message[:500]}") from None
    if method != mcp.LIST_ROOTS:
        whose = "moorage" if call.caller.capabilities is None else "this client"
        raise RefusedError(f"{asked} {str(method)[:50]}, which {whose} does not offer")
    if roots := connection.roots():
        return roots
    raise RefusedError(f"{asked} roots. Set roots = true in its entry.")
