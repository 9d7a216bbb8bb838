"""A node is killed in the middle of a patch, and another takes the thread over."""

import subprocess

import pytest
from harness import TRUSTED, outputs, until
from stalled_patches import AFTER, BEFORE, stall, stalling, status, tree

from moorage.testing import call, say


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


def test_a_node_undoes_its_own_turns_and_says_when_it_lacks_anothers(cluster):
    subprocess.run(["git", "init", "-q", cluster.workspace], check=True)
    a, b = cluster.node("a"), cluster.node("b")
    here = a.app()
    thread = here.thread(**TRUSTED)
    here.turn(thread, call("exec_command", {"cmd": "echo x > made"}))
    elsewhere = b.run("threads", "undo", thread, "--yes")
    assert elsewhere.returncode == 1 and "another node" in elsewhere.stdout and (cluster.workspace / "made").exists()
    for _ in ("the undo", "nothing left to undo"):
        done = a.run("threads", "undo", thread, "--yes")
        assert done.returncode == 0 and "another node" not in done.stdout and not (cluster.workspace / "made").exists()
