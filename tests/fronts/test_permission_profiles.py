"""What a permission profile denies never reaches the model or a client, by any way."""

import json
import shutil

import pytest
from acp_editor import Editor
from harness import RefusedError, outputs

from moorage.testing import call, say, script

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="Landlock cannot deny a path inside the workspace")

PROFILES = """default_permissions = "p"
permissions.p = { extends = ":workspace", filesystem.":workspace_roots" = { "**/*.env" = "deny", docs = "read" } }
permissions.open = { extends = ":read-only", description = "Reads all" }
"""
OUT = {"sandbox_permissions": "require_escalated", "justification": "It writes elsewhere."}
COMMAND = "item/commandExecution/requestApproval"
READ = call("exec_command", {"cmd": "cat notes sub/prod.env"})


@pytest.fixture
def app(world):
    for name, text in {"sub/prod.env": "SECRET", "notes": "plain", "docs/a": "kept"}.items():
        (world.workspace / name).parent.mkdir(exist_ok=True)
        (world.workspace / name).write_text(text)
    world.configure(PROFILES)
    app = world.app(greet=False)
    app.call("initialize", clientInfo={"name": "test", "version": "1"}, capabilities={"experimentalApi": True})
    return app


def last(world):
    return outputs(world.model.requests[-1])[-1]


def is_kept(world):
    return "plain" in last(world) and "SECRET" not in json.dumps(world.model.requests)


def test_no_tool_document_or_request_reads_a_denied_file(world, app):
    (world.workspace / "AGENTS.md").symlink_to("sub/prod.env")
    (world.workspace / ".agents/skills/a.env").mkdir(parents=True)
    (world.workspace / ".agents/skills/a.env/SKILL.md").write_text("---\nname: a\ndescription: SECRET\n---\n")
    patch = "*** Begin Patch\n*** {}\n*** End Patch"
    steps = [
        call("view_image", {"path": "sub/prod.env"}),
        call("apply_patch", {"input": patch.format("Delete File: sub/prod.env")}),
        call("apply_patch", {"input": patch.format("Add File: docs/a\n+new")}),
        call(
            "exec_command",
            {"cmd": "echo new > docs/a; mv sub/prod.env moved; ln sub/prod.env linked; cat moved linked"},
        ),
    ]
    app.turn(app.thread(approvalPolicy="never"), *steps, READ, say("done"))
    assert all("sandbox does not" in each for each in outputs(world.model.requests[-1])[:3])
    assert is_kept(world) and (world.workspace / "docs/a").read_text() == "kept"
    assert "**/*.env" in json.dumps(world.model.requests[0])

    cat = ["cat", "notes", "sub/prod.env"]
    assert app.call("command/exec", command=cat, sandboxPolicy={"type": "dangerFullAccess"})["stdout"] == "plain"
    assert app.call("command/exec", command=cat, permissionProfile="open")["stdout"] == "plainSECRET"
    found = app.call("fuzzyFileSearch", query="o", roots=[str(world.workspace)])["files"]
    assert "notes" in str(found) and ".env" not in str(found)
    assert "SECRET" not in str(app.call("skills/list"))


def test_a_deny_outlasts_an_approval_a_review_another_mode_and_its_profile(world, app):
    thread = app.thread()
    turn = app.begin_turn(
        thread, call("exec_command", {"cmd": "touch ../outside/made; cat notes sub/*", **OUT}), say("")
    )
    asked = app.take(COMMAND)
    app.send(id=asked["id"], result={"decision": "accept"})
    app.end_of(turn)
    assert "stays denied" in asked["params"]["reason"] and is_kept(world) and (world.outside / "made").exists()

    review = app.call(
        "review/start", threadId=thread, target={"type": "custom", "instructions": script(READ, say("ok"))}
    )
    app.end_of(review["turn"]["id"])
    assert is_kept(world)
    app.turn(thread, READ, say("done"), sandboxPolicy={"type": "dangerFullAccess"})
    assert is_kept(world)

    app.unload(thread)
    world.configure()
    app.call("thread/resume", threadId=thread, permissions=":workspace")
    app.turn(thread, READ, say("done"))
    assert is_kept(world)


def test_a_deny_holds_in_an_editors_full_access_mode(world, app):
    editor = Editor(world)
    session = editor.call("session/new", cwd=editor.cwd, mcpServers=[])["sessionId"]
    editor.call("session/set_mode", sessionId=session, modeId="full-access")
    editor.prompt(session, call("exec_command", {"cmd": "touch ../outside/made"}), READ, say("done"))
    assert is_kept(world) and (world.outside / "made").exists()


def test_a_rule_that_allows_a_command_lifts_no_deny(world, app):
    (world.home / "rules").mkdir()
    (world.home / "rules/mine.rules").write_text('prefix_rule(pattern=["cat"], decision="allow")')
    app.turn(app.thread(), call("exec_command", {"cmd": "cat notes sub/prod.env", **OUT}), say("done"))
    assert is_kept(world) and not app.all(COMMAND)


def test_a_command_is_refused_where_no_sandbox_can_keep_a_deny(world, app):
    app.turn(app.thread(config={"sandbox_backend": "none"}), READ, say("done"))
    assert "permission profile" in last(world) and "plain" not in last(world) and not app.all(COMMAND)


def test_a_client_lists_and_chooses_profiles(world, app):
    listed = app.call("permissionProfile/list")["data"]
    assert listed[3:] == [
        {"id": "open", "description": "Reads all", "allowed": True},
        {"id": "p", "description": None, "allowed": True},
    ]
    opened = app.call("thread/start")
    assert opened["activePermissionProfile"] == {"id": "p", "extends": ":workspace"}
    thread = opened["thread"]["id"]
    with pytest.raises(RefusedError, match="no permission profile 'other'"):
        app.call("thread/settings/update", threadId=thread, permissions="other")
    app.call("thread/settings/update", threadId=thread, permissions="open")
    now = app.take("thread/settings/updated")["params"]["threadSettings"]
    assert (now["activePermissionProfile"]["id"], now["sandboxPolicy"]["type"]) == ("open", "readOnly")
    app.turn(thread, READ, say("done"))
    assert "SECRET" in last(world)


def test_a_resumed_thread_gains_new_denies_and_a_backend_that_cannot_keep_them_says_so(world, app):
    world.configure()
    thread = app.thread(approvalPolicy="never")
    world.configure(PROFILES)
    app.call("thread/resume", threadId=thread)
    app.turn(thread, READ)
    assert is_kept(world)
    for backend in ("landlock", "none"):
        started = app.call("thread/start", config={"sandbox_backend": backend})
        assert (started["sandbox"]["type"], started["approvalPolicy"]) == ("readOnly", "untrusted")
        assert "strictest policies" in app.take("warning", threadId=started["thread"]["id"])["params"]["message"]
