"""What a client asks of another node is done once, whatever happens to the line or to a lease meanwhile."""

import os
import signal
from contextlib import contextmanager

from gateway_wire import Viewer
from harness import TRUSTED, until
from interop.postgres import query

from moorage.testing import call, fake_server, say

LINES = (
    "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() "
    "AND (query LIKE '%pg_notify%' OR query LIKE 'LISTEN%') ORDER BY backend_start"
)


def lines(cluster, count=2):
    """The server's processes for the nodes' LISTEN connections, the oldest first."""
    return until(lambda: len(found := query(cluster.url, LINES)) == count and [pid for (pid,) in found])


def cut(cluster, pid):
    query(cluster.url, "SELECT pg_terminate_backend($1, 5000)", pid)


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def renew_lease(cluster, name):
    """Ends it, and waits until the node has joined again."""
    [(old,)] = query(cluster.url, "UPDATE moorage_nodes SET expires_at = now() WHERE name = $1 RETURNING id", name)
    until(lambda: query(cluster.url, "SELECT 1 FROM moorage_nodes WHERE name = $1 AND id <> $2", name, old))


def test_calls_answers_and_interrupts_outlast_a_broken_line(cluster):
    a, b = cluster.node("a"), cluster.node("b")
    a.configure(one=fake_server(log=a.log))
    here, there = a.app(), b.app()
    thread = here.thread(sandbox="danger-full-access", approvalPolicy="untrusted")
    there.call("thread/resume", threadId=thread)
    for number in range(2):  # each time the other node's
        waiting = there.begin_tool(thread, "wait", path=str(go := cluster.root / f"go{number}"))
        until(lambda number=number: len(a.received("tools/call")) > number)
        cut(cluster, lines(cluster)[0])
        go.touch()
        there.reply(waiting)
    for _ in range(2):
        turn = there.begin_turn(thread, call("exec_command", {"cmd": "echo >> ran"}), say("on", hold="ever"))
        asked = there.take("item/commandExecution/requestApproval")
        cut(cluster, lines(cluster)[0])
        there.send(id=asked["id"], result={"decision": "accept"})
        there.take("item/agentMessage/delta", turnId=turn)
        for pid in lines(cluster):
            cut(cluster, pid)
        there.call("turn/interrupt", threadId=thread, turnId=turn)
        assert there.end_of(turn)["status"] == "interrupted"
    assert len(a.received("tools/call")) == 2 and (cluster.workspace / "ran").read_text() == "\n\n"

    with frozen(lines(cluster)[1]), frozen(lines(cluster)[0]):
        here.call("thread/unsubscribe", threadId=thread)
        there.unload(thread)
        stale = lines(cluster)
        for pid in stale:
            query(cluster.url, "SELECT pg_terminate_backend($1)", pid)
    until(lambda: cluster.owner(thread) is None)


def test_input_is_taken_once_and_an_interrupt_arrives_though_the_senders_lease_is_lost(cluster):
    a, b = cluster.node("a", 40), cluster.node("b", 3)
    here, there = a.app(), b.app()
    thread = here.thread(**TRUSTED)
    turn = here.begin_turn(thread, say("first", hold="ever"))
    there.call("thread/resume", threadId=thread)
    there.take("item/agentMessage/delta")
    with frozen(a.daemon()["pid"]):
        text = [{"type": "text", "text": "once"}]
        joining = there.begin("turn/start", threadId=thread, input=text)
        steering = there.begin("turn/steer", threadId=thread, expectedTurnId=turn, input=text)
        there.call("thread/list")
        renew_lease(cluster, "b")
    assert there.reply(joining)["turn"]["id"] == there.reply(steering)["turnId"] == turn
    bodies = query(cluster.url, "SELECT body FROM moorage_events")
    assert sum(b'"once"' in body for (body,) in bodies) == 2

    with frozen(line := lines(cluster)[1]):
        there.call("turn/interrupt", threadId=thread, turnId=turn)
        query(cluster.url, "SELECT pg_terminate_backend($1)", line)
        renew_lease(cluster, "b")
    assert there.end_of(turn)["status"] == here.end_of(turn)["status"] == "interrupted"


def test_what_one_node_has_acknowledged_another_shows_without_word_from_it(cluster):
    here, there = Viewer(cluster.node("a", 40)), Viewer(cluster.node("b", 40))
    thread = here.create()
    there.snapshot(thread)
    there.run(thread, say("hi"))
    with frozen(lines(cluster)[0]):
        admission = here.submit(thread, say("unheard"))["admission_id"]
        assert there.call("prompt.receipt", session_id=thread, admission_id=admission)["admission_id"] == admission
        assert there.event("message.complete", admission_id=admission)["payload"]["text"] == "unheard"
        request = here.fenced(thread, "rename", title="Once")
        assert here.call("session.mutate", **request) == there.call("session.mutate", **request)


def test_a_node_that_cannot_open_its_line_logs_the_cause_once_for_each_gap(cluster, postgres):
    a, database = cluster.node("a", lease_seconds=60), cluster.url.rpartition("/")[2]
    a.app()
    cause = f'database "{database}" is not currently accepting connections'

    def refusals():
        return (postgres.directory / "log").read_text().count(cause)

    for gap in (1, 2):
        until(lambda: query(cluster.url, LINES.replace(" OR query LIKE 'LISTEN%'", "")))  # it is open, and has sent
        (line,), enough = lines(cluster, 1), refusals() + 5
        query(postgres.url("postgres"), f"ALTER DATABASE {database} ALLOW_CONNECTIONS false")
        query(postgres.url("postgres"), "SELECT pg_terminate_backend($1, 5000)", line)
        until(lambda: refusals() >= enough)  # noqa: B023
        query(postgres.url("postgres"), f"ALTER DATABASE {database} ALLOW_CONNECTIONS true")
        logged = (a.home / "daemon.log").read_text().splitlines()
        assert [cause in each for each in logged if "line to the other nodes cannot be opened" in each] == [True] * gap
