"""Sub-agents on Postgres: another node's client follows, lists and deletes them."""

from harness import until

from moorage.testing import call, say, script


def test_a_childs_question_reaches_the_parents_viewer_on_another_node(cluster):
    here, there = cluster.node("a").app(), cluster.node("b").app(greet=False)
    there.call("initialize", clientInfo={"name": "test"}, capabilities={"experimentalApi": True})
    parent = here.thread(approvalPolicy="untrusted", sandbox="danger-full-access")
    there.call("thread/resume", threadId=parent)
    here.turn(parent, call("spawn_agent", {"message": script(call("exec_command", {"cmd": "touch made"}))}), say("On."))
    asked = there.next(lambda each: each.get("method") == "item/commandExecution/requestApproval")
    (child,) = there.call("thread/list", parentThreadId=parent)["data"]
    assert asked["params"]["threadId"] == child["id"] and there.call("moorage/attention")["counts"]["waiting"] == 1
    there.send(id=asked["id"], result={"decision": "accept"})
    until((cluster.workspace / "made").exists)
    assert [each["id"] for each in there.call("thread/list")["data"]] == [parent]
    there.call("thread/delete", threadId=parent)
    assert not there.call("thread/list", parentThreadId=parent)["data"]
