"""`moorage acp` with one editor: the protocol's rules, and what editors need beyond them."""

import base64
import json

from acp_editor import PERMISSION, ZED, Editor, as_editors, patch, run
from harness import outputs, texts, tool_names, until

from moorage.fronts.acp.methods import PAGE
from moorage.testing import call, fake_server, say

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode()
UNKNOWN = "01900000-0000-7000-8000-000000000000"


def values(result):
    return {option["id"]: option["currentValue"] for option in result["configOptions"]}


def test_sessions_are_opened_listed_forked_closed_and_deleted(world):
    editor = Editor(world)
    assert editor.call("initialize", protocolVersion=2)["protocolVersion"] == 1
    session = editor.new()
    assert editor.all("session/update") == []
    assert "compact" in str(editor.await_update("available_commands_update"))
    assert [each["sessionId"] for each in editor.call("session/list")["sessions"]] == [session]

    plan = call("update_plan", {"plan": [{"step": "Look", "status": "in_progress"}]})
    assert editor.prompt(session, plan, run("echo hello; exit 3"), say("one ", "two", think="hm")) == "end_turn"
    assert editor.said() == "one two" and editor.updates("user_message_chunk") == []
    assert editor.updates("plan")[0]["entries"] == [{"content": "Look", "priority": "medium", "status": "in_progress"}]
    assert editor.updates("usage_update") and editor.updates("session_info_update")[0]["title"].startswith("scripted")

    loader, resumer = Editor(world), Editor(world)
    loader.open("load", session), resumer.open("resume", session)
    assert loader.said() == "one two" and len(loader.updates("user_message_chunk", "agent_thought_chunk", "plan")) == 3
    assert loader.cards() == editor.cards() and editor.cards()[0]["status"] == "failed"
    resumer.await_update("available_commands_update")
    assert resumer.said() == "" and resumer.cards() == []

    fork = editor.open("fork", session)["sessionId"]
    editor.prompt(fork, say("forked"))
    assert "one two" in texts(world.model.requests[-1], "assistant")
    listed = editor.call("session/list", cwd=editor.cwd + "/")["sessions"]
    assert [(each["sessionId"], each["cwd"]) for each in listed] == [(fork, editor.cwd), (session, editor.cwd)]
    assert editor.call("session/list", cwd="/nowhere") == {"sessions": []}
    assert len(world.app().call("thread/list")["data"]) == 2

    for method, target in [("close", session), ("close", session), ("close", "x"), ("delete", fork), ("delete", fork)]:
        assert editor.call(f"session/{method}", sessionId=target) == {}
    assert [each["sessionId"] for each in editor.call("session/list")["sessions"]] == [session]
    for method, params, code in [
        ("session/prompt", {"sessionId": session, "prompt": [{"type": "text", "text": "hi"}]}, -32002),
        ("session/load", {"sessionId": fork, "cwd": editor.cwd, "mcpServers": []}, -32002),
        ("session/fork", {"sessionId": UNKNOWN, "cwd": editor.cwd}, -32002),
        ("session/resume", {"sessionId": "../x", "cwd": editor.cwd}, -32002),
        ("session/new", {"cwd": "relative", "mcpServers": []}, -32602),
        ("session/new", {"cwd": "/nowhere", "mcpServers": []}, -32602),
        ("session/new", {}, -32602),
        ("session/list", {"cursor": "made-up"}, -32602),
        ("session/set_model", {}, -32601),
    ]:
        assert editor.error(method, **params)["code"] == code, method
    editor.cancel("x"), editor.send(method="_unknown", params={}), editor.write(b"{not json")
    assert editor.next(lambda m: m.get("id", 0) is None)["error"]["code"] == -32700
    editor.call("session/list")
    replies = [m for m in editor.seen if "method" not in m and m["id"] is not None]
    assert len(replies) == len([m for m in editor.sent if "id" in m])
    assert {m["jsonrpc"] for m in editor.seen} == {"2.0"}

    forks = [editor.open("fork", session)["sessionId"] for _ in range(PAGE)]
    first = editor.call("session/list")
    second = editor.call("session/list", cursor=first["nextCursor"])
    assert [each["sessionId"] for each in first["sessions"] + second["sessions"]] == [*reversed(forks), session]
    assert "nextCursor" not in second


def test_prompts_take_resources_and_commands_and_always_end_with_a_stop_reason(world):
    editor = Editor(world)
    session = editor.new()
    blocks = [
        {"type": "resource_link", "name": "a b.py", "uri": "file:///src/a%20b.py"},
        {"type": "resource", "resource": {"uri": "file:///src/c.py", "text": "unsaved"}},
        {"type": "image", "mimeType": "image/png", "data": PNG},
    ]
    assert editor.call("session/prompt", sessionId=session, prompt=blocks)["usage"]["totalTokens"] > 0
    assert all(each in json.dumps(world.model.requests[-1]) for each in ("/src/a b.py", "unsaved", PNG))
    for bad in ([], [{"type": "audio", "data": ""}], [{"type": "image", "data": "AAAA"}], [{"type": "video"}]):
        assert editor.error("session/prompt", sessionId=session, prompt=bad)["code"] == -32602

    failed = editor.reply(editor.begin_prompt(session, say("never", fail=[400])))
    assert failed["stopReason"] == "max_turn_requests" and failed["_meta"]["moorage/error"] in editor.said()

    at_once = editor.begin_prompt(session, say("held", hold="a"))
    editor.cancel(session)
    assert editor.stop_reason(at_once) == "cancelled"
    running = editor.begin_prompt(session, run("echo begun; sleep 60"))
    assert "begun" in str(editor.await_update("tool_call_update", "```")["content"])
    editor.send(method="$/cancel_request", params={"requestId": running})
    assert editor.stop_reason(running) == "cancelled" and editor.cards()[-1]["status"] == "failed"
    editor.call("session/list")
    assert editor.seen[-2].get("id") == running

    for text, told in [("/status", session), ("/model big", "is big"), ("/rename A b", "A b"), ("/rename", "empty")]:
        before = len(editor.said())
        reason = "max_turn_requests" if text == "/rename" else "end_turn"
        assert editor.stop_reason(editor.begin_text(session, text)) == reason and told in editor.said()[before:]
    for text, asked in [("/review", "git diff HEAD"), ("/compact the parser", "the parser"), ("/etc is?", "/etc is?")]:
        assert editor.stop_reason(editor.begin_text(session, text)) == "end_turn"
        assert asked in json.dumps(world.model.requests[-1]) and world.model.requests[-1]["model"] == "big"
    assert (editor.cards()[-1]["kind"], editor.cards()[-1]["status"]) == ("think", "completed")
    assert editor.updates("user_message_chunk") == []


def test_modes_say_what_the_thread_does_and_only_a_clear_yes_approves(world):
    world.configure('approval_policy = "never"\nmodel_reasoning_effort = "high"\nprofiles.big.model = "big"')
    editor, note = Editor(world, capabilities=ZED), world.workspace / "note"
    opened = editor.call("session/new", cwd=editor.cwd, mcpServers=[])
    session = opened["sessionId"]
    assert values(opened) == {"mode": "configured", "model": "scripted", "effort": "high"}
    assert opened["modes"]["currentModeId"] == "configured"
    for option, value in {"mode": "ask", "model": "big", "effort": "default"}.items():  # at once, as Zed sends them
        last = editor.begin("session/set_config_option", sessionId=session, configId=option, value=value)
    assert values(editor.reply(last)) == {"mode": "ask", "model": "big", "effort": "default"}
    assert "read-only" in editor.error("session/set_mode", sessionId=session, modeId="other")["message"]

    note.write_text("before\n")
    edit = patch("*** Update File: note", "@@", "-before", "+after")
    for reply, text in [
        (
            {"result": {"outcome": {"outcome": "selected", "optionId": "decline"}, "_meta": {"reason": "keep it"}}},
            "before\n",
        ),
        ({"result": {"outcome": {"outcome": "selected", "optionId": "accept_always"}}}, "before\n"),
        ({"result": {"outcome": {"outcome": "other", "optionId": "accept"}}}, "before\n"),
        ({"result": {}}, "before\n"),
        ({"error": {"code": -32601, "message": "no"}}, "before\n"),
        ({"result": {"outcome": {"outcome": "selected", "optionId": "accept"}}}, "after\n"),
    ]:
        running, asked = editor.begin_prompt(session, edit), editor.take(PERMISSION)
        card = asked["params"]["toolCall"]
        assert (card["title"], card["kind"], editor.cards()[-1]["status"]) == ("Edit note", "edit", "pending")
        assert card["content"] == [{"type": "diff", "path": str(note), "oldText": "before\n", "newText": "after\n"}]
        editor.send(id=asked["id"], **reply)
        assert editor.stop_reason(running) == "end_turn" and note.read_text() == text
    assert [card["status"] for card in editor.cards()] == ["failed"] * 5 + ["completed"]
    assert "declined (keep it)" in outputs(world.model.requests[-1])[0]
    assert "reasoning" not in world.model.requests[-1]

    assert editor.call("session/set_mode", sessionId=session, modeId="accept-edits") == {}
    running = editor.begin_prompt(session, patch("*** Add File: new", "+text"), run("touch made"))
    editor.choose(editor.take(PERMISSION), None)
    assert editor.stop_reason(running) == "cancelled"
    assert sorted(path.name for path in world.workspace.iterdir()) == ["new", "note"]

    editor.call("session/set_mode", sessionId=session, modeId="full-access")
    editor.prompt(session, run(r"printf 'a\033]0;title\007b\n'"), run("cat note"))
    printing, reading = editor.cards()[-2:]
    metas = [each.get("_meta", {}) for each in editor.updates("tool_call_update")]
    assert "".join(meta["terminal_output"]["data"] for meta in metas if "terminal_output" in meta) == "ab\n"
    assert printing["content"][0]["type"] == "terminal" and printing["_meta"]["terminal_exit"]["exit_code"] == 0
    assert (reading["kind"], reading["locations"]) == ("read", [{"path": str(note)}])
    (world.workspace / "dot.png").write_bytes(base64.b64decode(PNG))
    move = patch("*** Update File: note", "*** Move to: moved", "@@", "-after", "+later")
    editor.prompt(
        session,
        move,
        patch("*** Delete File: new"),
        patch("*** Delete File: new"),
        call("view_image", {"path": "dot.png"}),
    )
    assert [(card["title"], card["kind"], card["status"]) for card in editor.cards()[-4:]] == [
        ("Move note to moved", "edit", "completed"),
        ("Delete new", "delete", "completed"),
        ("Apply a patch", "edit", "failed"),
        ("View dot.png", "read", "completed"),
    ]
    assert editor.updates("current_mode_update")[-1]["currentModeId"] == "full-access"


def test_a_session_sees_only_its_own_servers_and_their_secrets_go_nowhere(world):
    editor, secret = Editor(world, capabilities=ZED), "hunter2-is-a-secret"
    mine = as_editors("mine", fake_server(), TOKEN=secret)
    broken = {
        "name": "broken",
        "command": "sh",
        "args": ["-c", "echo $KEY >&2"],
        "env": [{"name": "KEY", "value": secret}],
    }
    first, second = editor.new(mine, broken), editor.new(as_editors("other", fake_server()))
    for session, name in ((first, "mine"), (second, "other")):
        assert editor.prompt(session, call(f"mcp__{name}__write")) == "end_turn"
        assert {each.split("__")[1] for each in tool_names(world.model.requests[-1]) if "__" in each} == {name}
    assert [card["status"] for card in editor.cards()] == ["completed"] * 2
    assert "broken" in str(editor.updates("notice"))
    assert editor.error("session/new", cwd=editor.cwd, mcpServers=secret)["code"] == -32602

    running = editor.begin_prompt(first, call("mcp__mine__ask", {"question": "Name?"}))
    asked = editor.take("elicitation/create", sessionId=first, mode="form")
    editor.send(id=asked["id"], result={"action": "accept", "content": {"text": "Ada"}})
    assert editor.stop_reason(running) == "end_turn" and "Ada" in outputs(world.model.requests[-1])[-1]

    link = {"mode": "url", "message": "Sign in", "url": "http://127.0.0.1/in", "elicitationId": "1"}
    choice = {"type": "string", "enum": ["a"], "enumNames": ["A"]}
    form = {
        "message": "Which?",
        "requestedSchema": {"type": "object", "properties": {"it": choice}, "required": ["it"]},
    }
    editor.call("session/set_mode", sessionId=first, modeId="ask")
    running = editor.begin_prompt(first, *(call("mcp__mine__ask", {"question": each}) for each in (link, form)))
    editor.choose(editor.take(PERMISSION), "accept_for_thread")
    editor.send(id=editor.take("elicitation/create", mode="url", url=link["url"])["id"], result={"action": "decline"})
    asked = editor.take("elicitation/create", mode="form")
    assert asked["params"]["requestedSchema"]["properties"]["it"]["oneOf"] == [{"const": "a", "title": "A"}]
    editor.cancel(first)
    editor.take("$/cancel_request", requestId=asked["id"])
    assert editor.stop_reason(running) == "cancelled" and "decline" in outputs(world.model.requests[-1])[-1]
    editor.call("session/set_mode", sessionId=first, modeId="auto")

    editor.call("session/close", sessionId=first)
    plain = Editor(world)
    plain.open("resume", first)
    plain.prompt(first, call("mcp__mine__ask", {"question": "Name?"}))
    assert "cannot show" in plain.said() and {m.get("method") for m in plain.seen} == {None, "session/update"}

    editor.process.stdin.close(), plain.process.stdin.close()
    until(lambda: not world.servers())
    stored = b"".join(path.read_bytes() for path in world.root.rglob("*") if path.is_file())
    assert secret not in str([editor.seen, plain.seen, editor.process.stderr.read(), stored])


def test_a_missing_key_is_mended_by_the_login_that_initialize_offers(world):
    world.configure(provider='env_key = "LOOPBACK_KEY"')
    editor, plain = Editor(world, capabilities=ZED), Editor(world)
    assert editor.error("session/new", cwd=editor.cwd, mcpServers=[])["code"] == -32000
    for [method] in (editor.greeting["authMethods"], plain.greeting["authMethods"]):
        assert (method["type"], method["args"]) == ("terminal", ["login"])
    assert "moorage login" in plain.error("authenticate", methodId=method["id"])["message"]
    no_keyring = {"PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring"}
    assert world.run("acp", *method["args"], stdin=b"a-key\n", env=no_keyring).returncode == 0
    assert plain.call("authenticate", methodId=method["id"]) == {}
    assert editor.prompt(editor.new(), say("in")) == "end_turn" and editor.said() == "in"
