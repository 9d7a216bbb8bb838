"""A thread's way from node to node: no claim is left behind, and it goes only where it can run."""

from contextlib import suppress
from pathlib import Path

import pytest
from gateway_wire import Viewer
from harness import RefusedError, outputs, until, wrapped
from interop.postgres import query

from moorage.testing import call, fake_server, say

BWRAP = Path(__file__).resolve().parents[2] / ".interop" / "conda" / "bin" / "bwrap"
LOOK = {"name": "look", "description": "Looks.", "inputSchema": {"type": "object"}}


def experimental(node):
    app = node.app(greet=False)
    app.call("initialize", clientInfo={"name": "t"}, capabilities={"experimentalApi": True})
    return app


def outcome(viewer, thread, admission):
    return viewer.call("prompt.receipt", session_id=thread, admission_id=admission)["outcome"]


def drain(node):
    assert node.run("daemon", "start").returncode == node.run("daemon", "drain").returncode == 0


def test_draining_leaves_no_claim_on_a_thread_that_is_unloaded_as_it_is_handed_over(cluster):
    a, b = cluster.node("a"), cluster.node("b")
    here, there, app = Viewer(a), Viewer(b), a.app()
    threads = [here.create(str(number)) for number in range(6)]
    for thread in threads:
        here.submit(thread, say("1", hold="all"))
    queued = {thread: here.submit(thread, say("2"))["admission_id"] for thread in threads}
    for thread in threads:
        here.call("session.detach", session_id=thread, subscription_id=here.snapshot(thread)["subscription_id"])
    fleeting = app.begin_turn(app.thread(ephemeral=True), say("3", hold="last"))
    draining = a.start("daemon", "drain")
    until(lambda: query(cluster.url, "SELECT 1 FROM moorage_nodes WHERE is_draining"))
    cluster.model.release("all")
    until(lambda: all(outcome(there, *each) == "completed" for each in queued.items()))
    assert draining.poll() is None
    cluster.model.release("last")
    assert app.end_of(fleeting)["status"] == "completed" and draining.wait(30) == 0


def test_a_node_gives_up_a_claim_that_it_does_not_know_of(cluster):
    here, there = cluster.node("a").app(), cluster.node("b").app()
    thread = here.thread()
    here.turn(thread, say("hi"))
    here.unload(thread)
    query(cluster.url, "UPDATE moorage_threads SET owner = (SELECT id FROM moorage_nodes WHERE name = 'a')")
    there.call("thread/resume", threadId=thread)
    there.turn(thread, say("again"))
    assert cluster.owner(thread) == "b"


def test_a_clients_tool_is_found_after_its_thread_has_left_a_node_and_come_back(cluster):
    a, b = cluster.node("a"), cluster.node("b")
    maker, viewer = experimental(a), Viewer(a)
    thread = maker.thread(dynamicTools=[LOOK])
    maker.turn(thread, say("hi"))
    maker.unload(thread)
    viewer.snapshot(thread)
    there = experimental(b)
    there.call("thread/resume", threadId=thread)
    until(lambda: cluster.owner(thread) == "b")
    drain(b)
    turn = there.begin_turn(thread, call("look"))
    result = {"success": True, "contentItems": [{"type": "inputText", "text": "seen"}]}
    there.send(id=there.take("item/tool/call")["id"], result=result)
    there.end_of(turn)
    assert outputs(cluster.model.requests[-1]) == ["seen"] and cluster.owner(thread) == "a"


def test_archiving_and_deleting_on_three_nodes_at_once_ends_the_turn_for_each(cluster):
    apps = [cluster.node(name).app() for name in "abc"]
    for method in ("thread/archive", "thread/delete") * 3:
        apps.append(apps.pop(0))
        thread = apps[0].thread()
        for app in apps[1:]:
            app.call("thread/resume", threadId=thread)
        turn = apps[1].begin_turn(thread, say("so far", hold="ever"))
        apps[2].take("item/agentMessage/delta", turnId=turn)
        for app, request in [(app, app.begin(method, threadId=thread)) for app in apps]:
            with suppress(RefusedError):  # another came first
                app.reply(request)
        for app in apps:
            assert app.end_of(turn)["status"] == "interrupted"
            app.take("thread/closed", threadId=thread)
    assert query(cluster.url, "SELECT owner, is_archived FROM moorage_threads") == [(None, True)] * 3


@pytest.mark.skipif(not BWRAP.exists(), reason="only Linux gives a process a view of the files of its own")
def test_a_thread_goes_only_to_a_node_that_has_its_workspace(cluster):
    a, b, c = (cluster.node(name, 6) for name in "abc")
    (private := cluster.root / "private" / "work").mkdir(parents=True)
    blind, sighted = (
        a.app(launcher=(BWRAP, "--die-with-parent", "--dev-bind", "/", "/", "--tmpfs", private.parent)),
        b.app(),
    )
    thread = blind.thread()
    blind.turn(thread, say("hi"))
    sighted.call("thread/resume", threadId=thread)
    sighted.turn(thread, say("moved"), cwd=str(private))
    blind.turn(thread, say("passed on"))
    assert cluster.owner(thread) == "b"

    assert c.run("daemon", "start").returncode == 0
    cut = blind.begin_turn(thread, say("cut", hold="ever"))
    sighted.process.kill()
    b.kill_daemon()
    assert blind.end_of(cut)["status"] == "interrupted"
    blind.turn(thread, say("taken"))
    assert cluster.owner(thread) == "c"

    c.run("daemon", "stop")
    with pytest.raises(RefusedError, match=f"no node .* has its workspace, {private}"):
        blind.begin_turn(thread, say("no"))
    assert len(blind.history(thread)) == 5


def test_an_owner_that_loses_the_workspace_says_so_and_goes_on_once_it_is_back(cluster):
    app = cluster.node("a").app()
    (own := cluster.root / "mounted").mkdir()
    thread = app.thread(cwd=str(own))
    own.rmdir()
    with pytest.raises(RefusedError, match=f"no node .* has its workspace, {own}"):
        app.begin_turn(thread, say("no"))
    own.mkdir()
    until(lambda: cluster.owner(thread))
    app.turn(thread, say("yes"))


def test_a_queue_passes_over_nodes_that_cannot_run_it(cluster):
    first, keyless, broken, able = (cluster.node(name, 6) for name in ("first", "keyless", "broken", "able"))
    keyless.configure(provider='env_key = "MODEL_KEY"')
    broken.configure(one=wrapped(fake_server(), "exit 1") | {"required": True})
    here = Viewer(first)
    thread = here.create()
    cut, queued = (here.submit(thread, step)["admission_id"] for step in (say("1", hold="ever"), say("2")))
    here.event("message.delta")
    guest = able.app("--no-daemon")
    first.kill_daemon()
    watcher = Viewer(broken)
    until(lambda: "was not taken over" in (broken.home / "daemon.log").read_text())
    assert keyless.run("daemon", "start").returncode == 0
    until(lambda: query(cluster.url, "SELECT 1 FROM moorage_threads WHERE NOT is_active"))
    assert (outcome(watcher, thread, cut), outcome(watcher, thread, queued)) == ("interrupted", None)
    assert guest.call("thread/loaded/list")["data"] == []
    assert able.run("daemon", "start").returncode == 0
    until(lambda: outcome(watcher, thread, queued) == "completed")
