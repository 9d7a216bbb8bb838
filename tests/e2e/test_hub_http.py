"""The hub at the daemon's `/mcp`."""

import json
import stat
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from harness import PATIENCE, World, is_alive, until

from moorage.daemon.http.hub import endpoint as hub_http
from moorage.daemon.http.hub import stream as hub_http_stream
from moorage.daemon.http.hub.access import HubAccess
from moorage.testing import ScriptedModel, fake_server
from moorage.wire.bulk import MAX_VALUES
from moorage.wire.jsonrpc import MAX_FRAME_BYTES

META = "io.modelcontextprotocol/"
QUESTION = {"message": "Go on?", "requestedSchema": {"type": "object", "properties": {}}}


class Agent:
    """With a `name` it is stateless."""

    def __init__(self, world, path, name=None, **capabilities):
        self.world, self.path, self.name, self.capabilities, self.headers = world, path, name, capabilities, {}

    def open(self, verb, message=None, **headers):
        connection = HTTPConnection(urlsplit(self.world.url).netloc, timeout=PATIENCE)
        own = {"Authorization": f"Bearer {self.world.token}", "Content-Type": "application/json", "Connection": "close"}
        body = message if isinstance(message, bytes | None) else json.dumps({"jsonrpc": "2.0", **message}, indent=1)
        connection.request(verb, self.path, body, own | self.headers | headers)
        return connection

    def status(self, verb, message=None, **headers):
        with closing(self.open(verb, message, **headers)) as connection, connection.getresponse() as response:
            return response.status

    def begin(self, method, **params):
        headers = {}
        if self.name:
            meta = {"protocolVersion": "2026-07-28", "clientCapabilities": self.capabilities}
            params["_meta"] = {META + key: it for key, it in (meta | {"clientInfo": {"name": self.name}}).items()}
            headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": method, "Mcp-Name": params.get("name", "")}
        return self.open("POST", {"id": 1, "method": method, "params": params}, **headers)

    def call(self, method, **params):
        with self.begin(method, **params).getresponse() as response:
            if session := response.getheader("Mcp-Session-Id"):
                self.headers["Mcp-Session-Id"] = session
            reply = next(each for each in messages(response) if "method" not in each)
        assert reply["id"] == 1
        return reply.get("result") or reply.get("error")

    def greet(self):
        self.call("initialize", protocolVersion="2025-11-25", capabilities=self.capabilities, clientInfo={"name": "a"})
        assert self.status("POST", {"method": "notifications/initialized"}) == 202
        return self

    def tool(self, name, **arguments):
        return self.call("tools/call", name=name, arguments=arguments)["structuredContent"]


def messages(response):
    if response.getheader("Content-Type") == "application/json":
        return iter([json.load(response)])
    return (json.loads(line[5:]) for line in response if line.startswith(b"data:"))


def learn_address(world, *options, **more):
    url, header = world.run("hub", "--url", *options, **more).stdout.splitlines()
    world.url, world.token = url, header.removeprefix("Authorization: Bearer ")


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with ScriptedModel() as model, closing(World(tmp_path_factory.mktemp("hub").resolve(), model)) as world:
        learn_address(world, env={"LENT": "by the shell"})
        yield world


@pytest.fixture
def hub(running):
    running.one = fake_server(resources=True, log=running.log) | {"env_vars": ["LENT"], "idle_timeout_sec": 0.01}
    running.configure(one=running.one)
    running.log.write_text("")
    return running


def test_its_token_opens_nothing_else_and_mistakes_get_their_status(hub):
    agent, ping = Agent(hub, "/mcp/one"), {"id": 1, "method": "ping"}
    assert stat.S_IMODE((hub.home / "hub.json").stat().st_mode) == 0o600
    assert [Agent(hub, path).status("GET") for path in ("/status", "/metrics", "/gateway")] == [401] * 3
    assert agent.status("POST", ping, Authorization=f"Bearer {hub.daemon()['token']}") == 401
    assert agent.status("POST", ping, Origin="http://127.0.0.1:1") == agent.status("GET", Host="other.test") == 403
    assert [agent.status(verb) for verb in ("GET", "DELETE", "PUT")] == [405] * 3
    assert [agent.status("POST", body) for body in (ping, b"{", b"[]", b"", {"method": "x", "params": 1})] == [400] * 5
    assert agent.status("POST", ping, **{"Content-Type": "text/plain"}) == 415
    assert agent.status("POST", b" " * (MAX_FRAME_BYTES + 1)) == 413
    assert agent.greet().status("POST", ping, **{"MCP-Protocol-Version": "1999"}) == 400
    assert "no directory" in Agent(hub, "/mcp?workspace=relative", "b").call("tools/list")["message"]
    lost = Agent(hub, "/mcp/none")
    assert "there are: one" in lost.call("initialize")["message"] and not lost.headers
    assert hub.token not in (hub.home / "daemon.log").read_text()


def test_a_session_has_its_own_state_its_questions_and_its_news(hub):
    first = Agent(hub, "/mcp/one", elicitation={}).greet()
    second = Agent(hub, f"/mcp?workspace={hub.workspace}").greet()
    first.tool("write")
    mine, other = first.tool("read", env=True), second.tool("one__read")
    assert (mine["counter"], mine["cwd"], mine["env"]["LENT"]) == (1, str(hub.root), "by the shell")
    assert (other["counter"], other["cwd"]) == (0, str(hub.workspace))

    with first.begin("tools/call", name="ask", arguments={"question": QUESTION}).getresponse() as response:
        question = next(events := messages(response))
        assert first.status("POST", {"id": question["id"], "result": {"action": "decline"}}) == 202
        assert "decline" in json.dumps(next(events)["result"])

    first.call("resources/subscribe", uri="fake://new")
    first.tool("touch", uri="fake://new")
    with first.open("GET").getresponse() as stream:
        assert any(each["method"] == "notifications/resources/updated" for each in messages(stream))
        waiting = first.begin("tools/call", name="wait", arguments={"path": str(hub.root / "never")})
        until(lambda: hub.received("tools/call")[-1]["params"]["name"] == "wait")
        first.status("POST", {"method": "notifications/cancelled", "params": {"requestId": 1}})
        with waiting.getresponse() as response:
            assert list(messages(response)) == []
        assert first.status("DELETE") == 200
        stream.read()
    assert first.status("POST", {"id": 1, "method": "ping"}) == 404
    until(lambda: not is_alive(mine["pid"]))


def test_stateless_clients_are_told_apart_by_name_and_url_and_cancel_by_hanging_up(hub):
    agent = Agent(hub, "/mcp/one", "a", elicitation={})
    agent.tool("write")
    others = [Agent(hub, "/mcp/one", "b"), Agent(hub, "/mcp/one?client=2", "a")]
    assert [each.tool("read")["counter"] for each in (agent, *others)] == [1, 0, 0]

    ask = {"name": "ask", "arguments": {"question": QUESTION}}
    asked = agent.call("tools/call", **ask)
    ask |= {"requestState": asked["requestState"]}
    ask |= {"inputResponses": {key: {"action": "decline"} for key in asked["inputRequests"]}}
    assert "unknown" in others[0].call("tools/call", **ask)["message"]
    assert "decline" in json.dumps(agent.call("tools/call", **ask))

    with agent.begin("subscriptions/listen", notifications={"toolsListChanged": True}).getresponse() as stream:
        assert next(messages(stream))["params"]["_meta"][META + "subscriptionId"] == 1
        with closing(agent.begin("tools/call", name="wait", arguments={"path": str(hub.root / "never")})):
            until(lambda: hub.received("tools/call")[-1]["params"]["name"] == "wait")
            assert not hub.received("notifications/cancelled")
        until(lambda: hub.received("notifications/cancelled"))


def test_clients_that_vanish_lose_their_leases_and_one_that_listens_keeps_them(hub):
    hub.configure("hub_idle_timeout_sec = 1", one=hub.one)
    staying = Agent(hub, "/mcp/one").greet()
    with staying.open("GET").getresponse():
        kept = staying.tool("write")["pid"]
        session = Agent(hub, "/mcp/one").greet()
        lost = [session.tool("write")["pid"], Agent(hub, "/mcp/one", "gone").tool("write")["pid"]]
        until(lambda: not any(map(is_alive, lost)))
        assert session.status("GET") == 404 and staying.tool("read")["pid"] == kept
    until(lambda: not is_alive(kept))


def test_the_longest_silent_session_makes_room_unless_all_are_listening(hub):
    agents = [Agent(hub, "/mcp/one").greet() for _ in range(hub_http.MOST_CLIENTS + 1)]
    with ExitStack() as streams:
        assert [streams.enter_context(each.open("GET").getresponse()).status for each in agents[:2]] == [404, 200]
        for each in agents[2:]:
            streams.enter_context(each.open("GET").getresponse())
        assert Agent(hub, "/mcp/one").status("POST", {"id": 1, "method": "initialize", "params": {}}) == 503
        assert [each.status("DELETE") for each in agents] == [404] + [200] * hub_http.MOST_CLIENTS


def test_an_entry_with_the_hubs_own_url_costs_only_itself(hub):
    hub.configure(one=hub.one, loop={"url": hub.url, "http_headers": {"Authorization": f"Bearer {hub.token}"}})
    agent = Agent(hub, "/mcp").greet()
    assert {each["name"].partition("__")[0] for each in agent.call("tools/list")["tools"]} == {"one"}
    assert "contain itself" in json.dumps(agent.call("tools/call", name="loop__one__read"))


def test_the_address_outlasts_the_daemon_until_the_token_is_replaced(hub):
    before, agent = (hub.url, hub.token), Agent(hub, "/mcp/one").greet()
    hub.run("daemon", "stop")
    hub.run("daemon", "start", env={"LENT": "anew"})
    assert agent.status("GET") == 404 and agent.greet().tool("read", env=True)["env"]["LENT"] == "anew"
    learn_address(hub, "one", "--new-token", "-C", str(hub.workspace), env={"LENT": "by the shell"})
    assert hub.url == f"{before[0]}/one?workspace={hub.workspace}"
    assert [agent.status("GET", Authorization=f"Bearer {each}") for each in (before[1], hub.token)] == [401, 404]
    hub.url = before[0]


def test_a_token_is_void_once_its_port_was_taken(tmp_path):
    access = HubAccess(tmp_path)
    access.settle_on(5000)
    assert not access.admits("Bearer ") and access.wanted_port == 0
    header = f"Bearer {access.token(is_new=False)}"
    later = HubAccess(tmp_path)
    assert later.wanted_port == 5000 and later.admits(header)
    later.settle_on(5001)
    assert not later.admits(header) and not HubAccess(tmp_path).admits(header)


def test_a_stream_that_is_not_read_ends():
    stream, frame = hub_http_stream.ResponseStream(), b"x" * (hub_http_stream.MOST_UNREAD_BYTES + 1)
    stream.send(frame)
    assert stream.is_open
    stream.send(frame)
    assert not stream.is_open


def test_a_heavy_call_goes_there_and_back_with_its_own_id(hub):
    rows = [0] * MAX_VALUES * 6
    assert Agent(hub, "/mcp/one", "heavy").tool("read", rows=rows)["arguments"] == {"rows": rows}


def test_a_long_reply_arrives_whole_after_an_event(hub):
    agent, size = Agent(hub, "/mcp/one", elicitation={}).greet(), 3 << 20
    with agent.begin(
        "tools/call", name="ask", arguments={"question": QUESTION, "long": "x" * size}
    ).getresponse() as got:
        stream = messages(got)
        assert agent.status("POST", {"id": next(stream)["id"], "result": {"action": "decline"}}) == 202
        assert len(next(stream)["result"]["structuredContent"]["arguments"]["long"]) == size
