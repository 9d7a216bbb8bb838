"""Each front as the client of a node that does not own the thread, and then as its owner is lost."""

from acp_editor import PERMISSION, Editor, as_editors, run
from gateway_wire import Viewer
from harness import App, outputs, until

from moorage.testing import call, fake_server, say, script

LEASE = 6
ASKING = 'sandbox_mode = "danger-full-access"\napproval_policy = "untrusted"'


def two_nodes(cluster):
    """With a thread that a client keeps on the first."""
    a, b = cluster.node("a", LEASE), cluster.node("b", LEASE)
    for node in (a, b):
        node.configure(ASKING)
    keeper = a.app()
    thread = keeper.thread()
    keeper.turn(thread, say("hi"))
    return a, b, keeper, thread


def lose(node, keeper):
    node.kill_daemon()
    keeper.process.kill()  # or it would start another


def test_mcp_server(cluster):
    a, b, keeper, thread = two_nodes(cluster)
    client = App(b.start("mcp-server"))
    client.call("initialize", protocolVersion="2025-11-25", capabilities={"elicitation": {}}, clientInfo={"name": "t"})

    def begin(*steps):
        return client.begin("tools/call", name="codex-reply", arguments={"threadId": thread, "prompt": script(*steps)})

    request = begin(run("touch made"), say("done"))
    client.send(id=client.take("elicitation/create")["id"], result={"action": "accept", "content": {}})
    assert client.reply(request)["content"][0]["text"] == "done" and (cluster.workspace / "made").exists()

    request = begin(say("cancelled", hold="ever"))
    turn = keeper.take("item/agentMessage/delta", delta="cancelled")["params"]["turnId"]
    client.send(method="notifications/cancelled", params={"requestId": request})
    assert keeper.end_of(turn)["status"] == "interrupted" and cluster.owner(thread) == "a"

    request = begin(say("unseen", hold="the stop"))
    turn = keeper.take("item/agentMessage/delta", delta="unseen")["params"]["turnId"]
    b.run("daemon", "stop")
    assert "goes on, on another node" in client.reply(request)["content"][0]["text"]
    cluster.model.release("the stop")
    assert keeper.end_of(turn)["status"] == "completed"

    request = begin(run("touch never"))
    client.take("elicitation/create")
    lose(a, keeper)
    assert client.reply(request)["isError"] and not (cluster.workspace / "never").exists()
    assert client.reply(begin(say("again")))["content"][0]["text"] == "again"


def test_acp(cluster):
    a, b, keeper, thread = two_nodes(cluster)
    editor = Editor(b)
    editor.open("load", thread)
    assert editor.said() == "hi"
    running = editor.begin_prompt(thread, run("touch made"), say("on", hold="ever"))
    editor.choose(editor.take(PERMISSION), "accept")
    keeper.take("item/agentMessage/delta", delta="on")
    editor.send(method="session/cancel", params={"sessionId": thread})
    assert editor.stop_reason(running) == "cancelled" and cluster.owner(thread) == "a"

    cut, asked = editor.begin_prompt(thread, run("touch never")), editor.take(PERMISSION)
    lose(a, keeper)
    queued = editor.begin_prompt(thread, say("later"))
    editor.choose(asked, "accept")
    editor.stop_reason(cut)
    assert editor.stop_reason(queued) == "end_turn" and not (cluster.workspace / "never").exists()

    other = Editor(a)
    editor.call("session/set_mode", sessionId=thread, modeId="full-access")
    other.call("session/load", sessionId=thread, cwd=other.cwd, mcpServers=[as_editors("mine", fake_server())])
    assert other.prompt(thread, call("mcp__mine__read")) == "end_turn" and cluster.owner(thread) == "a"
    assert "pid" in outputs(cluster.model.requests[-1])[-1]


def test_commands(cluster):
    a, b, keeper, thread = two_nodes(cluster)
    for flags in ((), ("--no-daemon",)):
        done = b.run("exec", *flags, "resume", thread, script(say("from afar")))
        assert (done.returncode, done.stdout.strip(), cluster.owner(thread)) == (0, "from afar", "a"), done.stderr
    running = b.start("exec", "resume", thread, script(say("cut", hold="ever")))
    keeper.take("item/agentMessage/delta", delta="cut")
    until(lambda: '"state": "running"' in b.run("threads", "list", "--json").stdout)
    lose(a, keeper)
    assert running.wait(30) != 0
    assert b.run("exec", "resume", "--last", script(say("again"))).stdout.strip() == "again"


def test_a_client_that_leaves_another_node_takes_its_turn_with_it_if_so_configured(cluster):
    _, b, keeper, thread = two_nodes(cluster)
    b.configure('on_disconnect = "interrupt"')
    for flags in ((), ("--no-daemon",)):
        there = b.app(*flags)
        there.call("thread/resume", threadId=thread)
        turn = there.begin_turn(thread, say("cut", hold="ever"))
        there.process.stdin.close()
        assert keeper.end_of(turn)["status"] == "interrupted"


def test_a_client_that_leaves_another_node_cancels_its_direct_call(cluster):
    a, b = cluster.node("a"), cluster.node("b")
    a.configure(one=fake_server(log=a.log))
    here, there = a.app(), b.app()
    there.call("thread/resume", threadId=(thread := here.thread()))
    there.begin_tool(thread, "wait", path=str(cluster.root / "never"))
    [sent] = until(lambda: a.received("tools/call"))
    there.process.kill()
    assert [each["params"]["requestId"] for each in until(lambda: a.received("notifications/cancelled"))] == [
        sent["id"]
    ]


def test_the_gateway_lists_what_waits_and_repeats_each_request_once_on_another_node(cluster):
    a, b, keeper, thread = two_nodes(cluster)
    here, there = Viewer(a), Viewer(b)
    turn = keeper.begin_turn(thread, run("touch made"))
    until(lambda: [each["session_id"] for each in there.call("session.list", waiting=True)["sessions"]] == [thread])
    keeper.call("turn/interrupt", threadId=thread, turnId=turn)
    keeper.end_of(turn)
    for operation, payload in [("reasoning", {"effort": "low"}), ("branch", {}), ("rename", {"title": "A"})]:
        request = there.fenced(thread, operation, **payload)
        twins = [(each, each.begin("session.mutate", **request)) for each in (there, here)]
        first, second = (each.reply(number) for each, number in twins)
        assert first == second
    twins = [
        (each, each.begin("session.create", request_id="twin", cwd=str(cluster.workspace))) for each in (here, there)
    ]
    assert len({each.reply(number)["session_id"] for each, number in twins}) == 1

    prompt = {"session_id": thread, "input_id": "once", "text": script(say("cut", hold="ever"))}
    admission = here.snapshot(thread) and here.call("prompt.submit", **prompt)["admission_id"]
    last = here.event("message.delta")["seq"]
    lose(a, keeper)
    assert there.call("prompt.submit", **prompt)["admission_id"] == admission
    there.event("message.complete", admission_id=admission)
    missed = there.call("session.events.since", session_id=thread, last_sequence=last)["events"]
    assert [each["payload"]["outcome"] for each in missed if each["type"] == "message.complete"] == ["cancelled"]
    request = there.fenced(thread, "delete")
    assert there.call("session.mutate", **request) == Viewer(a).call("session.mutate", **request)


def test_marks_and_looks_hold_across_nodes(cluster):
    a, b, keeper, thread = two_nodes(cluster)
    chat = b.app()
    for each in (keeper, chat):
        each.call("moorage/attention/look", threadId=None)
        assert each.call("moorage/attention")["threads"] == []
    keeper.turn(thread, say("done"))
    assert chat.take("moorage/attention/changed", attention="unread")["params"]["counts"]["unread"] == 1
    keeper.take("moorage/attention/changed", attention="unread")
    chat.call("moorage/attention/look", threadId=thread)
    assert keeper.take("moorage/attention/changed", attention="idle")["params"]["isWatched"]
    keeper.turn(thread, say("seen on the other node"))
    assert keeper.call("moorage/attention")["threads"] == []

    chat.call("moorage/attention/look", threadId=None)
    keeper.begin_turn(thread, say("so far", hold="never"))
    lose(a, keeper)
    assert chat.take("moorage/attention/changed", attention="failed")["params"]["counts"]["working"] == 0


def test_a_thread_whose_key_is_refused_moves_to_a_client_with_another(cluster):
    a, b = cluster.node("a", LEASE), cluster.node("b", LEASE)
    for node in (a, b):
        node.configure(provider='env_key = "KEY"')
    wrong, right = a.app(env={"KEY": "wrong"}), b.app(env={"KEY": "right"})
    thread = wrong.thread()
    assert wrong.end_of(wrong.begin_turn(thread, say("no", fail=[401])))["status"] == "failed"
    right.call("thread/resume", threadId=thread)
    right.turn(thread, say("yes"))
    assert b.model.headers[-1]["authorization"] == "Bearer right"
