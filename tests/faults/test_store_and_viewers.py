"""A store that fails, and a viewer that stalls."""

import sqlite3
from contextlib import closing

import pytest
from gateway_wire import Viewer
from harness import RefusedError

from moorage.testing import say


def alter_store(world, statement):
    with closing(sqlite3.connect(world.home / "threads.db", timeout=30)) as database, database:
        database.execute(statement)


def test_what_cannot_be_stored_is_never_acknowledged(world):
    app = world.app()
    thread, idle = app.thread(), app.thread()
    turn = app.begin_turn(thread, say("unsaved", hold="gate"))
    app.take("item/agentMessage/delta")
    alter_store(world, "CREATE TRIGGER broken BEFORE INSERT ON events BEGIN SELECT RAISE(ABORT, 'no room'); END")
    world.model.release("gate")
    ended = app.end_of(turn)
    assert ended["status"] == "failed" and "no room" in ended["error"]["message"] and not app.items("agentMessage")
    app.take("thread/closed", threadId=thread)
    with pytest.raises(RefusedError, match=r"threads\.db failed: no room"):
        app.begin_turn(idle, say("refused"))

    alter_store(world, "DROP TRIGGER broken")
    app.turn(idle, say("fine"))
    assert app.call("thread/resume", threadId=thread)["thread"]["turns"][0]["status"] == "interrupted"


@pytest.mark.parametrize("flags", [(), ("--no-daemon",)])
@pytest.mark.parametrize(("damage", "expected"), [("newer", "Upgrade moorage"), ("garbage", "move it aside")])
def test_a_store_that_cannot_be_opened_is_named_and_left_untouched(world, flags, damage, expected):
    path = world.home / "threads.db"
    if damage == "newer":
        alter_store(world, "PRAGMA user_version = 999")
    else:
        path.write_bytes(b"not a database" * 100)
    before = path.read_bytes()
    result = world.run("exec", *flags, "hello")
    assert result.returncode == 1 and str(path) in result.stderr and expected in result.stderr
    assert path.read_bytes() == before


def test_a_stalled_viewer_slows_nobody_and_misses_no_event(world):
    quick, stalled = world.app(), world.app()
    thread = quick.thread()
    stalled.call("thread/resume", threadId=thread)
    stalled.is_reading.clear()
    for letter in "abcdef":
        last = quick.turn(thread, say(*[letter * 10_000] * 100))
    stalled.is_reading.set()
    stalled.end_of(last["id"])
    for method in ("turn/started", "item/started", "item/completed", "turn/completed"):
        assert stalled.all(method) == quick.all(method)
    assert len(stalled.all("item/agentMessage/delta")) < len(quick.all("item/agentMessage/delta"))


def test_a_thread_whose_required_server_is_broken_can_be_renamed_archived_and_deleted_through_the_gateway(world):
    app = world.app()
    app.begin_turn(thread := app.thread(), say("cut off", hold="gate"))
    app.take("item/agentMessage/delta")
    app.process.kill()
    world.kill_daemon()
    world.configure(one={"command": "false", "required": True})
    viewer = Viewer(world)
    assert "one" in viewer.refusal("session.resume", session_id=thread)["detail"]
    for operation, payload in (("rename", {"title": "Old"}), ("archive", {"archived": True}), ("delete", {})):
        info = viewer.call("session.info", session_id=thread)
        fences = {"expected_revision": info["revision"], "expected_generation": info["execution_generation"]}
        request = {"session_id": thread, "request_id": operation, "operation": operation, "payload": payload, **fences}
        assert viewer.call("session.mutate", **request) == viewer.call("session.mutate", **request)
    assert (info["title"], info["archived"], info["status"]) == ("Old", True, "not_loaded")
    assert viewer.refusal("session.info", session_id=thread)["reason"] == "not_found"
