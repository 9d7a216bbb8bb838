"""The pool as an MCP server, between any two eras."""

import json
import os
import re
import socket
import sys
from contextlib import closing

import pytest
from harness import MOORAGE, App, RefusedError, World, until, wrapped
from http_mcp import HttpServer

from moorage.testing import ScriptedModel, fake_server

OLDER, STATELESS = "2025-11-25", "2026-07-28"
META = "io.modelcontextprotocol/"
SAMPLE = {"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 5, "novel": 1}}
SAMPLED = {"role": "assistant", "content": {"type": "text", "text": "hi"}, "model": "m", "novel": 2}

ROOTED = """
import json, os, sys
roots, tools = None, [{"name": "roots", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}]
for message in map(json.loads, sys.stdin):
    method, params = message.get("method"), message.get("params", {})
    reply = {"id": message.get("id"), "error": {"code": -32601, "message": "Unknown"}}
    if method == "initialize":
        has_roots = "roots" in params["capabilities"]
        result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}, "prompts": {}}}
    elif method == "notifications/initialized" and has_roots:
        reply, result = {"id": "mine", "method": "roots/list"}, None
    elif method is None or "id" not in message:
        roots = message.get("result", roots)
        continue
    else:
        first = {"tools": tools, "nextCursor": "2", "novel": 1, "_meta": {"pid": os.getpid()}}
        result = {
            "tools/list": {"tools": [], "novel": 2, "later": 3} if "cursor" in params else first,
            "prompts/list": {"prompts": [], "novel": 4},
            "tools/call": {"content": [], "structuredContent": {"answer": roots, "pid": os.getpid()}},
        }.get(method)
    print(json.dumps({"jsonrpc": "2.0", **({"id": reply["id"], "result": result} if result else reply)}), flush=True)
"""
"""A server that asks for roots once, after its handshake, and has members of its own beside its lists."""


class Agent(App):
    meta = None

    def begin(self, method, /, **params):
        meta = (self.meta or {}) | params.pop("_meta", {})
        return super().begin(method, **params, **({"_meta": meta} if meta else {}))

    def use(self, name, answers=None, meta=None, **arguments):
        """`answers` has the result for each method that the hub may ask."""
        params = {"name": name, "arguments": arguments, "_meta": meta or {}}
        request = self.begin("tools/call", **params)
        while True:
            message = self.next(lambda m: "id" in m and ("method" in m or m["id"] == request))  # noqa: B023
            if "method" in message:
                self.send(id=message["id"], result=answers[message["method"]])
            elif (result := message["result"]).get("resultType") == "input_required":
                responses = {key: answers[each["method"]] for key, each in result["inputRequests"].items()}
                request = self.begin(
                    "tools/call", **params, requestState=result["requestState"], inputResponses=responses
                )
            else:
                return result.get("structuredContent") or result

    def names(self, kind="tools", key="name"):
        return [each[key] for each in self.call(f"{kind}/list")[kind]]

    def error(self, method, **params):
        request = self.begin(method, **params)
        return self.next(lambda m: m.get("id") == request)["error"]

    def follow(self, uri):
        if not self.meta:
            return self.call("resources/subscribe", uri=uri)
        self.begin("subscriptions/listen", notifications={"resourceSubscriptions": [uri], "resourcesListChanged": True})
        return self.take("notifications/subscriptions/acknowledged")


@pytest.fixture(scope="module")
def shared_world(tmp_path_factory):
    with ScriptedModel() as model, closing(World(tmp_path_factory.mktemp("hub").resolve(), model)) as world:
        yield world


@pytest.fixture
def world(shared_world, tmp_path):
    shared_world.log, shared_world.workspace = tmp_path / "server.log", tmp_path.resolve()
    shared_world.configure()
    return shared_world


@pytest.fixture
def connect(world):
    agents = []

    def connect(*arguments, era=OLDER, env=None, greet=True, **capabilities):
        agents.append(agent := Agent(world.start("hub", *arguments, env=env)))
        if era == STATELESS:
            agent.meta = {META + "protocolVersion": era, META + "clientCapabilities": capabilities}
            agent.greeting = agent.call("server/discover")
        elif greet:
            info = {"name": "an-agent", "version": "1"}
            agent.greeting = agent.call("initialize", protocolVersion=era, capabilities=capabilities, clientInfo=info)
            agent.send(method="notifications/initialized")
        return agent

    yield connect
    for agent in agents:
        agent.process.kill()
        agent.reader.join()
    until(lambda: not world.servers())


@pytest.mark.parametrize("server_era", [OLDER, STATELESS])
@pytest.mark.parametrize("era", [OLDER, STATELESS])
def test_everything_crosses(world, connect, era, server_era):
    world.configure(one=fake_server(versions=[server_era], resources=True, log=world.log, capabilities={"novel": {}}))
    agent = connect("one", era=era, elicitation={}, sampling={}, roots={})
    assert agent.greeting["instructions"] == "A fake server." and agent.greeting["capabilities"]["novel"] == {}
    answers = {
        "roots/list": {"roots": [{"uri": "file:///elsewhere", "novel": 3}]},
        "elicitation/create": {"action": "accept", "content": {"text": "teal"}, "novel": 4},
        "sampling/createMessage": SAMPLED,
    }
    assert agent.use("roots", answers)["answer"] == answers["roots/list"]
    assert agent.use("roots", answers, request=SAMPLE)["answer"] == SAMPLED
    assert agent.use("ask", answers, question="Colour?")["answer"] == answers["elicitation/create"]

    seen = agent.use("read", meta={"progressToken": "mine", "novel": 5}, progress="half")
    assert seen["meta"]["novel"] == 5 and seen["meta"]["progressToken"] != "mine"
    assert agent.all("notifications/progress") == [{"progressToken": "mine", "progress": 1, "message": "half"}]
    agent.use("log", meta={META + "logLevel": "info"} if agent.meta else {}, level="error", data={"a": 1})
    assert agent.all("notifications/message") == [{"level": "error", "data": {"a": 1}}]

    assert agent.names("prompts") == ["greet"]
    assert (
        agent.call("prompts/get", name="greet", arguments={"name": "Ann"})["messages"][0]["content"]["text"]
        == "Greet Ann."
    )
    completed = agent.call("completion/complete", ref={"type": "ref/prompt", "name": "greet"}, argument={"value": "A"})
    assert completed["completion"]["values"] == ["A..."]
    assert ("resultType" in agent.call("resources/read", uri="fake://note")) == (era == STATELESS)
    assert agent.error("resources/read", uri="other://") == {"code": -32602, "message": "Resource not found: other://"}
    agent.follow("fake://new")
    agent.use("touch", uri="fake://new")
    agent.take("notifications/resources/updated", uri="fake://new")
    agent.take("notifications/resources/list_changed")
    assert agent.names("resources", "uri") == ["fake://note", "fake://new"]

    waiting = agent.begin("tools/call", name="wait", arguments={"path": "never"})
    sent = until(lambda: [each for each in world.received("tools/call") if each["params"]["name"] == "wait"])[0]
    agent.send(method="notifications/cancelled", params={"requestId": waiting})
    until(lambda: sent["id"] in [each["params"]["requestId"] for each in world.received("notifications/cancelled")])


def test_roots_separate_only_an_older_server_that_has_asked_for_them(world, connect):
    world.configure(old=fake_server(resources=True), new=fake_server(versions=[STATELESS]))
    plain, agents = connect(), [connect(roots={"listChanged": True}) for _ in range(4)]
    roots = [roots_of("a"), {"roots/list": {"roots": [{"uri": "file:///%61/", "name": "A"}]}}, *map(roots_of, "bc")]
    plain.use("old__read")
    seen = [agent.use("old__read", answers) for agent, answers in zip(agents, roots, strict=True)]
    assert {each["pid"] for each in seen} == {plain.use("old__read")["pid"]}
    assert len({agent.use("new__read")["pid"] for agent in (plain, *agents)}) == 1

    assert agents[3].use("old__roots", roots[3])["answer"] == roots[3]["roots/list"]
    pids = [agent.use("old__read")["pid"] for agent in (*agents, plain)]
    assert pids[0] == pids[1] and len(set(pids)) == 4
    assert plain.use("old__ask", question="Who?")["answer"] == {"action": "decline"}
    shown = world.run("ps").stdout
    assert "The holders of old are kept apart by: roots\n" in shown and "holders of new" not in shown
    agents[0].send(method="notifications/roots/list_changed")
    assert agents[0].use("old__roots", roots[2])["answer"] == roots[2]["roots/list"]


@pytest.mark.parametrize("is_listed_first", [False, True])
def test_a_server_that_wants_roots_at_its_start_gets_each_agents_and_a_client_without_has_none(
    world, connect, is_listed_first
):
    world.configure(one={"command": sys.executable, "args": ["-ISc", ROOTED, f"listed first: {is_listed_first}"]})
    if is_listed_first:
        assert connect("one").use("roots")["answer"] is None
    seen = [connect("one", roots={}).use("roots", roots_of(name)) for name in "aab"]
    assert [each["answer"] for each in seen] == [roots_of(name)["roots/list"] for name in "aab"]
    assert seen[0]["pid"] == seen[1]["pid"] != seen[2]["pid"]
    assert connect("one").use("roots")["answer"] is None


def roots_of(name):
    return {"roots/list": {"roots": [{"uri": f"file:///{name}"}]}}


@pytest.mark.parametrize("share", ["auto", "always"])
def test_a_stateless_agent_is_asked_for_roots_only_when_a_server_wants_them(world, connect, share):
    world.configure(one=fake_server(resources=True, name=share) | {"share": share}, other=fake_server())
    first, second = (connect(era=STATELESS, roots={}) for _ in range(2))
    common = first.use("one__read")["pid"]
    assert second.use("one__read")["pid"] == common
    first.use("other__write")
    told = first.use("one__roots", roots_of("a"))
    assert told["answer"] == roots_of("a")["roots/list"] and told["pid"] == common
    own = first.use("one__read", roots_of("a"))["pid"]
    assert (own == common) == (share == "auto")
    assert second.use("one__read", roots_of("b"))["pid"] not in (common, own)
    assert second.use("one__roots")["answer"] == roots_of("b")["roots/list"]
    assert first.use("other__read")["counter"] == 1


def test_a_server_that_wants_roots_at_its_start_has_them_by_a_stateless_agents_first_call(world, connect):
    world.configure(one={"command": sys.executable, "args": ["-ISc", ROOTED]})
    seen = [connect("one", era=STATELESS, roots={}).use("roots", roots_of(name)) for name in "aab"]
    assert [each["answer"] for each in seen] == [roots_of(name)["roots/list"] for name in "aab"]
    assert seen[0]["pid"] == seen[1]["pid"] != seen[2]["pid"]


def test_members_beside_a_lists_entries_are_kept_also_in_the_saved_catalog(world, connect):
    command = ("--", sys.executable, "-ISc", ROOTED)
    first = connect(*command)
    listed = first.call("tools/list")
    assert listed.keys() == {"tools", "novel", "later", "_meta"} and (listed["novel"], listed["later"]) == (1, 3)
    first.process.kill()
    until(lambda: not world.servers())
    assert connect(*command).call("tools/list") == listed
    stateless = connect(*command, era=STATELESS)
    assert stateless.call("tools/list")["_meta"]["pid"] == listed["_meta"]["pid"]
    assert stateless.call("prompts/list")["novel"] == 4


def test_a_bad_tool_or_server_costs_only_itself_and_names_stay_apart(world, connect):
    odd = [{"name": "none", "description": None}, {"name": "list", "inputSchema": {"type": "array"}}]
    awkward = [{"name": name, "inputSchema": {"type": "object"}} for name in ("b__c", "a.b", "a_b", "x" * 99)]
    world.configure(
        a=fake_server(extra_tools=odd + awkward, resources=True),
        a__b=fake_server(extra_tools=[{"name": "c"}], resources=True, instructions="Second."),
        broken={"command": "false"},
        itself={"command": str(MOORAGE), "args": ["hub"]},
    )
    agent = connect()
    tools = {each["name"]: each for each in agent.call("tools/list")["tools"]}
    assert tools["a__none"] == {"name": "a__none", "inputSchema": {"type": "object"}} and "a__list" not in tools
    assert all(re.fullmatch(r"[\w-]{1,50}", name) for name in tools) and "Second." in agent.greeting["instructions"]
    twin = next(name for name in tools if name.startswith("a__b__c_"))
    assert connect().use(twin)["pid"] != agent.use("a__b__c")["pid"]
    assert "broken" in agent.use("broken__any")["content"][0]["text"]
    assert agent.error("tools/call", name="nowhere")["code"] == -32602

    second = "moorage://a__b/fake://note"
    assert agent.names("resources", "uri") == ["fake://note", second]
    agent.use("a__write")
    assert agent.call("resources/read", uri="fake://note")["contents"][0]["text"] == "The counter is 1."
    assert agent.call("resources/read", uri=second)["contents"] == [{"uri": second, "text": "The counter is 0."}]
    assert agent.call("resources/read", uri="fake://unlisted")["contents"] and "a__greet" in agent.names("prompts")
    agent.use("a__unlock")
    agent.take("notifications/tools/list_changed")
    assert "a__unlocked" in agent.names()
    assert agent.use("a__exit")["isError"]
    retold = agent.call("tools/call", name="a__read")["content"]
    assert "has been restarted" in retold[-1]["text"]

    finder = connect("--search")
    assert finder.names() == ["search_tools", "call_tool"]
    best = finder.use("search_tools", query="adds one to the counter", limit=2)["tools"]
    assert len(best) == 2
    called = finder.call("tools/call", name="call_tool", arguments={"name": best[0]["name"], "arguments": {"n": 1}})
    assert called["structuredContent"]["counter"] == 1 and called["structuredContent"]["arguments"] == {"n": 1}


def test_a_slow_server_joins_later_and_one_that_asks_at_its_start_waits_for_the_handshake(world, connect):
    world.configure(slow=fake_server(wait_for=world.workspace / "go"), nosy=fake_server(asks_at_start=True))
    agent, answer = connect(elicitation={}), {"action": "accept", "content": {"text": "me"}}
    assert agent.use("nosy__read", {"elicitation/create": answer})["greeting_answer"] == answer
    assert "slow__read" not in agent.names()
    (world.workspace / "go").touch()
    agent.take("notifications/tools/list_changed")
    assert "slow__read" in agent.names()


def test_a_remote_server_may_indent_its_replies_and_have_news_before_the_handshake_is_over(world, connect):
    def intercept(handler, message):
        if message.get("method") == "tools/list":
            news = json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
            reply = json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": {"tools": []}})
            return handler.answer(200, f"data: {news}\n\ndata: {reply}\n\n".encode(), content_type="text/event-stream")
        if message.get("method") == "tools/call":
            reply = json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}, indent=1)
            return handler.answer(200, reply.replace("\n", "\r\n").encode())
        return False

    result = {"content": [{"type": "text", "text": "two\nlines"}]}
    with closing(HttpServer("json")) as server:
        server.intercept = intercept
        world.configure(one={"url": server.url})
        agent = connect("one")
        assert not agent.all("notifications/tools/list_changed")
        assert agent.call("tools/call", name="any") == result


def test_an_agent_keeps_its_logs_and_is_told_of_state_that_its_new_roots_cost(world, connect):
    world.configure(one=fake_server(resources=True, log=world.log))
    roots = [{"roots/list": {"roots": [{"uri": f"file:///{name}"}]}} for name in "ab"]
    quiet = connect("one", roots={})
    quiet.call("logging/setLevel", level="error")
    quiet.use("read", roots[0])
    agent = connect("one", roots={})
    agent.use("read", roots[0])
    until(lambda: world.received("logging/setLevel")[-1]["params"]["level"] == "info")
    agent.use("write")
    agent.use("roots", roots[0])
    agent.send(method="notifications/roots/list_changed")
    agent.send(id=agent.next(lambda m: m.get("method") == "roots/list")["id"], result=roots[1]["roots/list"])
    assert "has been restarted" in agent.call("tools/call", name="read")["content"][-1]["text"]


def test_a_stateless_agent_loses_no_question_or_update_with_another_request(world, connect):
    world.configure(one=fake_server(resources=True, log=world.log))
    agent = connect("one", greet=False)
    agent.meta = {META + "protocolVersion": STATELESS, META + "clientCapabilities": {"elicitation": {}}}
    assert agent.call("tools/call", name="write")["_meta"][META + "serverInfo"]["name"] == "fake"
    question, other = {"question": "?", "path": "go"}, {"name": "wait", "arguments": {"path": "done"}}
    asking, waiting = agent.begin("tools/call", name="ask", arguments=question), agent.begin("tools/call", **other)
    until(lambda: len(world.received("tools/call")) == 3)
    (world.workspace / "go").touch()
    result = agent.reply(waiting)
    (world.workspace / "done").touch()
    while "requestState" in result:
        result = agent.call("tools/call", **other, requestState=result["requestState"])
    assert agent.reply(asking)["resultType"] == "input_required"

    old = agent.follow("fake://a")["params"]["_meta"][META + "subscriptionId"]
    wanted = {"notifications": {"resourceSubscriptions": ["fake://a", "fake://b"]}, "_meta": agent.meta}
    frames = [
        {"id": "new", "method": "subscriptions/listen", "params": wanted},
        {"method": "notifications/cancelled", "params": {"requestId": old}},
    ]
    agent.write("\n".join(map(json.dumps, frames)).encode())
    agent.take("notifications/subscriptions/acknowledged")
    agent.use("touch", uri="fake://a")
    agent.take("notifications/resources/updated", uri="fake://a")


def test_unknown_members_of_the_greeting_are_kept(world, connect):
    add = """sed -u 's/"serverInfo"/"novel": 1, "_meta": {"novel": 2}, &/'"""
    world.configure(one=wrapped(fake_server(), f'"$@" | {add}'))
    for era in (OLDER, STATELESS):
        greeting = connect("one", era=era).greeting
        assert (greeting["novel"], greeting["_meta"]["novel"]) == (1, 2)


def test_a_known_catalog_starts_nothing(world, connect):
    world.configure(one=fake_server(resources=True, log=world.log))
    first = connect("one")
    listed = [first.names(), first.names("prompts"), first.names("resources")]
    first.process.kill()
    until(lambda: not world.servers())
    world.log.unlink()
    second = connect("one")
    assert second.greeting == first.greeting
    assert [second.names(), second.names("prompts"), second.names("resources")] == listed and not world.received()


def test_a_wrapped_command_gets_the_variables_that_it_should_and_meets_its_unwrapped_entry(world, connect):
    server = fake_server(versions=[STATELESS])
    command, (variable,) = ["--", server["command"], *server["args"], "--", "hub"], server["env"]
    whole = [
        connect(*command, env=server["env"] | {"KEY": "1", "TMUX_PANE": pane}).use("read", env=True) for pane in "12"
    ]
    assert whole[0]["pid"] == whole[1]["pid"] and whole[0]["env"]["KEY"] == "1" and "TMUX_PANE" not in whole[0]["env"]
    narrow = ["--name", "one", "--env", variable, *command]
    seen = connect(*narrow, env=server["env"] | {"KEY": "1"}).use("read", env=True)
    assert "KEY" not in seen["env"] and seen["pid"] != whole[0]["pid"]
    world.configure(one={"command": str(MOORAGE), "args": ["hub", *narrow], "env": server["env"] | {"KEY": "2"}})
    app = world.app()
    thread = app.thread()
    assert app.tool(thread)["pid"] == seen["pid"]
    assert any(holder.startswith("agent an-agent") for row in app.servers() for holder in row["holders"])
    app.unload(thread)


def test_a_wrapped_server_is_restarted_by_its_name_and_ps_says_why_it_runs_twice(world, connect):
    server = fake_server(versions=[STATELESS])
    command = ["--name", "mine", "--", server["command"], *server["args"]]
    agents = [connect(*command, env=server["env"] | {"KEY": key}) for key in ("hunter22", "other")]
    before = {agent.use("read")["pid"] for agent in agents}
    shown = world.run("ps").stdout
    assert "The holders of mine are kept apart by: $KEY\n" in shown and "hunter22" not in shown
    assert "(2 of them)" in world.run("mcp", "restart", "mine").stdout
    assert len(before | {agent.use("read")["pid"] for agent in agents}) == 4
    assert "No MCP server is named 'yours'" in world.run("mcp", "restart", "yours").stderr


def test_a_wrapped_servers_python_path_is_not_moorages(world, connect):
    world.run("daemon", "stop")
    for name in ("msgspec", "asyncio"):
        (world.workspace / f"{name}.py").write_text("raise SystemExit('for another Python')")
    server = fake_server()
    env, command = server["env"] | {"PYTHONPATH": str(world.workspace)}, ["--", server["command"], *server["args"]]
    for flags in ((), ("--no-daemon",)):
        assert connect(*flags, *command, env=env).use("read", env=True)["env"]["PYTHONPATH"] == str(world.workspace)


def test_agents_hear_of_a_server_that_is_added_or_removed(world, connect):
    world.configure(one=fake_server())
    whole, searching = connect(), connect("--search")
    assert "one__read" in whole.names()
    server = fake_server()
    variables = [f"--env={name}={value}" for name, value in server["env"].items()]
    for change in (["add", "two", *variables, "--", server["command"], *server["args"]], ["remove", "one"]):
        assert world.run("mcp", *change).returncode == 0
        for agent in (whole, searching):
            agent.take("notifications/tools/list_changed")
    assert "tools/list gives" in whole.error("tools/call", name="one__read")["message"]
    assert "search_tools gives" in searching.error("tools/call", name="call_tool", arguments={"name": "x"})["message"]
    assert "two__read" in whole.names()


def test_a_hub_that_would_contain_itself_is_refused(world, connect):
    through_a_shell = {"command": "sh", "args": ["-c", '"$0" hub', str(MOORAGE)], "env_vars": ["MOORAGE_HOME"]}
    world.configure(direct={"command": str(MOORAGE), "args": ["hub", "direct"]}, hidden=through_a_shell)
    for arguments in (["direct"], ["hidden"], ["--", str(MOORAGE), "hub"]):
        assert "would contain itself" in connect(*arguments, greet=False).error("initialize")["message"]
    with pytest.raises(RefusedError, match="no MCP server 'typo'; there are: hidden"):
        connect("typo")
    server = fake_server()
    wrapper = ["-c", 'exec "$0" hub --name one -- "$@"', str(MOORAGE), server["command"], *server["args"]]
    world.configure(one=through_a_shell | {"args": wrapper, "env": server["env"]})
    assert connect("one").use("write")["counter"] == 1  # the same name twice is no loop
    refused = world.run("hub", "--env", "A=1", "--", "true")
    assert refused.returncode == 1 and "names only" in refused.stderr


def test_the_relay_outlives_the_daemon_and_a_daemon_of_another_version_serves_it(world, connect):
    world.configure(one=fake_server(resources=True, log=world.log))
    agent = connect("one", elicitation={})
    agent.follow("fake://note")
    waiting = agent.begin("tools/call", name="wait", arguments={"path": "never"})
    until(lambda: world.received("tools/call"))
    world.kill_daemon()
    with pytest.raises(RefusedError, match="not sent again"):
        agent.reply(waiting)
    until(lambda: len(world.received("resources/subscribe")) == 2)
    agent.use("touch", uri="fake://note")
    agent.take("notifications/resources/updated", uri="fake://note")
    assert agent.use("ask", {"elicitation/create": {"action": "cancel"}}, question="?")["answer"] == {
        "action": "cancel"
    }

    with socket.socket(socket.AF_UNIX) as sock, sock.makefile("rwb", 0) as wire:
        sock.connect(os.fspath(world.home / "daemon.sock"))
        wire.readline()
        wire.write(json.dumps({"version": "0.0.1", "purpose": "hub"}).encode() + b"\n")
        assert wire.readline() == b"#ready\n"
