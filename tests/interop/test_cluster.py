"""Threads on Postgres: any node serves them, and another carries on when theirs is lost."""

import os
import signal
import sys

import pytest
from gateway_wire import Viewer, editors
from harness import TRUSTED, RefusedError, is_alive, outputs, until
from interop.postgres import PASSWORD, query

from moorage.testing import call, fake_server, say, script

SHORT = 3
SLEEPER = call("exec_command", {"cmd": "echo $$ >> ran; exec sleep 300", "yield_time_ms": 30000})


def sleeper(cluster):
    ran = cluster.workspace / "ran"
    return int(until(lambda: ran.exists() and ran.read_text()))


def everything_stored(cluster):
    tables = ("meta", "nodes", "threads", "events", "deletions")
    return repr([query(cluster.url, f"SELECT * FROM moorage_{each}") for each in tables])


def test_a_background_command_is_followed_listed_and_stopped_from_another_node(cluster):
    here, there = cluster.node("a").app(), cluster.node("b").app()
    thread = here.thread(**TRUSTED)
    here.turn(thread, call("exec_command", {"cmd": "echo up; sleep 300", "yield_time_ms": 0}))
    there.call("thread/resume", threadId=thread)
    there.take("item/commandExecution/outputDelta", delta="up\n")
    [listed] = there.call("thread/backgroundTerminals/list", threadId=thread)["data"]
    assert listed["outputTail"].strip() == "up"
    assert there.call("thread/backgroundTerminals/terminate", threadId=thread, processId=listed["processId"])[
        "terminated"
    ]
    assert there.take("item/completed")["params"]["item"]["exitCode"] == 143


def test_a_client_of_another_node_runs_steers_approves_and_interrupts(cluster):
    a, b = cluster.node("a"), cluster.node("b")
    a.configure(one=fake_server())
    here, there = a.app(), b.app()
    thread = here.thread(sandbox="danger-full-access", approvalPolicy="untrusted")
    held = here.begin_turn(thread, say("so ", "far", hold="one"))
    until(lambda: len(here.all("item/agentMessage/delta")) == 2)
    until(lambda: [each["status"]["type"] for each in there.call("thread/list")["data"]] == ["active"])

    there.call("thread/resume", threadId=thread)
    assert there.take("item/agentMessage/delta")["params"]["delta"] == "so far"
    text = [{"type": "text", "text": script(say("a", "b", "c"))}]
    there.call("turn/steer", threadId=thread, expectedTurnId=held, input=text)
    cluster.model.release("one")
    assert there.end_of(held)["status"] == "completed"
    assert "".join(each["delta"] for each in there.all("item/agentMessage/delta")) == "so farabc"

    turn = there.begin_turn(thread, call("exec_command", {"cmd": "touch made"}), SLEEPER)
    for _ in range(2):
        there.send(id=there.take("item/commandExecution/requestApproval")["id"], result={"decision": "accept"})
    pid = sleeper(cluster)
    there.call("turn/interrupt", threadId=thread, turnId=turn)
    assert there.end_of(turn)["status"] == here.end_of(turn)["status"] == "interrupted"
    until(lambda: not is_alive(pid))
    assert (cluster.workspace / "made").exists() and here.history(thread) == there.history(thread)

    assert there.tool(thread)["pid"] == here.tool(thread)["pid"] and not b.servers()
    assert [each["name"] for each in there.call("mcpServerStatus/list", threadId=thread)["data"]] == ["one"]
    with pytest.raises(RefusedError, match="has no turn"):
        there.call("thread/revert", threadId=thread, beforeTurnId="none")
    large = there.call("turn/start", threadId=thread, input=[{"type": "text", "text": "é" * 500_000}])["turn"]["id"]
    assert there.end_of(large) == here.end_of(large)
    until(lambda: "é" * 500_000 in str(cluster.model.requests[-1]))
    assert cluster.owner(thread) == "a"


def test_renaming_archiving_and_deleting_reach_every_node(cluster):
    here, there, far = (cluster.node(name).app() for name in "abc")
    thread = here.thread()
    here.turn(thread, say("hi"))
    there.call("thread/resume", threadId=thread)
    far.call("thread/name/set", threadId=thread, name="Named")
    for app in (here, there, far):
        app.take("thread/name/updated", threadName="Named")
    far.call("thread/archive", threadId=thread)
    for app in (here, there):
        app.take("thread/closed", threadId=thread)
    assert there.call("thread/unarchive", threadId=thread)["thread"]["name"] == "Named"
    for app in (here, there):
        app.call("thread/resume", threadId=thread)
    there.call("thread/delete", threadId=thread)
    here.take("thread/deleted", threadId=thread)
    assert far.call("thread/list")["data"] == [] and not query(cluster.url, "SELECT 1 FROM moorage_events")


def test_a_client_runs_its_own_tool_from_another_node(cluster):
    here, there = cluster.node("a").app(greet=False), cluster.node("b").app(greet=False)
    for app in (here, there):
        app.call("initialize", clientInfo={"name": "t"}, capabilities={"experimentalApi": True})
    thread = here.thread(dynamicTools=[{"name": "look", "description": "Looks.", "inputSchema": {"type": "object"}}])
    there.call("thread/resume", threadId=thread)
    there.turn(thread, say("hi"))
    here.call("thread/unsubscribe", threadId=thread)
    turn = there.begin_turn(thread, call("look"))
    result = {"success": True, "contentItems": [{"type": "inputText", "text": "seen"}]}
    there.send(id=there.take("item/tool/call")["id"], result=result)
    there.end_of(turn)
    assert outputs(cluster.model.requests[-1]) == ["seen"] and cluster.owner(thread) == "a"


@pytest.mark.parametrize("is_watched", [True, False])
def test_a_killed_nodes_turn_is_closed_and_its_queue_goes_on(cluster, is_watched):
    a, b = cluster.node("a", SHORT), cluster.node("b", SHORT)
    for node in (a, b):
        node.configure('sandbox_mode = "danger-full-access"')
    here, there = Viewer(a), Viewer(b)
    thread = here.create()
    first, second = (here.submit(thread, step)["admission_id"] for step in (SLEEPER, say("next")))
    pid = sleeper(cluster)
    if is_watched:
        there.snapshot(thread)
    a.kill_daemon()

    def outcome(admission):
        return there.call("prompt.receipt", session_id=thread, admission_id=admission)["outcome"]

    until(lambda: outcome(second) == "completed")
    assert outcome(first) == "interrupted" and sleeper(cluster) == pid and not is_alive(pid)
    assert f"thread {thread} is taken over" in (b.home / "daemon.log").read_text()
    if is_watched:
        assert there.event("message.complete", admission_id=second)["payload"]["text"] == "next"


def test_a_frozen_nodes_command_is_ended_and_it_writes_nothing_when_it_wakes(cluster):
    a, b = cluster.node("a", SHORT), cluster.node("b", SHORT)
    here, there = a.app(), b.app()
    thread = here.thread(**TRUSTED)
    turn = here.begin_turn(thread, SLEEPER, say("never"))
    pid = sleeper(cluster)
    there.call("thread/resume", threadId=thread)
    os.kill(a.daemon()["pid"], signal.SIGSTOP)
    try:
        waiting = there.begin("turn/start", threadId=thread, input=[{"type": "text", "text": script(say("later"))}])
        assert there.end_of(turn)["status"] == "interrupted" and not is_alive(pid)
        later = there.reply(waiting)["turn"]["id"]
        there.end_of(later)
    finally:
        os.kill(a.daemon()["pid"], signal.SIGCONT)
    assert [here.end_of(each)["status"] for each in (turn, later)] == ["interrupted", "completed"]
    here.turn(thread, say("again"))
    assert [each["text"] for each in here.items("agentMessage")] == ["later", "again"] and cluster.owner(thread) == "b"
    assert "has joined again" in (a.home / "daemon.log").read_text()


def test_a_quick_restart_of_postgres_goes_unnoticed_and_a_long_one_stops_the_turn(cluster, postgres):
    steady, hasty = cluster.node("a", 40), cluster.node("b", SHORT)
    here, there, viewer = steady.app(), hasty.app(), Viewer(hasty)
    kept, lost = here.thread(), there.thread(**TRUSTED)
    going_on, stopped = here.begin_turn(kept, say("whole", hold="one")), there.begin_turn(lost, SLEEPER)
    there.call("thread/resume", threadId=kept)
    pid = sleeper(cluster)
    postgres.stop("immediate")
    try:
        cluster.model.release("one")
        until(lambda: not is_alive(pid))
        with pytest.raises(RefusedError, match="cannot be reached") as refusal:
            there.call("thread/list")
        assert viewer.refusal("session.list")["reason"] == "storage_unavailable"
    finally:
        postgres.start()
    assert here.end_of(going_on)["status"] == there.end_of(going_on)["status"] == "completed"
    assert there.end_of(stopped)["status"] == "interrupted"
    there.turn(lost, say("again"))
    assert PASSWORD not in str(refusal.value) + (hasty.home / "daemon.log").read_text()


def test_a_restarted_daemon_does_not_wait_for_its_own_lease(cluster):
    node = cluster.node("a", 300)
    app = node.app()
    thread = app.thread()
    turn = app.begin_turn(thread, say("cut", hold="one"))
    app.take("item/agentMessage/delta")
    node.kill_daemon()
    assert app.end_of(turn)["status"] == "interrupted"
    app.turn(thread, say("again"))


def test_draining_hands_a_thread_over_between_turns(cluster):
    a, b = cluster.node("a"), cluster.node("b")
    viewer, _ = Viewer(a), Viewer(b)
    thread = viewer.create()
    first, second = (viewer.submit(thread, step)["admission_id"] for step in (say("1", hold="one"), say("2")))
    viewer.event("message.delta")
    drain = a.start("daemon", "drain")
    until(lambda: query(cluster.url, "SELECT 1 FROM moorage_nodes WHERE is_draining"))
    assert cluster.owner(thread) == "a" and drain.poll() is None
    cluster.model.release("one")
    assert drain.wait(30) == 0
    for each in (first, second):
        assert viewer.event("message.complete", admission_id=each)["payload"]["outcome"] == "completed"
    fresh = viewer.create("two")
    assert viewer.run(fresh, say("3"))["text"] == "3" and {cluster.owner(thread), cluster.owner(fresh)} == {"b"}


def test_a_node_that_stops_tells_its_clients_of_a_turn_that_goes_on_elsewhere(cluster):
    a, b = cluster.node("a"), cluster.node("b")
    here, there = a.app(), b.app()
    thread = here.thread()
    there.call("thread/resume", threadId=thread)
    turn = there.begin_turn(thread, say("whole", hold="one"))
    there.take("item/agentMessage/delta")
    b.run("daemon", "stop")
    assert "goes on, on another node" in there.take("warning")["params"]["message"]
    there.take("thread/closed", threadId=thread)
    there.call("thread/resume", threadId=thread)
    cluster.model.release("one")
    assert there.end_of(turn)["status"] == "completed"

    os.kill(a.daemon()["pid"], signal.SIGSTOP)
    try:
        there.begin("turn/start", threadId=thread, input=[{"type": "text", "text": script(say("on its way"))}])
        there.call("thread/list")
        b.run("daemon", "stop")
    finally:
        os.kill(a.daemon()["pid"], signal.SIGCONT)
    there.take("thread/closed", threadId=thread)


def test_a_thread_whose_workspace_no_node_has_is_readable_and_says_why_it_cannot_run(cluster):
    a, b = cluster.node("a"), cluster.node("b")
    (own := cluster.root / "only-on-a").mkdir()
    here, there = a.app(), b.app()
    thread = here.thread(cwd=str(own))
    here.turn(thread, say("hi"))
    here.process.kill()
    a.run("daemon", "stop")
    own.rmdir()
    assert len(there.call("thread/resume", threadId=thread)["thread"]["turns"]) == 1
    with pytest.raises(RefusedError, match=f"no node .* has its workspace, {own}"):
        there.begin_turn(thread, say("no"))
    assert str(own) in there.take("warning")["params"]["message"] and cluster.owner(thread) is None
    there.call("thread/name/set", threadId=thread, name="Moved")
    there.turn(thread, say("yes"), cwd=str(cluster.workspace))
    assert cluster.owner(thread) == "b"


def test_a_thread_goes_to_an_environment_and_an_editors_servers_which_stay_out_of_the_database(cluster):
    a, b, c = (cluster.node(name) for name in "abc")
    for node in (a, b, c):
        node.configure('sandbox_mode = "danger-full-access"')
    first = Viewer(a)
    thread = first.create()
    there = b.app(env={"MINE": "from-the-shell"})
    there.call("thread/resume", threadId=thread)
    there.turn(
        thread, call("exec_command", {"cmd": f"{sys.executable} -c \"import os; print(len(os.environ['MINE']))\""})
    )
    assert outputs(cluster.model.requests[-1])[-1].rstrip().endswith("14") and cluster.owner(thread) == "b"

    editor = Viewer(c)
    editor.mutate(thread, "editor_mcp", mcp_servers=[editors(fake_server(), KEY="from-the-editor")])
    editor.run(thread, call("mcp__notes__read"))
    assert editor.event("tool.complete")["payload"]["status"] == "completed" and cluster.owner(thread) == "c"
    until(lambda: len([each for each in first.all("event") if each["type"] == "message.complete"]) == 2)
    assert "from-the" not in everything_stored(cluster)
