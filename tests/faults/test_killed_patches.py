"""kill -9 in the middle of a patch. tests/unit/test_patch_recovery.py tries every step."""

import json
import sys

import pytest
from harness import outputs, until
from stalled_patches import AFTER, BEFORE, stall, stalling, status, tree

from moorage.testing import call, say

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the hook reads /proc")


def told(world, app, thread):
    app.turn(thread, say("I see."))
    return outputs(world.model.requests[-1])[0]


def test_the_next_daemon_settles_each_patch_and_tells_the_model(world):
    undone, done, unstored = (world.workspace / name for name in ("halfway", "tidying", "unstored-halfway"))
    app = world.app(env=stalling(world))
    first, second = stall(app, undone), stall(app, done, by_shell=True)
    stall(app, unstored, ephemeral=True)
    running_fork = app.call("thread/fork", threadId=first)["thread"]["id"]
    assert told(world, app, running_fork).startswith("Outcome unknown") and (undone / "kept").read_text() == "new\n"
    app.process.kill()
    world.kill_daemon()
    (undone / "kept").write_text("mine\n")

    app = world.app()
    until(lambda: len(list((world.home / "patches").iterdir())) == 2)
    assert tree(unstored) == BEFORE
    assert [status(app, first), status(app, second)] == ["failed", "completed"]
    assert [tree(undone), tree(done)] == [BEFORE | {"kept": "mine\n"}, AFTER]
    fork = app.call("thread/fork", threadId=first)["thread"]["id"]
    for thread in (first, second):
        app.call("thread/resume", threadId=thread)
    assert [status(app, each) for each in (fork, first, second)] == ["failed", "failed", "completed"]
    assert told(world, app, fork) == (result := told(world, app, first))
    assert "rolled it back" in result and result.endswith("left alone. Read them before you go on:\n  kept")
    assert "has since completed it" in told(world, app, second)
    app.turn(second, call("apply_patch", {"input": "*** Begin Patch\n*** Delete File: kept\n*** End Patch"}), say("."))
    assert not list((world.home / "patches").iterdir())


def test_a_running_daemon_settles_what_another_process_left_when_it_is_asked_about_the_thread(world):
    app, folders = world.app(), [world.workspace / f"{name}-halfway" for name in ("deleted", "archived")]
    for folder, method in zip(folders, ("thread/delete", "thread/archive"), strict=True):
        alone = world.app("--no-daemon", env=stalling(world))
        thread = stall(alone, folder)
        app.thread()
        assert (folder / "kept").read_text() == "new\n"  # its writer is alive
        alone.process.kill()
        alone.process.wait()
        app.call(method, threadId=thread)
        assert tree(folder) == BEFORE
    assert [path.stem for path in (world.home / "patches").iterdir()] == [thread]
    app.call("thread/unarchive", threadId=thread)
    app.call("thread/resume", threadId=thread)
    assert "Every file is as it was" in told(world, app, thread)


def test_a_patch_that_is_interrupted_just_as_it_is_approved_has_a_known_outcome(world):
    app = world.app()
    thread, patch = app.thread(approvalPolicy="untrusted"), "*** Begin Patch\n*** Add File: made\n+new\n*** End Patch"
    turn = app.begin_turn(thread, call("apply_patch", {"input": patch}))
    approval = {"id": app.take("item/fileChange/requestApproval")["id"], "result": {"decision": "accept"}}
    interrupt = {"id": "stop", "method": "turn/interrupt", "params": {"threadId": thread, "turnId": turn}}
    app.write(f"{json.dumps(approval)}\n{json.dumps(interrupt)}".encode())
    app.end_of(turn)
    expected = "Success" if (world.workspace / "made").exists() else ("The patch was not applied", "Not run")
    assert told(world, app, thread).startswith(expected)
