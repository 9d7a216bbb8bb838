"""A daemon that cannot run for a while."""

import os
import signal
import time
from contextlib import contextmanager

import psutil
import pytest
from harness import TRUSTED, RefusedError, until

from moorage.testing import call, fake_server, say

TIMEOUT = 2


@contextmanager
def stopped(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        until(lambda: all(psutil.Process(pid).status() == psutil.STATUS_STOPPED for pid in pids))
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


def test_no_deadline_counts_a_stop_and_each_still_comes(world):
    go, never = world.outside / "go", world.outside / "never"
    world.configure(
        provider=f"stream_idle_timeout_ms = {TIMEOUT * 1000}\nstream_max_retries = 0",
        one=fake_server(log=world.log) | {"tool_timeout_sec": TIMEOUT},
    )
    app = world.app()
    calling, streaming, running = (app.thread(**TRUSTED) for _ in range(3))
    app.turn(running, call("mcp__one__read"), call("shell_command", {"command": "true"}))  # all is loaded now
    line = f"touch began; until test -e {go}; do sleep 0.02; done"
    turns = [
        app.begin_turn(running, call("shell_command", {"command": line, "timeout_ms": TIMEOUT * 1000})),
        app.begin_turn(streaming, say("Begun", hold="go")),
    ]
    answered, unanswered = (app.begin_tool(calling, "wait", path=str(path)) for path in (go, never))
    app.take("item/agentMessage/delta", threadId=streaming)
    until(lambda: len(world.received("tools/call")) == 3 and (world.workspace / "began").exists())

    with stopped(world.daemon()["pid"]):
        time.sleep(TIMEOUT)
    app.servers()  # whatever was due has now fired
    go.touch()
    world.model.release("go")
    assert not app.reply(answered).get("isError")
    assert [app.end_of(turn)["status"] for turn in turns] == ["completed"] * 2
    assert [item["exitCode"] for item in app.items("commandExecution")] == [0, 0]
    with pytest.raises(RefusedError, match="timed out"):
        app.reply(unanswered)


def test_a_stopped_keeper_still_gives_a_command_its_time_to_end(world):
    app = world.app()
    line = "trap 'touch asked; until test -e go; do sleep 0.02; done; touch tidied; exit' TERM; touch began; sleep 99"
    turn = app.begin_turn(thread := app.thread(**TRUSTED), call("shell_command", {"command": line}))
    until((world.workspace / "began").exists)
    (keeper,) = world.processes("moorage.process.keeper")
    app.begin("turn/interrupt", threadId=thread, turnId=turn)
    until((world.workspace / "asked").exists)
    with stopped(keeper.pid):
        time.sleep(2)
    until(lambda: keeper.status() == psutil.STATUS_SLEEPING)
    (world.workspace / "go").touch()
    until((world.workspace / "tidied").exists)
