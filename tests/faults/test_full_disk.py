"""A daemon that cannot write says so, acknowledges nothing, and carries on when it can."""

import json
import os
import resource
import signal
import sqlite3
import sys
from contextlib import closing, contextmanager

import pytest
from acp_editor import Editor, run
from gateway_wire import Viewer
from harness import App, RefusedError, is_alive, until

from moorage.testing import fake_server, say

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs prlimit")


def alter_store(world, statement):
    with closing(sqlite3.connect(world.home / "threads.db", timeout=30)) as database, database:
        database.execute(statement)


@contextmanager
def no_room(world):
    """For the daemon, and for a keeper that it starts meanwhile."""
    pid, unlimited = world.daemon()["pid"], resource.RLIM_INFINITY
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, unlimited))
    yield
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))


def test_every_front_is_told_and_works_again_when_there_is_room(world):
    app, editor, viewer = world.app(), Editor(world), Viewer(world)
    world._apps.append(agent := App(world.start("mcp-server")))
    agent.call("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo={"name": "t", "version": "1"})
    thread, session, watched = app.thread(), editor.new(), viewer.create()
    submit = {"session_id": watched, "input_id": "1", "text": "unsaved at first"}
    advice = "Check that its disk has room"
    with no_room(world):
        for refused in (app.thread, editor.new, lambda: app.begin_turn(thread, say("unsaved"))):
            with pytest.raises(RefusedError, match=advice):
                refused()
        assert advice in editor.reply(editor.begin_text(session, "unsaved"))["_meta"]["moorage/error"]
        assert advice in viewer.refusal("prompt.submit", **submit)["detail"]
        result = agent.call("tools/call", name="codex", arguments={"prompt": "unsaved"})
        assert result["isError"] and advice in json.dumps(result)
        result = world.run("exec", "unsaved")
        assert result.returncode == 1 and advice in result.stderr
    assert world.model.requests == []

    app.turn(thread, say("saved"))
    assert editor.prompt(session, say("saved")) == "end_turn"
    admission = viewer.call("prompt.submit", **submit)["admission_id"]
    assert viewer.event("message.complete", admission_id=admission)["payload"]["outcome"] == "completed"
    assert not agent.call("tools/call", name="codex", arguments={"prompt": "saved"}).get("isError")


def test_neither_an_answer_nor_a_queued_input_that_meets_a_full_disk_leaves_its_client_waiting(world):
    app, viewer = world.app(), Viewer(world)
    turn = app.begin_turn(app.thread(approvalPolicy="untrusted"), run("touch ran"))
    asked = app.take("item/commandExecution/requestApproval")
    with no_room(world):
        app.send(id=asked["id"], result={"decision": "accept"})
        assert "has room" in app.end_of(turn)["error"]["message"]
    assert not (world.workspace / "ran").exists()

    session, starts = viewer.create(), "instr(CAST(NEW.body AS TEXT), 'turn_started')"
    alter_store(
        world, f"CREATE TRIGGER full BEFORE INSERT ON events WHEN {starts} BEGIN SELECT RAISE(ABORT, 'full'); END"
    )
    admission = viewer.submit(session, say("late"))["admission_id"]
    assert "waits until its turn can be stored" in viewer.event("session.notice")["payload"]["text"]
    alter_store(world, "DROP TRIGGER full")
    assert viewer.event("message.complete", admission_id=admission)["payload"]["text"] == "late"


def test_the_children_of_a_keeper_that_could_write_no_ledger_end_with_it(world):
    world.configure(one=fake_server(stubborn=True))
    app = world.app()
    with no_room(world):
        app.mcp("tools/call", name="read", arguments={})
        (ledger,) = (world.home / "run").glob("keeper-*")
        assert ledger.read_bytes() == b""
        (keeper,) = world.processes("moorage.process.keeper")
        until(lambda: len(keeper.children(recursive=True)) > 1)
        family = [each.pid for each in keeper.children(recursive=True)]
        os.kill(keeper.pid, signal.SIGKILL)
        until(lambda: not any(map(is_alive, family)))
