"""The MCP servers that an editor gives a thread."""

from gateway_wire import Viewer, editors
from harness import outputs, tool_names, until, wrapped

from moorage.testing import call, fake_server, say

SECRET = "plainword"
PLAIN = {"name": "plain", "inputSchema": {"type": "object"}}


def test_they_run_while_the_thread_is_in_use_and_a_change_is_announced_once(world):
    viewer = Viewer(world)
    session = viewer.create(editor={"mcp_servers": [editors(fake_server(extra_tools=[PLAIN]))]})
    other = viewer.create("other")
    viewer.run(session, call("mcp__notes__plain"), call("mcp__notes__unlock"))
    (held,) = world.servers()
    for _ in range(2):
        viewer.run(session, say("hi"))
    assert "mcp__notes__unlocked" in tool_names(world.model.requests[-1]) and world.servers() == [held]
    changes = [
        each["payload"]["mcp_servers"] for each in viewer.all("event") if each["type"] == "session.tools_changed"
    ]
    assert changes == [["notes"]]
    viewer.run(other, say("hi"))
    assert not any("notes" in name for name in tool_names(world.model.requests[-1]))

    viewer.event("message.delta", admission_id=viewer.submit(session, say("slow", hold="turn"))["admission_id"])
    viewer.close()
    assert world.servers() == [held]
    world.model.release("turn")
    until(lambda: not world.servers())
    viewer = Viewer(world)
    viewer.call("session.resume", session_id=session, editor={"mcp_servers": []})
    viewer.run(session, call("mcp__notes__read"))
    assert '"pid"' in outputs(world.model.requests[-1])[-1]


def test_their_specification_is_stored_nowhere_and_is_asked_for_again_after_a_restart(world):
    broken = wrapped(fake_server(), 'echo "failed with $MINE" >&2; exit 1')
    remote = {"type": "http", "name": "far", "url": f"http://127.0.0.1:1/{SECRET}", "headers": []}
    servers = [editors(fake_server(), MINE=SECRET), editors(broken, "broken", MINE=SECRET), remote]
    viewer = Viewer(world)
    session = viewer.create(editor={"mcp_servers": servers})
    assert viewer.run(session, call("mcp__notes__read"))["outcome"] == "completed"
    assert "'broken'" in str(viewer.all("event")) and "'far'" in str(viewer.all("event"))
    bad = viewer.refusal("session.resume", session_id=session, editor={"mcp_servers": SECRET})
    changed = viewer.refusal("session.resume", session_id=session, editor={"mcp_servers": servers[:1]})
    assert (bad["reason"], changed["reason"]) == ("invalid_params", "acp_mcp_policy_conflict")
    shown = str(viewer.seen) + world.run("ps", "--json").stdout
    world.kill_daemon()
    stored = b"".join(path.read_bytes() for path in world.home.rglob("*") if path.is_file())
    assert SECRET not in shown and SECRET.encode() not in stored and b"FAKE_MCP_OPTIONS" not in stored

    viewer = Viewer(world)
    viewer.snapshot(session)
    viewer.run(session, say("hi"))
    assert "Open the thread in the editor again" in viewer.event("session.notice")["payload"]["text"]
    viewer.call("session.resume", session_id=session, editor={"mcp_servers": servers[::-1]})
    viewer.run(session, say("hi"))
    assert "mcp__notes__read" in tool_names(world.model.requests[-1])


def test_the_policy_and_the_configuration_can_have_their_tools_asked_about(world):
    viewer = Viewer(world)
    for index, settings in enumerate(
        [
            {"top": 'approval_policy = "untrusted"'},
            {"top": 'editor_tools_approval_mode = "prompt"'},
            {"notes": {"default_tools_approval_mode": "prompt"}},
        ]
    ):
        world.configure(**settings)
        session = viewer.create(str(index), editor={"mcp_servers": [editors(fake_server(extra_tools=[PLAIN]))]})
        viewer.submit(session, call("mcp__notes__plain"))
        assert viewer.event("approval.request", session_id=session)["payload"]["command"] == "notes.plain"
    assert "warning" not in world.run("ps").stderr


def test_an_adopted_entry_runs_without_a_relay(world):
    server = fake_server()
    words = ["hub", "--name", "notes", "--env", *server["env"], "--", server["command"], *server["args"]]
    viewer = Viewer(world)
    session = viewer.create(editor={"mcp_servers": [editors(server | {"command": "/gone/moorage", "args": words})]})
    viewer.run(session, call("mcp__notes__read"))
    assert '"pid"' in outputs(world.model.requests[-1])[-1]
