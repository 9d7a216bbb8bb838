"""A client's own tools, the user's commands, reviews, diffs, reviewers and the experimental gate."""

import json
import re
import subprocess

import pytest
from acp_editor import Editor
from harness import TRUSTED, RefusedError, outputs, texts, tool_names, until

from moorage.domain.builtin_tools import BUILTIN_TOOLS
from moorage.testing import call, fake_server, say, script

LOOKUP = {"name": "lookup", "description": "Finds.", "inputSchema": {"type": "object"}}
TOOLS = [LOOKUP, {"type": "namespace", "name": "ui", "description": "", "tools": [LOOKUP | {"type": "function"}]}]
ESCALATION = call("exec_command", {"cmd": "touch made", "sandbox_permissions": "require_escalated"})


def experimental(world):
    app = world.app(greet=False)
    app.call("initialize", clientInfo={"name": "test"}, capabilities={"experimentalApi": True})
    return app


def patch(*lines):
    return call("apply_patch", {"input": "\n".join(["*** Begin Patch", *lines, "*** End Patch"])})


def test_a_clients_tool_is_run_by_that_client_alone_and_never_hangs(world):
    owner, viewer, plain = experimental(world), experimental(world), world.app()
    thread = owner.thread(dynamicTools=TOOLS)
    for app in (viewer, plain):
        app.call("thread/resume", threadId=thread)
    turn = plain.begin_turn(thread, call("ui__lookup", {"q": 1}), *[call("lookup")] * 4)
    asked = owner.take("item/tool/call", turnId=turn, namespace="ui", tool="lookup", arguments={"q": 1})
    assert owner.seen.index(asked) > owner.seen.index(owner.next(lambda m: "dynamicToolCall" in str(m)))
    owner.send(id=asked["id"], result={"success": True, "contentItems": [{"type": "inputText", "text": "found"}]})
    owner.send(id=owner.take("item/tool/call")["id"], result={})
    owner.take("item/tool/call")
    owner.process.kill()
    viewer.take("item/tool/call")
    viewer.call("thread/unsubscribe", threadId=thread)
    plain.end_of(turn)
    assert [item["success"] for item in plain.items("dynamicToolCall")] == [True, False, False, False, False]
    expected = ["found", "gave no result", "may or may not", "may or may not", "none that can run it"]
    assert [word in said for word, said in zip(expected, outputs(world.model.requests[-1]), strict=True)] == [True] * 5
    assert len(viewer.all("item/tool/call")) == 1 and not plain.all("item/tool/call")

    plain.unload(thread)
    viewer.call("thread/resume", threadId=thread)
    turn = viewer.begin_turn(thread, call("lookup"))
    viewer.take("item/tool/call", turnId=turn)
    viewer.call("turn/interrupt", threadId=thread, turnId=turn)
    assert viewer.end_of(turn)["status"] == "interrupted"


def test_what_cannot_be_done_is_refused_with_the_reason(world):
    app, opted = world.app(greet=False), experimental(world)
    agent = app.call("initialize", clientInfo={"name": "test"})["userAgent"]
    assert agent.startswith("moorage/0.177.3 ")
    thread = app.thread(dynamicTools=None)
    turn = {"threadId": thread, "input": [{"type": "text", "text": "hi"}]}
    for client, method, params, expected in [
        (app, "thread/start", {"dynamicTools": TOOLS}, "thread/start.dynamicTools requires experimentalApi capability"),
        (app, "turn/start", turn | {"permissions": ":read-only"}, "turn/start.permissions requires experimentalApi"),
        (app, "account/login/start", {}, "`account/login/start` is not supported"),
        (opted, "thread/start", {"dynamicTools": [LOOKUP, LOOKUP]}, "has the name of another tool"),
        (opted, "thread/start", {"dynamicTools": [LOOKUP | {"name": "apply_patch"}]}, "has the name of another tool"),
        (opted, "thread/start", {"dynamicTools": [LOOKUP | {"name": "a b"}]}, "needs a name of letters"),
        (opted, "thread/start", {"permissions": "mine"}, "no permission profile 'mine'"),
        (opted, "turn/start", turn | {"collaborationMode": {"mode": "pair"}}, "collaborationMode.mode"),
        (app, "thread/name/set", {"threadId": thread, "name": " "}, "must not be empty"),
        (app, "thread/shellCommand", {"threadId": thread, "command": ""}, "must not be empty"),
        (app, "review/start", {"threadId": thread, "target": {"type": "commit", "sha": "--output=x"}}, "nor an option"),
    ]:
        with pytest.raises(RefusedError, match=expected):
            client.call(method, **params)
    assert opted.call("thread/start", permissions=":read-only")["sandbox"]["type"] == "readOnly"


def test_under_an_automatic_reviewer_an_escalation_is_declined_and_never_sent(world):
    app = world.app()
    opened = app.call("thread/start", approvalsReviewer="auto_review", sandbox="read-only")
    thread = opened["thread"]["id"]
    app.turn(thread, ESCALATION, patch("*** Add File: made", "+x"))
    assert opened["approvalsReviewer"] == "auto_review" and not (world.workspace / "made").exists()
    assert ["no automatic reviewer" in said for said in outputs(world.model.requests[-1])] == [True, True]
    assert not [message for message in app.seen if "method" in message and "id" in message]
    app.begin_turn(thread, ESCALATION, approvalsReviewer="user")
    app.take("item/commandExecution/requestApproval")


def test_the_users_command_runs_unconfined_in_its_own_turn_or_beside_a_running_one(world):
    app = world.app()
    thread, go = app.thread(sandbox="read-only", approvalPolicy="untrusted"), world.root / "go"
    app.call("thread/shellCommand", threadId=thread, command="echo $((6*7)) | tee made")
    assert app.take("turn/completed")["params"]["turn"]["status"] == "completed" and not world.model.requests
    (ran,) = app.items("commandExecution")
    assert (ran["source"], ran["aggregatedOutput"]) == ("userShell", "42\n") and (world.workspace / "made").exists()

    turn = app.begin_turn(thread, say("thinking", hold="busy"))
    app.take("item/agentMessage/delta")
    assert "\n42\n" in texts(world.model.requests[-1], "user")[-2]
    app.call("thread/shellCommand", threadId=thread, command=f"until test -e {go}; do sleep 0.01; done; echo late")
    world.model.release("busy")
    app.take("thread/tokenUsage/updated", turnId=turn)
    go.touch()
    app.end_of(turn)
    assert app.items("commandExecution")[-1]["aggregatedOutput"] == "late\n" and len(world.model.requests) == 1

    app.call("thread/shellCommand", threadId=thread, command="sleep 99", timeoutMs=0)
    app.take("turn/completed")
    assert app.items("commandExecution")[-1]["exitCode"] == 124
    app.call("thread/shellCommand", threadId=thread, command="echo begun; sleep 98")
    turn = app.take("item/commandExecution/outputDelta", delta="begun\n")["params"]["turnId"]
    app.call("turn/interrupt", threadId=thread, turnId=turn)
    until(lambda: not world.processes("sleep 98"))


def test_a_users_command_that_meets_an_interrupt_does_not_fail_the_next_turn(world):
    app = world.app()
    thread = app.thread()
    turn = app.begin_turn(thread, say("thinking", hold="ever"))
    app.take("item/agentMessage/delta")
    params = {"threadId": thread, "turnId": turn, "command": "true"}
    both = [{"id": name, "method": name, "params": params} for name in ("thread/shellCommand", "turn/interrupt")]
    app.write("\n".join(map(json.dumps, both)).encode())
    assert app.end_of(turn)["status"] == "interrupted"
    app.turn(thread, say("next"))


def test_a_review_sees_only_itself_changes_nothing_and_leaves_its_findings(world):
    app = world.app()
    thread = app.thread(approvalPolicy="never")
    app.turn(thread, say("earlier"), effort=app.call("model/list")["data"][0]["defaultReasoningEffort"])
    assert "reasoning" not in world.model.requests[-1]
    steps = script(call("exec_command", {"cmd": "touch made"}), say("One fault."))
    begun = app.call("review/start", threadId=thread, target={"type": "custom", "instructions": steps})
    app.end_of(begun["turn"]["id"])
    request = world.model.requests[-1]
    assert begun["reviewThreadId"] == thread and not (world.workspace / "made").exists()
    assert "review" in request["instructions"] and "apply_patch" not in tool_names(request)
    assert texts(request, "assistant") == [] and app.items("exitedReviewMode")[0]["review"] == "One fault."
    app.turn(thread, say("later"))
    request = world.model.requests[-1]
    assert texts(request, "assistant") == ["earlier", "One fault."] and outputs(request) == []

    begun = app.call("review/start", threadId=thread, target={"type": "baseBranch", "branch": "a b"})
    app.end_of(begun["turn"]["id"])
    assert "merge-base HEAD 'a b'" in texts(world.model.requests[-1], "user")[-1]
    assert app.items("enteredReviewMode")[-1]["review"] == "changes against 'a b'"

    target, more = {"type": "custom", "instructions": script(say("a", hold="it"))}, [{"type": "text", "text": "Go."}]
    turn = app.call("review/start", threadId=thread, target=target)["turn"]["id"]
    for method in ("turn/start", "turn/steer"):
        with pytest.raises(RefusedError, match="cannot steer a review turn"):
            app.call(method, threadId=thread, expectedTurnId=turn, input=more)
    app.call("turn/interrupt", threadId=thread, turnId=turn)
    assert app.begin_turn(thread, say("a", hold="it")) != turn
    app.call("turn/start", threadId=thread, input=more, outputSchema={"type": "object"})
    assert "outputSchema has no effect" in app.take("warning", threadId=thread)["params"]["message"]


HEREDOC = call("exec_command", {"cmd": "apply_patch <<'P'\n*** Begin Patch\n*** Add File: made\n+x\n*** End Patch\nP"})


def begin_review(app, thread, *steps):
    return app.call("review/start", threadId=thread, target={"type": "custom", "instructions": script(*steps)})["turn"][
        "id"
    ]


@pytest.mark.parametrize("mode", ["accept-edits", "full-access"])
def test_a_review_applies_no_patch_in_any_of_an_editors_modes(world, mode):
    editor = Editor(world)
    editor.call("session/set_mode", sessionId=(session := editor.new()), modeId=mode)
    editor.call("session/prompt", sessionId=session, prompt=[{"type": "text", "text": f"/review {script(HEREDOC)}"}])
    assert "no apply_patch" in outputs(world.model.requests[-1])[0] and not (world.workspace / "made").exists()


def test_without_apply_patch_no_patch_runs_through_the_shell(world):
    world.configure('builtin_tools = ["exec_command"]')
    app = world.app()
    app.turn(app.thread(), HEREDOC)
    assert "no apply_patch" in outputs(world.model.requests[-1])[0] and not (world.workspace / "made").exists()


@pytest.mark.parametrize(
    ("step", "method", "reply"),
    [
        (ESCALATION, "item/commandExecution/requestApproval", {"decision": "acceptForSession"}),
        (
            call("mcp__one__write"),
            "mcpServer/elicitation/request",
            {"action": "accept", "_meta": {"persist": "always"}},
        ),
    ],
)
def test_a_review_asks_again_about_what_was_allowed_before(world, step, method, reply):
    world.configure(one=fake_server() | {"default_tools_approval_mode": "writes"})
    app = world.app()
    turn = app.begin_turn(thread := app.thread(), step, step)
    app.send(id=app.take(method, turnId=turn)["id"], result=reply)
    assert app.end_of(turn)["status"] == "completed" and len(app.all(method)) == 1
    turn = begin_review(app, thread, step)
    app.send(id=app.take(method, turnId=turn)["id"], result={"decision": "decline", "action": "decline"})
    app.end_of(turn)
    assert "declined" in outputs(world.model.requests[-1])[0]


@pytest.mark.parametrize("chars", ["x\n", "\x03", "\x04"])
def test_a_review_types_nothing_into_an_earlier_turns_command(world, chars):
    app = world.app()
    app.turn(thread := app.thread(**TRUSTED), call("exec_command", {"cmd": "cat; touch made", "yield_time_ms": 1}))
    running = int(re.search(r"session ID (\d+)", outputs(world.model.requests[-1])[0])[1])
    app.end_of(begin_review(app, thread, call("write_stdin", {"session_id": running, "chars": chars})))
    assert "outside the present sandbox" in outputs(world.model.requests[-1])[0]
    assert not (world.workspace / "made").exists()


def test_a_review_tells_servers_that_they_may_not_write(world):
    key = "codex/sandbox-state-meta"
    world.configure(one=fake_server(capabilities={"experimental": {key: {}}}))
    app = world.app()
    app.turn(thread := app.thread(), call("mcp__one__read"))
    app.end_of(begin_review(app, thread, call("mcp__one__read")))
    app.turn(thread, call("mcp__one__read"))
    states = [item["result"]["structuredContent"]["meta"][key] for item in app.items("mcpToolCall")]
    assert ['"write"' in json.dumps(state) for state in states] == [True, False, True]


def test_every_row_of_the_table_of_built_in_tools_makes_the_tools_that_it_names(world):
    app = world.app()
    for key, row in BUILTIN_TOOLS.items():
        world.configure(f'builtin_tools = ["{key}"]', one=fake_server(capabilities={"resources": {}}))
        app.turn(app.thread())
        offered = [name for name in tool_names(world.model.requests[-1]) if not name.startswith("mcp__")]
        assert offered == [name for name in row.names if name not in ("shell_command", "write_file")]


def test_the_turns_diff_is_one_that_git_can_undo(world):
    before = {"a.txt": "".join(f"{n}\n" for n in range(40)), "old name": "kept\n", "gone": "x", "dos": "a\r\nb\r\n"}
    for name, text in before.items():
        (world.workspace / name).write_bytes(text.encode())
    app = world.app()
    steps = [patch("*** Update File: a.txt", "-2", "+two", "*** Add File: sub/new", "+new", "*** Add File: tmp", "+t")]
    steps += [patch("*** Update File: a.txt", "-35", "+more", "*** Delete File: gone", "*** Delete File: tmp")]
    steps += [patch("*** Update File: old name", '*** Move to: new "name"', "*** Update File: dos", "-b", "+c")]
    app.turn(app.thread(), *steps)
    diffs = [each["diff"] for each in app.all("turn/diff/updated")]
    assert len(diffs) == 3 and diffs[-1].count("@@ -") == 7 and "tmp" not in diffs[-1]
    subprocess.run(["git", "apply", "-R"], input=diffs[-1].encode(), cwd=world.workspace, check=True)
    assert {path.name: path.read_bytes().decode() for path in world.workspace.rglob("*")} == before
