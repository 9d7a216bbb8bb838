"""What the app-server sends is in Codex's shapes."""

import socket

from harness import TRUSTED

from moorage.testing import call, fake_server, say, script


def test_every_frame_fits_the_schema(world, codex_schema):
    world.configure("modle = 1", one=fake_server(), lost={"command": "no-such-program"})
    app = world.app(greet=False)

    def checked(method, shape, **params):
        result = app.call(method, **params)
        codex_schema(f"{shape}Response", result)
        return result

    checked("initialize", "Initialize", clientInfo={"name": "test", "version": "1"})
    thread = checked("thread/start", "ThreadStart", **TRUSTED | {"approvalPolicy": "on-request"})["thread"]["id"]
    steps = [call("mcp__one__ask", {"question": "?", "progress": "busy"}), call("mcp__one__exit")]
    steps += [call("shell_command", {"command": "echo hi"}), say("one", "two", fail=[500], hold="forever")]
    turn = app.begin_turn(thread, *steps)
    app.send(id=app.take("mcpServer/elicitation/request")["id"], result={"action": "accept", "content": {}})
    app.take("item/agentMessage/delta")
    checked("turn/start", "TurnStart", threadId=thread, input=[{"type": "image", "url": "data:image/png;base64,"}])
    checked("thread/resume", "ThreadResume", threadId=thread)
    checked("turn/interrupt", "TurnInterrupt", threadId=thread, turnId=turn)
    app.end_of(app.begin_turn(thread, say(fail=[400])))
    checked("thread/fork", "ThreadFork", threadId=thread, sandbox="workspace-write")
    checked("thread/read", "ThreadRead", threadId=thread, includeTurns=True)
    checked("thread/list", "ThreadList")
    checked("mcpServer/tool/call", "McpServerToolCall", threadId=thread, server="one", tool="read")
    checked("mcpServerStatus/list", "ListMcpServerStatus")
    enablement = {"mcp_connection_sharing": True}
    checked("experimentalFeature/enablement/set", "ExperimentalFeatureEnablementSet", enablement=enablement)
    checked("thread/unsubscribe", "ThreadUnsubscribe", threadId=thread)
    app.take("thread/closed")

    sent = [message for message in app.seen if "method" in message]
    assert len({message["method"] for message in sent}) >= 17
    for message in sent:
        codex_schema("ServerRequest" if "id" in message else "ServerNotification", message)


def test_tools_approvals_and_compaction_fit_the_schema(world, codex_schema):
    world.configure(one=fake_server())
    (world.workspace / "old").write_text("one\n")
    patch = "*** Begin Patch\n*** Add File: a\n+a\n*** Update File: old\n*** Move to: new\n-one\n+two\n*** End Patch"
    app = world.app()
    thread = app.thread(approvalPolicy="untrusted")
    steps = [call("exec_command", {"cmd": "sleep 99", "yield_time_ms": 0}), call("apply_patch", {"input": patch})]
    steps += [call("mcp__one__write"), call("view_image", {"path": "a"})]
    turn = app.begin_turn(thread, *steps, call("update_plan", {"plan": [{"step": "a", "status": "in_progress"}]}))
    for reply in ({"decision": "accept"}, {"decision": "accept"}, {"action": "decline"}):
        app.send(id=app.next(lambda message: "method" in message and "id" in message)["id"], result=reply)
    app.end_of(turn)
    listed = app.call("thread/backgroundTerminals/list", threadId=thread)
    codex_schema("ThreadBackgroundTerminalsListResponse", listed)
    process = listed["data"][0]["processId"]
    app.turn(thread, call("write_stdin", {"session_id": int(process), "yield_time_ms": 0}))
    stopped = app.call("thread/backgroundTerminals/terminate", threadId=thread, processId=process)
    codex_schema("ThreadBackgroundTerminalsTerminateResponse", stopped)
    codex_schema("ThreadCompactStartResponse", app.call("thread/compact/start", threadId=thread))
    app.take("turn/completed")
    codex_schema("ThreadReadResponse", app.call("thread/read", threadId=thread, includeTurns=True))

    assert len({params["item"]["type"] for params in app.all("item/completed")}) == 7 and app.all("turn/plan/updated")
    for message in (message for message in app.seen if "method" in message):
        codex_schema("ServerRequest" if "id" in message else "ServerNotification", message)


def test_the_history_methods_and_the_other_kinds_of_turn_fit_the_schema(world, codex_frame):
    app, methods = world.app(greet=False), {}

    def ask(method, **params):
        methods[request_id := app.begin(method, **params)] = method
        return app.reply(request_id)

    def run(method, **params):
        ask(method, threadId=thread, **params)
        return app.take("turn/completed")["params"]["turn"]["id"]

    ask("initialize", clientInfo={"name": "test", "version": "1"}, capabilities={"experimentalApi": True})
    thread = ask("thread/start", dynamicTools=[{"name": "look", "description": "", "inputSchema": {}}])["thread"]["id"]
    patch = call("apply_patch", {"input": "*** Begin Patch\n*** Add File: a\n+a\n*** End Patch"})
    ask("turn/start", threadId=thread, input=[{"type": "text", "text": script(call("look", think="hm"), patch)}])
    content = [{"type": "inputText", "text": "a"}, {"type": "inputImage", "imageUrl": "data:image/png;base64,"}]
    app.send(id=app.take("item/tool/call")["id"], result={"success": True, "contentItems": content})
    app.take("turn/completed")
    run("review/start", target={"type": "uncommittedChanges"})
    last = run("thread/shellCommand", command="echo hi")
    ask("thread/inject_items", threadId=thread, items=[{"role": "user", "content": "more"}])
    ask("thread/name/set", threadId=thread, name="Named")
    ask("thread/resume", threadId=thread, excludeTurns=True, initialTurnsPage={"itemsView": "full"})
    ask("thread/fork", threadId=thread, ephemeral=True, beforeTurnId=last)
    for method in ("loaded/list", "list", "turns/list", "items/list", "revert", "archive", "unarchive", "delete"):
        ask(f"thread/{method}", threadId=thread, beforeTurnId=last)
    app.take("thread/deleted")
    assert {"turn/diff/updated", "item/reasoning/summaryPartAdded"} <= {each.get("method") for each in app.seen}
    for frame in app.seen:
        codex_frame(frame, methods.get(frame.get("id")))


def test_the_question_about_a_host_fits_the_schema(world, codex_schema):
    app = world.app()
    with socket.create_server(("127.0.0.2", 0)) as server:
        fetch = call("exec_command", {"cmd": f"curl -sS https://127.0.0.2:{server.getsockname()[1]}"})
        turn = app.begin_turn(app.thread(), fetch)
        asked = app.take("item/commandExecution/requestApproval")
        codex_schema("ServerRequest", asked)
        codex_schema("CommandExecutionRequestApprovalResponse", {"decision": asked["params"]["availableDecisions"][2]})
        app.send(id=asked["id"], result={"decision": "decline"})
        assert app.end_of(turn)["status"] == "completed"
