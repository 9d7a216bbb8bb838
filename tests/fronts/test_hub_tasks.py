"""Tasks, and whatever else ends at the pool and so is not offered across the hub."""

import pytest
from harness import MODERN, App, RefusedError, until

META = "io.modelcontextprotocol/"
TASKS = META + "tasks"
NOT_CARRIED = [TASKS, META + "oauth-client-credentials", META + "enterprise-managed-authorization"]
EXTENSIONS = {name: {} for name in [*NOT_CARRIED, META + "ui"]}
DONE = {"status": "completed", "result": {"content": [], "structuredContent": {"built": True}}}
WORKING = {"status": "working", "statusMessage": "Building."}
QUESTION = {"method": "elicitation/create", "params": {"message": "Go on?", "requestedSchema": {"type": "object"}}}


def declared(message):
    return message["params"]["_meta"][META + "clientCapabilities"]


@pytest.fixture
def server(world, http):
    """Its tool `build` needs a task, whose polls get `states` in turn. A number among them is an HTTP status."""
    build = {"name": "build", "inputSchema": {"type": "object"}, "execution": {"taskSupport": "optional"}}
    server = http(versions=MODERN, capabilities={"extensions": EXTENSIONS, "tasks": {}}, extra_tools=[build])

    def intercept(handler, message):
        def reply(status=200, **members):
            return handler.answer(status, {"jsonrpc": "2.0", "id": message["id"], **members})

        method, task = message.get("method", ""), {"resultType": "complete", "taskId": "t1", "pollIntervalMs": 20}
        if not method.startswith("tasks/") and message.get("params", {}).get("name") != "build":
            return False
        if TASKS not in declared(message)["extensions"]:
            data = {"requiredCapabilities": {"extensions": {TASKS: {}}}}
            return reply(400, error={"code": -32021, "message": "Missing capability", "data": data})
        if method == "tools/call":
            server.begun += 1
            return reply(result=task | {"resultType": server.result_type, "status": "working"})
        if method != "tasks/get":
            return reply(result={"resultType": "complete"})
        state = server.states.pop(0) if len(server.states) > 1 else server.states[0]
        return handler.answer(state) if isinstance(state, int) else reply(result=task | state)

    server.intercept, server.begun, server.result_type = intercept, 0, "task"
    world.configure(one={"url": server.url})
    return server


class Agent(App):
    def begin(self, method, /, **params):
        capabilities = {"extensions": EXTENSIONS, "tasks": {}}
        meta = {META + "protocolVersion": MODERN[0], META + "clientCapabilities": capabilities}
        return super().begin(method, **params, _meta=meta)


@pytest.fixture
def agent(world, server):
    agent = Agent(world.start("hub", "one"))
    yield agent
    agent.process.kill()
    agent.reader.join()


def test_the_hub_offers_neither_side_what_it_cannot_carry(server, agent):
    offered = agent.call("server/discover")["capabilities"]
    assert "tasks" not in offered and list(offered["extensions"]) == [META + "ui"]
    assert agent.call("tools/list")["tools"][-1]["execution"] == {}
    agent.call("tools/call", name="read")
    told = declared(server.seen("tools/call")[0])
    assert "tasks" not in told and list(told["extensions"]) == [META + "ui", "codex/connection-lease"]


def test_an_agent_gets_the_result_of_a_task(server, agent):
    server.states = [WORKING, 503, WORKING, DONE]
    result = agent.call("tools/call", name="build")
    assert (result["resultType"], result["structuredContent"], server.begun) == ("complete", {"built": True}, 1)
    assert [each["headers"]["mcp-name"] for each in server.seen("tasks/get")] == ["t1"] * 4
    assert not server.seen("tasks/cancel")


def test_the_result_type_of_an_unknown_extension_reaches_the_agent(server, agent):
    server.result_type = "com.example/job"
    assert agent.call("tools/call", name="build")["resultType"] == "com.example/job"


def test_a_thread_answers_each_question_of_a_task_once(world, server):
    asking = {"status": "input_required", "inputRequests": {"sure": QUESTION}}
    server.states = [asking, asking, DONE]
    app = world.app()
    request = app.begin_tool(app.thread(), "build")
    app.send(id=app.take("mcpServer/elicitation/request")["id"], result={"action": "accept", "content": {}})
    assert app.reply(request)["structuredContent"] == {"built": True}
    (update,) = server.seen("tasks/update")
    assert update["params"]["inputResponses"] == {"sure": {"action": "accept", "content": {}}}


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"status": "failed", "error": {"code": -32000, "message": "No space"}}, r"as failed.*No space \(-32000\)"),
        ({"status": "cancelled"}, "ended as cancelled"),
        ({"status": "completed"}, "with no result"),
        (500, "(?s)task t1 for build.*may have taken effect"),
        (WORKING, "timed out after 0.5 s on build"),
    ],
)
def test_a_task_without_a_result_fails_and_is_not_begun_again(world, server, state, words):
    world.configure(one={"url": server.url} | ({"tool_timeout_sec": 0.5} if state is WORKING else {}))
    server.states = [state]
    app = world.app()
    with pytest.raises(RefusedError, match=words):
        app.tool(app.thread(), "build")
    assert server.begun == 1


def test_a_task_is_cancelled_with_its_call(server, agent):
    server.states = [WORKING | {"pollIntervalMs": 600_000}]
    request = agent.begin("tools/call", name="build")
    until(lambda: server.seen("tasks/get"))
    agent.send(method="notifications/cancelled", params={"requestId": request})
    (cancel,) = until(lambda: server.seen("tasks/cancel"))
    assert cancel["params"]["taskId"] == "t1" and TASKS in declared(cancel)["extensions"]
