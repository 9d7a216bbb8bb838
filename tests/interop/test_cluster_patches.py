"""A node is killed in the middle of a patch, and another takes the thread over."""

import pytest
from harness import outputs, until
from stalled_patches import AFTER, BEFORE, stall, stalling, status, tree

from moorage.testing import say


@pytest.mark.parametrize("is_watched", [False, True])
def test_the_next_owner_settles_the_patch_and_the_first_node_then_changes_nothing(cluster, is_watched):
    a, b = cluster.node("a", lease_seconds=3), cluster.node("b")
    undone, done = cluster.workspace / "halfway", cluster.workspace / "tidying"
    here, there = a.app(env=stalling(a)), b.app()
    threads = stall(here, undone), stall(here, done)
    for thread in threads if is_watched else ():
        there.call("thread/resume", threadId=thread)
    here.process.kill()
    a.kill_daemon()
    until(lambda: "a" not in map(cluster.owner, threads))
    for thread, words in zip(threads, ("rolled it back", "completed it"), strict=True):
        there.call("thread/resume", threadId=thread)
        there.turn(thread, say("I see."))
        assert words in outputs(cluster.model.requests[-1])[0]
    assert [status(there, each) for each in threads] == ["failed", "completed"]
    assert [tree(undone), tree(done)] == [BEFORE, AFTER]

    (undone / "kept").write_text("new\n")
    a.app().thread()
    assert [tree(undone), tree(done)] == [BEFORE | {"kept": "new\n"}, AFTER]
