"""Valid but awkward JSON and text, from every side, and then through the store."""

import json
import sys
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from acp_editor import Editor
from gateway_wire import Viewer
from harness import PATIENCE, TRUSTED, App, RefusedError, World, outputs, texts

from moorage.testing import ScriptedModel, call, fake_server, say, script, together
from moorage.wire.codec import MAX_DEPTH
from moorage.wire.jsonrpc import INTERNAL_ERROR


def nested(levels):
    return "[" * levels + "]" * levels


TEXT = "a\0b\u2028c\u2029d\x85e\r\nf\ufeff\U0001f600\x7f\ud83d g\udc00"
KEPT_TEXT = TEXT.replace("\ud83d", "\ufffd").replace("\udc00", "\ufffd")
WRITTEN = (
    f'{{ "big":{10**40},\t"low":{-(10**40)}, "vast":{"9" * 5000}, "far":-1E+400, "near":1e-400,\r'
    f' "zero":-0.0, "":{{"":0}}, "twice":1, "twice":2, {json.dumps(TEXT)}:{json.dumps(TEXT)},'
    f' "long":"{"[" * 100_000}", "deep":{nested(MAX_DEPTH - 8)} }}'
)
MEANT = {"big": 10**40, "low": -(10**40), "vast": sys.float_info.max, "far": -sys.float_info.max, "near": 0.0}
MEANT |= {"zero": -0.0, "": {"": 0}, "twice": 2, KEPT_TEXT: KEPT_TEXT, "long": "[" * 100_000}
MEANT["deep"] = json.loads(nested(MAX_DEPTH - 8))
IDS = [0, -7, 1.5, 2**64, -(10**30), "", "1", KEPT_TEXT, "x" * 10_000]
HANDSHAKE = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": TEXT, "version": TEXT}}


def result_of(structured):
    """The arguments with which `reply` sends that."""
    return {"before": f'{{"structuredContent":{structured},"content":[{{"text":{json.dumps(TEXT)},"type":"text"}}]}}'}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    deep = {"name": "deep", "inputSchema": {"type": "object", "default": json.loads(nested(MAX_DEPTH))}}
    odd = {"name": "odd", "description": TEXT, "inputSchema": {"type": "object", "properties": {"": {}, TEXT: {}}}}
    with ScriptedModel() as model, closing(World(tmp_path_factory.mktemp("awkward").resolve(), model)) as world:
        world.configure(one=fake_server(extra_tools=[deep, odd], instructions=TEXT))
        yield world


def mcp_client(world, *arguments):
    world._apps.append(client := App(world.start(*arguments)))
    client.call("initialize", **HANDSHAKE)
    return client


def check_frames(client, method, space=" \t\r", params=f'{{"extra":{WRITTEN}}}'):
    """Any id comes back, with members in any order, and too deep a request is refused alone."""
    for request_id in IDS:
        members = [f'"params":{params}', f'"method":"{method}"', f'"id"{space}:{json.dumps(request_id)}']
        client.write(f"\ufeff{space}{{{space}{f'{space},{space}'.join(members)}{space}}}\r".encode())
        assert client.reply(request_id) is not None
    for levels in (MAX_DEPTH + 1, 960, 100_000):
        client.write(f'{{"id":2.5,"method":"{method}","params":{{"cursor":{nested(levels)}}}}}'.encode())
        reply = client.next(lambda message: message.get("id") == 2.5)
        assert reply["error"]["code"] != INTERNAL_ERROR
    assert f"at most {MAX_DEPTH} levels" in reply["error"]["message"]


def check_the_end(client):
    """The relay knows that every request has had its reply."""
    client.write(b'{"id":"\\ud800","method":"unknown"}')
    client.next(lambda message: message.get("id") == "\ufffd")
    seen = len(client.seen)
    client.process.stdin.close()
    client.reader.join(PATIENCE)
    assert [message for message in client.seen[seen:] if "error" in message] == []


def test_a_thread_takes_it_from_all_sides_and_every_front_reads_it_back(world):
    app = world.app()
    check_frames(app, "thread/loaded/list")
    thread = app.thread(**TRUSTED, developerInstructions=TEXT)
    app.call("thread/name/set", threadId=thread, name=f"needle {TEXT}")
    deepest = f'{{"a":{nested(MAX_DEPTH - 1)}}}'
    calls = together(
        call("mcp__one__read", "\ufeff" + WRITTEN.replace(", ", ",\r\n  ")),
        call("mcp__one__reply", result_of(WRITTEN)),
        call("mcp__one__reply", result_of(nested(MAX_DEPTH - 1))),
        call("mcp__one__reply", {**result_of("1"), **json.loads(deepest)}),
        *(call("mcp__one__reply", result_of(nested(levels))) for levels in (MAX_DEPTH, 960, 5000)),
        *(call("mcp__one__read", f'{{"a":{nested(levels)}}}') for levels in (MAX_DEPTH, 960, 5000)),
        call("exec_command", {"cmd": r"printf 'a\000b\342\200\250c\355\240\275\377\r\n\357\273\277\360\237\230\200'"}),
        call("update_plan", {"plan": [{"step": TEXT, "status": "pending"}]}),
    )
    prompt = f"{TEXT}\n{script(calls, say(TEXT, think=TEXT))}"
    schema = {"type": "object", "default": json.loads(nested(MAX_DEPTH - 2))}
    started = app.call("turn/start", threadId=thread, input=[{"type": "text", "text": prompt}], outputSchema=schema)
    assert app.end_of(started["turn"]["id"])["status"] == "completed"
    begun = [each["item"]["id"] for each in app.all("item/started")]  # they run side by side, and end in any order
    sent, got, *others = sorted(app.items("mcpToolCall"), key=lambda each: begun.index(each["id"]))
    assert sent["result"]["structuredContent"]["arguments"] == got["result"]["structuredContent"] == MEANT
    assert [each["status"] for each in others] == 2 * ["completed"] + 3 * ["failed"]
    assert all(f"{MAX_DEPTH} levels" in each for each in outputs(world.model.requests[-1])[4:10])
    assert app.items("agentMessage")[-1]["text"] == KEPT_TEXT
    printed = app.items("commandExecution")[0]["aggregatedOutput"]
    assert printed.startswith("a\0b\u2028c\ufffd") and printed.endswith("\r\n\ufeff\U0001f600")
    with pytest.raises(RefusedError, match=f"at most {MAX_DEPTH} levels"):
        app.begin_turn(thread, outputSchema=json.loads(deepest))

    history = app.history(thread)
    app.unload(thread)
    assert app.call("thread/resume", threadId=thread)["thread"]["turns"] == history
    fork = app.call("thread/fork", threadId=thread)["thread"]["id"]
    app.turn(fork, say("Again."))
    assert any(text.startswith(KEPT_TEXT) for text in texts(world.model.requests[-1], "user"))
    assert thread in [each["id"] for each in app.call("thread/list", searchTerm="\U0001f600")["data"]]
    assert app.call("thread/list", searchTerm=f"{TEXT} absent")["data"] == []
    assert thread in world.run("threads", "search", "\U0001f600", "--json").stdout
    assert json.loads(world.run("threads", "export", thread, "--json").stdout)["turns"] == history
    assert "\U0001f600" in world.run("threads", "export", thread).stdout
    check_the_end(app)

    editor = Editor(world)
    check_frames(editor, "session/list")
    editor.open("load", thread)
    assert MEANT in [card.get("rawInput") for card in editor.cards()]
    assert editor.stop_reason(editor.begin_text(thread, f"{TEXT}\n{script(say(TEXT))}")) == "end_turn"
    check_the_end(editor)

    with closing(Viewer(world)) as viewer:
        check_frames(viewer, "session.list", space="\r\n  ", params=json.dumps({"search": TEXT}, indent=2))
        assert json.dumps(MEANT) in json.dumps(viewer.snapshot(thread))
        viewer.call("prompt.submit", session_id=thread, input_id="one", text=f"{TEXT}\n{script(say(TEXT))}")
        assert json.dumps(KEPT_TEXT) in json.dumps(viewer.event("message.complete"))


def test_exec_and_the_agent_as_a_server_pass_it_on(world):
    prompt = f"{KEPT_TEXT}\n{script(call('mcp__one__read', WRITTEN), say(TEXT))}"
    printed = world.run("exec", "--json", "--skip-git-repo-check", stdin=prompt.encode())
    assert printed.returncode == 0 and json.dumps(KEPT_TEXT) in printed.stdout, printed.stderr
    assert json.dumps(MEANT["deep"]) in json.dumps([json.loads(line) for line in printed.stdout.splitlines()])
    client = mcp_client(world, "mcp-server")
    check_frames(client, "ping")
    assert client.call("tools/call", name="codex", arguments={"prompt": prompt})["content"][0]["text"] == KEPT_TEXT
    check_the_end(client)


def test_the_hub_passes_it_both_ways_on_stdio_and_http(world):
    client = mcp_client(world, "hub", "one")
    check_frames(client, "ping")
    asked = f'{{"method":"tools/call","params":{{"arguments":{WRITTEN},"name":"read"}},"id":0.25,"jsonrpc":"2.0"}}'
    client.write(asked.encode())
    assert client.reply(0.25)["structuredContent"]["arguments"] == MEANT
    assert client.call("tools/call", name="reply", arguments=result_of(WRITTEN))["structuredContent"] == MEANT
    check_the_end(client)

    url, token = (word for word in world.run("hub", "--url").stdout.split() if len(word) > 20)
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE)) as connection:

        def post(body):
            connection.request("POST", "/mcp/one", body.encode(), headers)
            with connection.getresponse() as response:
                headers.setdefault("Mcp-Session-Id", response.getheader("Mcp-Session-Id"))
                return json.loads(response.read())

        assert "result" in post(json.dumps({"id": 2**70, "method": "initialize", "params": HANDSHAKE}, indent=2))
        reply = post("\ufeff" + asked.replace(", ", ",\r\n"))
        assert reply["id"] == 0.25 and reply["result"]["structuredContent"]["arguments"] == MEANT
        assert f"at most {MAX_DEPTH} levels" in post(asked.replace(WRITTEN, nested(300)))["error"]["message"]


def test_depth_in_what_a_server_or_a_client_says_on_the_side_costs_only_that_message(world):
    client = mcp_client(world, "hub", "one")
    for levels in (MAX_DEPTH + 1, 900, 960, 5000):
        with pytest.raises(RefusedError, match=f"at most {MAX_DEPTH} levels"):
            client.call("tools/call", name="reply", arguments={"before": f'{{"_meta":{{"a":{nested(levels)}}}}}'})

    def slipped_in(**members):
        """Arguments for `reply`: its line becomes noise, a message with deep params follows, and then a reply."""
        message = json.dumps({"jsonrpc": "2.0", **members, "params": {"data": None}})
        return {"before": "\n" + message.replace("null", nested(300)) + '\n{"result":{"content":[]}'}

    assert client.call("tools/call", name="reply", arguments=slipped_in(method="notifications/message"))
    app = world.app()
    thread = app.thread(sandbox="danger-full-access")
    for text in (json.loads(nested(300)), TEXT):
        request = app.begin_tool(thread, "ask", question=TEXT)
        asked = app.take("mcpServer/elicitation/request")
        assert asked["params"]["message"] == KEPT_TEXT
        app.send(id=asked["id"], result={"action": "accept", "content": {"text": text}})
        answer = app.reply(request)["structuredContent"]["answer"]
        assert answer.get("content") == ({"text": KEPT_TEXT} if text is TEXT else None)
    app.turn(thread, call("exec_command", {"cmd": f"echo {TEXT}", "workdir": TEXT}), call("view_image", {"path": TEXT}))


@pytest.mark.parametrize("api", ["chat", "anthropic"])
def test_the_other_model_apis_carry_it_too(world, api):
    app = world.app("-c", f'model_providers.loopback.wire_api="{api}"')
    calls = together(call("mcp__one__read", WRITTEN), call("mcp__one__read", f'{{"a":{nested(960)}}}'))
    app.turn(app.thread(**TRUSTED), calls, say(TEXT))
    assert [each["result"]["structuredContent"]["arguments"] for each in app.items("mcpToolCall")] == [MEANT]
    assert app.items("agentMessage")[-1]["text"] == KEPT_TEXT
