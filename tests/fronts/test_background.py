"""Commands that outlive their call: one item for viewers, the lists of them, and their ends."""

import json
import shlex
import socket
import sys

from acp_editor import Editor
from gateway_wire import Viewer
from harness import TRUSTED, outputs, texts, until

from moorage.testing import call, say, script

FAILS_LATER = "echo collecting; read line; echo $line FAILED; exit 3"
LISTENS = "import socket, time; s = socket.create_server(('127.0.0.1', 0)); print(s.getsockname()[1]); time.sleep(99)"
SERVER = shlex.join([sys.executable, "-uc", LISTENS])


def begun(line):
    return call("exec_command", {"cmd": line, "yield_time_ms": 0})


def listed(app, thread):
    return app.call("thread/backgroundTerminals/list", threadId=thread)["data"]


def runs(app, thread):
    turns = app.call("thread/read", threadId=thread, includeTurns=True)["thread"]["turns"]
    return [item for turn in turns for item in turn["items"] if item["type"] == "commandExecution"]


def test_a_command_is_one_item_until_its_real_exit(world):
    app = world.app()
    thread = app.thread(**TRUSTED)
    app.turn(thread, begun(FAILS_LATER))
    first_turn, told = app.history(thread)[0]["id"], outputs(world.model.requests[-1])
    [running] = runs(app, thread)
    assert running["status"] == "inProgress" and not app.items("commandExecution")
    assert running["processId"] in [each["item"].get("processId") for each in app.all("item/started")]
    until(lambda: runs(app, thread)[0]["aggregatedOutput"] == "collecting\n")
    early = app.call("thread/fork", threadId=thread)["thread"]["id"]
    assert "stayed with the original thread" in runs(app, early)[0]["aggregatedOutput"]
    viewer = Viewer(world)
    rows = [each for each in viewer.call("session.resume", session_id=thread)["messages"] if each["role"] == "tool"]
    assert [each["status"] for each in rows] == ["running"]

    typing = {"session_id": int(running["processId"]), "chars": "2\n", "yield_time_ms": 30_000}
    app.turn(thread, call("write_stdin", typing))
    [ended] = [each for each in app.all("item/completed") if each["item"]["type"] == "commandExecution"]
    item = ended["item"]
    assert (ended["turnId"], item["id"], item["status"], item["exitCode"]) == (first_turn, running["id"], "failed", 3)
    deltas = app.all("item/commandExecution/outputDelta")
    assert item["aggregatedOutput"] == "".join(each["delta"] for each in deltas) == "collecting\n2 FAILED\n"
    assert {(each["turnId"], each["itemId"]) for each in deltas} == {(first_turn, item["id"])}
    assert viewer.event("tool.complete")["payload"]["exit_code"] == 3
    late = app.call("thread/fork", threadId=thread, lastTurnId=first_turn)["thread"]["id"]
    assert runs(app, thread) == runs(app, late) == [item] and not listed(app, thread)
    app.turn(late, say("The model keeps what it was told."))
    assert outputs(world.model.requests[-1]) == told


def test_commands_are_listed_keep_their_thread_and_are_stopped(world):
    app = world.app()
    thread = app.thread(**TRUSTED)
    app.turn(thread, begun(SERVER), call("exec_command", {"cmd": "nohup setsid sleep 97 >/dev/null 2>&1 &"}))
    until(lambda: listed(app, thread)[0]["outputTail"].strip())
    server, left = listed(app, thread)
    assert server["ports"] == [int(server["outputTail"])] and server["rssKb"] and left["hasExited"] and left["osPid"]
    socket.create_connection(("127.0.0.1", server["ports"][0])).close()
    app.call("thread/unsubscribe", threadId=thread)
    assert server["outputTail"].strip() in world.run("ps").stdout
    assert world.run("ps", "--stop", left["processId"]).returncode == 0 and not world.processes("sleep 97")
    assert "No background command" in world.run("ps", "--stop", left["processId"]).stderr
    viewer = Viewer(world)
    [shown] = viewer.call("session.commands", session_id=thread)["commands"]
    assert shown["tool_call_id"] == server["itemId"]
    assert viewer.call("session.commands.stop", session_id=thread, id=shown["id"]) == {"stopped": True}
    until(lambda: thread not in app.call("thread/loaded/list")["data"])
    stopped, shell = runs(app, thread)
    assert stopped["exitCode"] == 143 and shell["exitCode"] == 0
    assert all("stopped by the user" in each["aggregatedOutput"] for each in (stopped, shell))
    app.call("thread/resume", threadId=thread)
    app.turn(thread, say("ok"))
    assert sum("stopped by the user" in text for text in texts(world.model.requests[-1], "user")) == 2


def test_the_time_limit_a_revert_and_a_crash_end_a_command(world):
    app = world.app()
    thread = app.thread(**TRUSTED, config={"background_unload_delay_secs": 0.05})
    app.turn(thread, begun("sleep 96"))
    app.turn(thread, begun("sleep 95"))
    app.call("thread/revert", threadId=thread, beforeTurnId=app.history(thread)[1]["id"])
    until(lambda: len(listed(app, thread)) == 1)
    app.unload(thread)
    [expired] = runs(app, thread)
    assert expired["exitCode"] == 143 and "after 0.05 s with no client" in expired["aggregatedOutput"]

    app.call("thread/resume", threadId=thread)
    app.turn(thread, call("exec_command", {"cmd": "sleep 92 &"}), begun("sleep 94"))
    until(lambda: "left jobs" in str(runs(app, app.call("thread/fork", threadId=thread)["thread"]["id"])))
    world.kill_daemon()
    app.next(lambda each: "exit code is unknown" in json.dumps(each))
    assert [each["status"] for each in runs(app, thread)] == ["failed", "completed", "failed"]
    assert "left jobs that were ended" in runs(app, thread)[1]["aggregatedOutput"]
    app.turn(thread, say("ok"))
    told = "".join(texts(world.model.requests[-1], "user"))
    assert "with no client" in told and "exit code is unknown" in told and "`sleep 92 &` left jobs" in told


def test_an_editor_has_one_card_that_ends_with_the_command(world):
    editor = Editor(world, "-c", "sandbox_mode=danger-full-access", "-c", "approval_policy=never")
    session = editor.new()
    editor.prompt(session, begun(FAILS_LATER))
    later = Editor(world)
    later.open("load", session)
    later.await_update("tool_call_update", "collecting")
    assert not any(each.get("status") == "completed" for each in editor.updates("tool_call_update"))
    typing = {"session_id": int(listed(world.app(), session)[0]["processId"]), "chars": "2\n", "yield_time_ms": 30_000}
    editor.prompt(session, call("write_stdin", typing))
    for each in (editor, later):
        each.await_update("tool_call_update", "Exited with code 3")
        assert len(each.updates("tool_call")) == 1


def test_exec_ends_with_its_turn_and_takes_its_commands_along(world):
    done = world.run("exec", "--json", "-s", "danger-full-access", script(begun("sleep 93")))
    items = [json.loads(line).get("item", {}) for line in done.stdout.splitlines()]
    assert [each["status"] for each in items if each.get("type") == "command_execution"] == ["in_progress"] * 2
    until(lambda: not world.processes("sleep 93", start=True))
