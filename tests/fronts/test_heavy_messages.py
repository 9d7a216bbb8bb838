"""Messages that are too heavy for the event loop, from clients and from servers. Many values make a short one heavy."""

import json
import re
import sys
from base64 import b64encode
from contextlib import closing
from pathlib import Path

import pytest
from acp_editor import Editor
from gateway_wire import Viewer
from harness import App, RefusedError, World, outputs
from http_mcp import HttpServer
from pictures import data_url, png

from moorage.cli import relay
from moorage.domain.inputs import MAX_TEXT_BYTES
from moorage.domain.items import Text
from moorage.testing import ScriptedModel, call, fake_server, script
from moorage.wire import bulk
from moorage.wire.bulk import MAX_VALUES
from moorage.wire.codec import MisshapenError, decode

DENSE = [0] * (MAX_VALUES + 1)
LIMIT = "limit of 100,000 values"
HANDSHAKE = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
# It answers a call with the JSON in a file, after a print that lacks its newline, and exits at once.
LAST_WORDS = """
import json, os, sys
for request in map(json.loads, sys.stdin):
    results = {"initialize": %r, "tools/list": {"tools": [{"name": "go", "annotations": {"readOnlyHint": True}}]}}
    if request["method"] == "tools/call":
        print('starting{"jsonrpc":"2.0","id":%%d,%%s}' %% (request["id"], open("answer").read()), flush=True)
        os._exit(0)
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": results.get(request["method"], {})}))
        sys.stdout.flush()
""" % (HANDSHAKE | {"capabilities": {"tools": {}}})


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    root = tmp_path_factory.mktemp("heavy").resolve()
    with ScriptedModel() as model, closing(HttpServer()) as web, closing(World(root, model)) as world:
        brief = {"command": sys.executable, "args": ["-IS", "-c", LAST_WORDS], "cwd": str(world.workspace)}
        exiting = {name: brief | {"env": {"NAME": name}} for name in ("brief", "briefer", "briefest")}
        world.configure(one=fake_server(), web={"url": web.url}, **exiting)
        yield world


def client(world, *arguments, **greeting):
    world._apps.append(started := App(world.start(*arguments)))
    started.call("initialize", **greeting)
    return started


def test_what_follows_a_heavy_request_waits_its_turn(world):
    app = world.app()
    thread = app.thread()
    first = app.begin("thread/name/set", threadId=thread, name="first", unknown=DENSE)
    refused = app.begin("thread/list", cwd=DENSE)
    last = app.begin("thread/name/set", threadId=thread, name="last")
    assert app.reply(first) == app.reply(last) == {}
    with pytest.raises(RefusedError, match=f"{LIMIT}.*cwd"):
        app.reply(refused)
    assert app.call("thread/read", threadId=thread)["thread"]["name"] == "last"


def test_a_long_list_is_refused_unless_it_is_only_passed_on(world):
    app = world.app()
    thread = app.thread()
    with pytest.raises(RefusedError, match="limit of 10,000 members"):
        app.call("turn/start", threadId=thread, input=[{"type": "text", "text": "a"}] * 10_001)
    with pytest.raises(RefusedError, match="limit of 1,000 overrides"):
        app.thread(config={f"key{number}": 1 for number in range(1001)})
    assert app.tool(thread, rows=DENSE[:10_001])["arguments"] == {"rows": DENSE[:10_001]}


def test_every_front_refuses_more_text_than_a_model_could_read(world):
    app, editor, viewer, agent = world.app(), Editor(world), Viewer(world), client(world, "mcp-server", **HANDSHAKE)
    thread, limit, text = app.thread(), "limit of 8 MiB of text", "x" * (MAX_TEXT_BYTES + 1)
    wide = [{"type": "text", "text": "🦀" * (MAX_TEXT_BYTES // 8 + 1)}] * 2
    with pytest.raises(RefusedError, match=limit):
        app.call("turn/start", threadId=thread, input=wide)
    with pytest.raises(RefusedError, match=limit):
        app.call("thread/inject_items", threadId=thread, items=[{"role": "assistant", "content": text}])
    with pytest.raises(RefusedError, match=limit):
        editor.reply(editor.begin_text(editor.new(), text))
    assert limit in str(viewer.refusal("prompt.submit", session_id=viewer.create(), input_id="one", text=text))
    assert limit in str(agent.call("tools/call", name="codex", arguments={"prompt": text}))


def test_much_text_is_refused_undecoded_unless_it_is_base64_or_unread(monkeypatch):
    monkeypatch.setattr(bulk, "MAX_PROSE_BYTES", 200_000)
    prose, image = "a line\n" * 30_000, data_url(1, 200_000)

    def read(**members):
        return decode(bulk.with_skeleton(json.dumps(members).encode()), Text).text

    assert read(type="text", text=image) == image and read(type="text", text="short", unknown=prose) == "short"
    with pytest.raises(MisshapenError, match="MiB of text that is not base64"):
        read(type="text", text=prose)


def test_a_short_request_cannot_name_images_without_end(world):
    (world.workspace / "large.png").write_bytes(png(1, 2_000_000))
    app = world.app()
    with pytest.raises(RefusedError, match="limit of 64 MiB of images"):
        app.call("turn/start", threadId=app.thread(), input=[{"type": "localImage", "path": "large.png"}] * 30)


def test_a_long_image_and_its_result_reach_every_front_whole(world):
    data = b64encode(png(1, 1_100_000)).decode()
    result = {"content": [{"type": "image", "mimeType": "image/png", "data": data}]}
    (world.workspace / "answer").write_text(f'"result":{json.dumps(result)}')
    agent, editor, app = client(world, "mcp-server", **HANDSHAKE), Editor(world), world.app()
    prompt = script(call("mcp__briefest__go"))
    thread = agent.call("tools/call", name="codex", arguments={"prompt": prompt})["structuredContent"]["threadId"]
    (ended,) = (each["msg"] for each in agent.all("codex/event") if each["msg"]["type"] == "mcp_tool_call_end")
    assert ended["result"] == {"Ok": result}
    assert app.history(thread)[0]["items"][1]["result"] == result
    assert app.call("thread/items/list", threadId=thread)["data"][1]["item"]["result"] == result
    editor.call("session/load", sessionId=thread, cwd=str(world.workspace), mcpServers=[])
    shown = [part["content"] for each in editor.all("session/update") for part in _parts(each["update"])]
    assert result["content"][0] in shown


def _parts(update):
    return update.get("content", []) if update["sessionUpdate"].startswith("tool_call") else []


def test_a_heavy_request_that_is_broken_is_refused_with_its_id(world):
    app = world.app()
    app.write(b'{"id":"cut","method":"thread/list","params":{"a":%s' % json.dumps(DENSE).encode())
    with pytest.raises(RefusedError, match="Not valid JSON"):
        app.reply("cut")
    assert "data" in app.call("thread/loaded/list")


@pytest.mark.parametrize("order", [("id", "method", "params"), ("method", "params", "id"), ("params", "id", "method")])
def test_the_relay_knows_a_long_request_by_its_ends(order):
    members = {"id": 7, "method": "m", "params": {"id": 8, "params": {"method": "n", "text": "}" * 300_000, "id": 9}}}
    line = json.dumps({key: members[key] for key in order}).encode()
    assert relay._envelope(line) == {"id": 7, "method": "m", "params": 0}
    assert relay._envelope(line.replace(b'"id": 7', b'"no": 7')) is None


def test_the_mcp_server_refuses_too_many_values_in_a_call(world):
    agent = client(world, "mcp-server", **HANDSHAKE)
    with pytest.raises(RefusedError, match=LIMIT):
        agent.call("tools/call", name="codex", arguments={"prompt": "hi", "config": {"a": DENSE}})
    assert agent.call("ping") == {}


def test_the_gateway_refuses_them_too(world):
    world.app()
    with closing(Viewer(world)) as viewer:
        asked = viewer.begin("session.list", search=DENSE)
        assert LIMIT in viewer.next(lambda message: message.get("id") == asked)["error"]["data"]["detail"]
        assert "sessions" in viewer.call("session.list")


def test_heavy_arguments_and_results_pass_through_the_hub(world):
    agent = client(world, "hub", "one", **HANDSHAKE)
    result = agent.call("tools/call", name="read", arguments={"rows": DENSE, "word": "é"})
    assert result["structuredContent"]["arguments"] == {"rows": DENSE, "word": "é"}


def test_they_pass_through_the_app_server_to_an_http_server(world):
    app = world.app()
    assert app.tool(app.thread(), server="web", rows=DENSE * 6)["arguments"] == {"rows": DENSE * 6}


def test_a_thread_gets_all_of_a_heavy_result_from_a_server_that_then_exits(world):
    blob = {"type": "resource", "resource": {"uri": "a:b", "blob": b64encode(b"\0\1").decode()}}
    result = {"content": [blob], "structuredContent": {"rows": DENSE}}
    (world.workspace / "answer").write_text(f'"result":{json.dumps(result)}')
    app = world.app()
    app.turn(app.thread(), call("mcp__brief__go"))
    assert app.items("mcpToolCall")[0]["result"] == result
    binary, text = map(Path, re.findall(r" is in (\S+)\]", outputs(world.model.requests[-1])[0]))
    assert binary.read_bytes() == b"\0\1"
    assert json.loads(text.read_text().splitlines()[-1]) == {"rows": DENSE}


def test_a_heavy_error_keeps_its_code_and_data(world):
    error = {"code": 7, "message": "No.", "data": {"rows": DENSE}}
    (world.workspace / "answer").write_text(f'"error":{json.dumps(error)}')
    agent = client(world, "hub", "briefer", **HANDSHAKE)
    asked = agent.begin("tools/call", name="go")
    assert agent.next(lambda message: message.get("id") == asked)["error"] == error
