"""An editor beside other clients of the same thread, and across the end of the daemon."""

from acp_editor import PERMISSION, Editor, as_editors, run
from harness import outputs, until

from moorage.testing import call, fake_server, say

ASKING = 'approval_policy = "untrusted"\nsandbox_mode = "danger-full-access"'
COMMAND = "item/commandExecution/requestApproval"


def test_a_turn_outlives_its_editor_and_a_late_joiner_is_asked(world):
    world.configure(ASKING)
    first = Editor(world)
    session = first.new()
    first.begin_prompt(session, run("touch made"), say("finished"))
    first.take(PERMISSION)
    first.process.kill()

    second, third, app = Editor(world), Editor(world), world.app()
    second.open("load", session), third.open("resume", session), app.call("thread/resume", threadId=session)
    asked = third.take(PERMISSION)
    assert "touch made" in str(asked["params"]["toolCall"]["content"])
    second.choose(second.take(PERMISSION), None)
    waiting = second.begin_prompt(session, say("next"))
    second.choose(second.take(PERMISSION), None)  # dismissed twice, and so neither yes nor no
    second.call("session/list")
    assert [card["status"] for card in second.cards() + third.cards()] == ["pending"] * 2

    app.send(id=app.take(COMMAND)["id"], result={"decision": "accept"})
    third.take("$/cancel_request", requestId=asked["id"])
    assert second.stop_reason(waiting) == "end_turn" and second.said().endswith("finishednext")
    assert (world.workspace / "made").exists() and second.cards()[0]["status"] == "completed"
    third.await_update("user_message_chunk", "next")


def test_cancel_and_close_end_only_the_editors_own_prompt(world):
    app, editor = world.app(), Editor(world)
    thread = app.thread()
    editor.open("resume", thread)
    turn = app.begin_turn(thread, say("theirs", hold="a"))
    editor.await_update("agent_message_chunk", "theirs")
    editor.cancel(thread)
    for end in (lambda: editor.cancel(thread), lambda: editor.call("session/close", sessionId=thread)):
        queued = editor.begin_prompt(thread, say("never"))
        editor.await_update("agent_message_chunk", "waits")
        end()
        assert editor.stop_reason(queued) == "cancelled"
    world.model.release("a")
    assert app.end_of(turn)["status"] == "completed" and len(app.history(thread)) == 1

    editor.open("resume", thread)
    running = editor.begin_prompt(thread, say("mine", hold="b"))
    editor.await_update("agent_message_chunk", "mine")
    editor.open("load", thread)
    editor.call("session/close", sessionId=thread)
    assert editor.stop_reason(running) == "cancelled"
    assert [each["status"] for each in app.history(thread)] == ["completed", "interrupted"]

    editor.open("resume", thread)
    running = editor.begin_prompt(thread, say("last", hold="c"))
    editor.await_update("agent_message_chunk", "last")
    app.call("thread/archive", threadId=thread)
    assert editor.stop_reason(running) == "cancelled"
    app.call("thread/unarchive", threadId=thread)
    assert editor.prompt(thread, say("back")) == "end_turn" and editor.said().endswith("back")


def test_an_editor_keeps_its_sessions_and_servers_when_the_daemon_ends(world):
    world.configure(ASKING)
    editor = Editor(world)
    session = editor.new(as_editors("mine", fake_server()))
    running, asked = editor.begin_prompt(session, run("touch made")), editor.take(PERMISSION)
    editor.call("session/list")
    world.kill_daemon()
    assert editor.stop_reason(running) == "max_turn_requests"
    editor.take("$/cancel_request", requestId=asked["id"])
    editor.choose(asked, "accept")
    until(lambda: editor.cards()[0]["status"] == "failed")
    assert "daemon stopped" in editor.said()

    for word in ("killed", "stopped"):
        assert editor.prompt(session, call("mcp__mine__read", {"after": word})) == "end_turn"
        assert word in outputs(world.model.requests[-1])[-1]
        assert world.run("daemon", "stop").returncode == 0
    assert not (world.workspace / "made").exists() and editor.said().count("crashed") == 1
