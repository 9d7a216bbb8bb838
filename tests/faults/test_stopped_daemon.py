"""A daemon that cannot run for a while."""

import os
import select
import signal
import socket
import subprocess
import time
from contextlib import closing, contextmanager

import psutil
import pytest
from chat_terminal import Terminal
from harness import PATIENCE, TRUSTED, RefusedError, until

from moorage import home as files
from moorage.client import waiting
from moorage.testing import call, fake_server, say, script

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


def await_remark(process, text):
    said = b""
    while text.encode() not in said:
        assert select.select([process.stderr], [], [], PATIENCE)[0], (process.args, said)
        more = os.read(process.stderr.fileno(), 4096)
        assert more, (process.args, said)
        said += more


def test_whatever_waits_for_a_stopped_daemon_says_so_and_then_goes_on(world):
    app = world.app()
    midway = world.start("exec", script(say("Begun", hold="go")), stdin=subprocess.DEVNULL)
    until(lambda: world.model.requests)
    with stopped(pid := world.daemon()["pid"]):
        request = app.begin("thread/loaded/list")
        lines = (["ps"], ["daemon", "status"], ["threads"], ["hub"])
        commands = [midway, *(world.start(*words, stdin=subprocess.DEVNULL) for words in lines)]
        for process in (app.process, *commands):
            await_remark(process, f"is stopped. Continue it with `kill -CONT {pid}`")
    world.model.release("go")
    assert app.reply(request)["data"]
    for process in commands:
        assert b"Waiting" not in b"".join(process.communicate(timeout=PATIENCE)) and process.returncode == 0


def test_a_chat_says_that_its_daemon_is_stopped(world):
    with closing(Terminal(world, "chat")) as chat:
        chat.wait_until_idle()
        with stopped(pid := world.daemon()["pid"]):
            chat.submit(script(say("Here again.")))
            chat.wait_for(rf"pid {pid}, is stopped")
        chat.wait_for(r"^Here again\.")


def test_a_daemon_that_runs_but_greets_nobody_is_named_too(tmp_path, monkeypatch):
    monkeypatch.setattr(waiting, "LOOK_SECONDS", 0.01)
    monkeypatch.setattr(waiting, "_GREETING_SECONDS", 0.01)
    (tmp_path / "daemon.lock").write_text(f"pid {os.getpid()}\n")
    with socket.socket(socket.AF_UNIX) as deaf:
        files.attach_socket(deaf, str(tmp_path), listen=True)
        deaf.listen()
        watch = waiting.DaemonWatch(str(tmp_path), (said := []).append)
        until(lambda: watch.look() or said)
        watch.reset()
    assert f"pid {os.getpid()}, is busy or frozen" in said[0]
