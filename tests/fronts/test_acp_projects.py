"""What an editor brings to a session: its user's servers, their logins, and its other folders."""

import json
import re
import shlex
from contextlib import closing

import pytest
from acp_editor import ZED, Editor, as_editors, patch
from gateway_wire import Viewer
from harness import outputs, texts, tool_names
from oauth_wire import Service, log_in

from moorage.testing import call, fake_server, say, script

SECRET = "plainword"
IN_A_FILE = 'mcp_oauth_credentials_store = "file"'


def remote(name, url, **headers):
    return {"type": "http", "name": name, "url": url, "headers": [{"name": n, "value": v} for n, v in headers.items()]}


def offered(world):
    return {each.split("__")[1] for each in tool_names(world.model.requests[-1]) if "__" in each}


def warnings(editor):
    return "\n".join(each.get("description", each["title"]) for each in editor.updates("notice"))


def is_reply(message, request):
    return "method" not in message and message["id"] == request


@pytest.fixture
def service():
    with closing(Service()) as service:
        yield service


@pytest.mark.parametrize("how", ["new", "load", "resume", "fork"])
def test_unusable_entries_are_left_out_by_name_and_displace_nothing(world, http, how):
    url = http().url
    world.configure(empty={"url": url}, gone={"url": url})
    good = remote("good", url)
    entries = [
        remote("empty", ""),
        good,
        good | {"url": f"{url}/{SECRET}"},
        {"name": "mapped", "command": "x", "env": {"TOKEN": SECRET}},
        {"name": "typed", "type": SECRET, "url": url},
        {"name": "huge", "command": "x", "args": [SECRET * 10_000]},
        SECRET,
        {"name": "gone", "command": f"/nowhere/{SECRET}"},
    ]
    editor = Editor(world, capabilities=ZED)
    earlier = {} if how == "new" else {"sessionId": editor.new()}
    session = (earlier | editor.call(f"session/{how}", cwd=editor.cwd, mcpServers=entries, **earlier))["sessionId"]
    assert editor.prompt(session, call("mcp__empty__read"), call("mcp__gone__read")) == "end_turn"
    assert [card["status"] for card in editor.cards()] == ["completed"] * 2
    assert offered(world) == {"empty", "good", "gone"}
    said = warnings(editor)
    named = re.findall(r"server (\S+|number \d) is left out", said)
    assert named == ["'good'", "'mapped'", "'huge'", "number 7"]
    assert "servers 'empty', 'typed' are left out" in said and "'gone' is not found" in said
    assert SECRET not in json.dumps(editor.seen)


def test_servers_over_the_limit_are_named_and_the_rest_outlive_the_daemon(world, http):
    url, editor = http().url, Editor(world, capabilities=ZED)
    session = editor.new(remote("bad", ""), *(remote(f"s{number}", url) for number in range(18)))
    editor.await_update("notice", "servers 's16', 's17' are left out")
    world.kill_daemon()
    editor.await_update("available_commands_update")
    editor.await_update("available_commands_update")
    assert editor.prompt(session, say("hi")) == "end_turn"
    assert offered(world) == {f"s{number}" for number in range(16)}


def test_the_gateway_leaves_out_unusable_entries_too(world):
    def warned_of(name):
        return viewer.next(lambda m: "session.notice" in str(m) and f"'{name}' is left out" in str(m))

    viewer, good = Viewer(world), as_editors("good", fake_server())
    session = viewer.create(editor={"mcp_servers": [good, remote("a", "")]})
    warned_of("a")
    viewer.call("session.resume", session_id=session, editor={"mcp_servers": [remote("b", ""), good]})
    warned_of("b")
    for name, operation in (("c", "editor_mcp"), ("d", "branch")):
        viewer.mutate(session, operation, mcp_servers=[good, remote(name, "")])
        warned_of(name)
    viewer.run(session, say("hi"))
    assert offered(world) == {"good"}


@pytest.mark.parametrize(
    ("entry", "path", "headers", "sent"),
    [
        ({"bearer_token_env_var": "TOKEN"}, "", {}, "Bearer configured"),
        ({"bearer_token_env_var": "TOKEN"}, "/", {"Authorization": "Bearer "}, "Bearer configured"),
        ({"http_headers_helper": """echo '{"Authorization": "printed"}'"""}, "", {}, "printed"),
        ({"bearer_token_env_var": "TOKEN"}, "", {"Authorization": "Bearer own"}, "Bearer own"),
        ({"bearer_token_env_var": "TOKEN"}, "/other", {}, None),
    ],
)
def test_configured_credentials_go_only_to_the_same_name_and_url(world, http, entry, path, headers, sent):
    server = http()
    world.configure(gh={"url": server.url, **entry})
    editor = Editor(world, env={"TOKEN": "configured"})
    session = editor.new(remote("gh", server.url + path, Extra="kept", **headers), remote("other", server.url))
    editor.prompt(session, call("mcp__gh__read"), call("mcp__other__read"))
    calls = [(each["headers"]["authorization"], each["headers"]["extra"]) for each in server.seen("tools/call")]
    assert calls == [(sent, "kept"), (None, None)]


def test_a_configured_login_serves_the_editors_namesake(world, service):
    world.configure(IN_A_FILE, one={"url": service.url})
    editor = Editor(world, capabilities=ZED)
    session = editor.new(remote("one", service.url + "/"))
    editor.prompt(session, say("hi"))
    assert "Run `moorage mcp login one`" in warnings(editor)
    service.store_login(world.home)
    assert world.run("mcp", "restart", "one").returncode == 0
    editor.prompt(session, call("mcp__one__read"))
    assert "ada" in outputs(world.model.requests[-1])[-1]


@pytest.mark.parametrize("has_namesake", [False, True])
def test_the_advised_login_brings_an_editors_server_to_its_session(world, service, http, has_namesake):
    world.configure(IN_A_FILE, **({"linear": {"url": http().url}} if has_namesake else {}))
    assert "Open a thread in the editor" in world.run("mcp", "login", "linear", "--editor").stderr
    editor = Editor(world, capabilities=ZED)
    session = editor.new(remote("linear", service.url))
    editor.prompt(session, say("hi"))
    advice = shlex.split(re.search("Run `(.*?)`", warnings(editor))[1])
    assert advice == ["moorage", "mcp", "login", "linear", "--editor"]
    log_in(world, *advice[4:] * has_namesake, "--no-browser", name="linear")
    editor.prompt(session, call("mcp__linear__read"))
    assert "ada" in outputs(world.model.requests[-1])[-1]
    assert "Logged out of 'linear'" in world.run("mcp", "logout", "linear").stdout


def test_a_refused_key_asks_the_editor_for_a_login(world):
    editor = Editor(world)
    session = editor.new()
    text = script(say("hi", fail=[401]))
    error = editor.error("session/prompt", sessionId=session, prompt=[{"type": "text", "text": text}])
    assert error["code"] == -32000 and "answered 401" in error["message"] and "moorage login" in error["message"]
    assert editor.prompt(session, say("hi", fail=[403])) == "max_turn_requests"


def test_other_folders_are_writable_for_as_long_as_the_editor_lists_them(world):
    def may_write(name):
        request = editor.begin_prompt(session, patch(f"*** Add File: {world.outside / name}", "+text"))
        first = editor.next(lambda m: m.get("method") == "session/request_permission" or is_reply(m, request))
        if "method" in first:
            editor.cancel(session)
            editor.reply(request)
        return (world.outside / name).exists()

    editor, missing = Editor(world, capabilities=ZED), str(world.root / "missing")
    assert editor.greeting["agentCapabilities"]["sessionCapabilities"]["additionalDirectories"] == {}
    assert editor.error("session/new", cwd=editor.cwd, additionalDirectories=["relative"])["code"] == -32602
    project = {"cwd": editor.cwd, "additionalDirectories": [str(world.outside), missing]}
    session = editor.call("session/new", **project)["sessionId"]
    assert may_write("new") and f"{missing} is left out" in warnings(editor)
    assert str(world.outside) in texts(world.model.requests[-1], "user")[0]
    for mode, is_writable in (("read-only", False), ("accept-edits", True)):
        editor.call("session/set_mode", sessionId=session, modeId=mode)
        assert may_write(mode) == is_writable
    for how in ("load", "resume", "fork"):
        session = editor.open(how, session).get("sessionId", session)
        assert not may_write(f"{how}-without")
        session = editor.call(f"session/{how}", sessionId=session, **project).get("sessionId", session)
        assert may_write(how)
