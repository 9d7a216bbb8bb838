"""codex-acp, which turns an editor's ACP into the app-server's protocol, with moorage as its Codex."""

import json

import pytest
from acp_editor import Editor, run
from harness import App, texts, until
from interop.clients.conftest import CLIENTS

from moorage.testing import call, say, script


class CodexEditor(Editor):
    def __init__(self, world, process):
        App.__init__(self, process)
        self.cwd, self.sent = str(world.workspace), []
        self.call("initialize", protocolVersion=1, clientCapabilities={})


@pytest.fixture
def editor(world, tap, node):
    process = node(CLIENTS / ".bin" / "codex-acp", CODEX_PATH=tap.executable, NO_BROWSER="1")
    world._apps.append(editor := CodexEditor(world, process))
    yield editor
    process.stdin.close()
    until(lambda: process.poll() is not None)
    tap.check()


@pytest.fixture
def session(model, editor):
    """The first prompt has no script, since codex-acp also gives it to a second thread, to get a title."""
    session = editor.new()
    assert editor.stop_reason(editor.begin_text(session, "Hello")) == "end_turn"
    until(lambda: len(model.requests) == 2)
    return session


def test_the_user_decides_in_the_default_mode(world, tap, editor, session):
    for kind in ("reject_once", "allow_once"):
        made = world.outside / kind
        command = run(f"touch {made}", sandbox_permissions="require_escalated", justification="It is outside.")
        prompt = editor.begin_prompt(session, command, say("All", " done."))
        asked = editor.take("session/request_permission")
        assert str(made) in json.dumps(asked["params"]["toolCall"]) and not made.exists()
        editor.choose(asked, next(each["optionId"] for each in asked["params"]["options"] if each["kind"] == kind))
        stop_reason = editor.stop_reason(prompt)
    assert stop_reason == "end_turn" and editor.said().endswith("All done.")
    assert [each.name for each in world.outside.iterdir()] == ["allow_once"]
    turns = [frame["params"] for frame in tap.received() if frame.get("method") == "turn/start"]
    assert {each["approvalsReviewer"] for each in turns if each["threadId"] == session} == {"auto_review"}


def test_plan_writes_nothing_until_it_is_accepted(world, model, editor, session):
    made = world.workspace / "made"
    assert editor.stop_reason(editor.begin_text(session, "/plan")) == "end_turn"
    prompt = editor.begin_prompt(session, run("touch made"), say("<proposed_plan>\n1. Make", " it\n</proposed_plan>\n"))
    asked = editor.take("session/request_permission")
    assert "1. Make it" in json.dumps(asked["params"]["toolCall"]) and not made.exists()
    editor.choose(asked, "implement_plan")
    assert editor.stop_reason(prompt) == "end_turn"
    assert "Implement" in texts(model.requests[-1], "user")[-1]
    assert editor.prompt(session, run("touch made")) == "end_turn" and made.exists()
    assert not any("effort" in each.get("reasoning", {}) for each in model.requests)  # codex-acp asks for "default"


def test_goal_is_worked_on_until_it_is_complete(world, tap, editor, session):
    objective = script(run("touch made"), call("update_goal", {"status": "complete"}), say("All", " done."))
    assert editor.stop_reason(editor.begin_text(session, f"/goal Make it.\n{objective}")) == "end_turn"
    assert (world.workspace / "made").exists() and editor.said().endswith("All done.")
    goals = [frame["params"]["goal"] for frame in tap.sent() if frame.get("method") == "thread/goal/updated"]
    assert (goals[0]["status"], goals[-1]["status"]) == ("active", "complete")
    assert editor.stop_reason(editor.begin_text(session, "/goal clear")) == "end_turn"
    until(lambda: any(frame.get("method") == "thread/goal/cleared" for frame in tap.sent()))
