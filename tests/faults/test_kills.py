"""kill -9, of each process in turn."""

import os
import signal

import pytest
from harness import MODERN, TRUSTED, RefusedError, is_alive, outputs, texts, until

from moorage.testing import call, fake_server, say, script

pytestmark = pytest.mark.cold_start

ESCAPE = "(setsid sh -c 'trap \"\" TERM; sleep 111' &); sleep 112"


def busy_with_stubborn_children(world, *arguments):
    world.configure(one=fake_server(stubborn=True))
    app = world.app(*arguments)
    thread = app.thread(**TRUSTED)
    app.tool(thread)
    turn = app.begin_turn(thread, call("shell_command", {"command": ESCAPE}))
    until(lambda: len(world.servers()) == 2 and len(sleepers(world)) == 2)
    return app, thread, turn, [process.pid for process in world.servers() + world.processes("sleep 11")]


def sleepers(world):
    return world.processes("sleep 11", start=True)


def all_gone(pids):
    return not any(map(is_alive, pids))


def test_no_child_outlives_the_daemon(world):
    *_, children = busy_with_stubborn_children(world)
    world.kill_daemon()
    until(lambda: all_gone(children))


def test_no_child_outlives_a_process_without_a_daemon(world):
    app, *_, children = busy_with_stubborn_children(world, "--no-daemon")
    app.process.kill()
    until(lambda: all_gone(children))


def test_the_daemon_outlives_its_keeper(world):
    app, thread, turn, children = busy_with_stubborn_children(world)
    (keeper,) = world.processes("process.keeper")
    keeper.kill()
    until(lambda: all_gone(children))
    app.end_of(turn)
    assert app.tool(thread)["pid"] not in children


def test_the_next_start_sweeps_what_a_killed_keeper_left(world):
    app, *_, children = busy_with_stubborn_children(world)
    app.process.kill()
    (keeper,) = world.processes("process.keeper")
    keeper.suspend()
    world.kill_daemon()
    keeper.kill()
    until(lambda: not is_alive(keeper.pid))
    assert not all_gone(children)
    world.app()
    until(lambda: all_gone(children))


def test_interrupting_and_unloading_end_whole_trees(world):
    app, thread, turn, children = busy_with_stubborn_children(world)
    app.call("turn/interrupt", threadId=thread, turnId=turn)
    until(lambda: not sleepers(world))
    assert len(world.servers()) == 2
    app.unload(thread)
    until(lambda: all_gone(children))


def test_a_crashed_server_takes_its_descendants_and_no_others(world):
    world.configure(one=fake_server(stubborn=True), other=fake_server(stubborn=True) | {"env_vars": ["OTHER"]})
    app = world.app(env={"OTHER": "1"})
    thread = app.thread()
    app.tool(thread)
    app.tool(thread, server="other")
    others = {process.pid for process in world.servers() if "OTHER" in process.environ()}
    with pytest.raises(RefusedError):
        app.tool(thread, "exit")
    until(lambda: len(world.servers()) <= 2)
    assert {process.pid for process in world.servers()} == others and len(others) == 2


def test_what_a_client_was_told_survives_and_no_call_runs_again(world):
    world.configure(one=fake_server(log=world.log) | {"default_tools_approval_mode": "approve"})
    app = world.app()
    thread = app.thread(cwd=str(world.root), sandbox="read-only", approvalPolicy="untrusted")
    app.turn(thread, say("first answer"))
    app.begin_turn(thread, call("mcp__one__write"), call("mcp__one__wait", {"path": str(world.root / "never")}))
    app.next(lambda m: m.get("method") == "item/started" and m["params"]["item"].get("tool") == "wait")
    until(lambda: len(world.received("tools/call")) == 2)
    told = [params["item"] for params in app.all("item/completed")]
    app.process.kill()
    world.kill_daemon()

    app = world.app("-c", 'sandbox_mode="danger-full-access"')
    unloaded = app.history(thread)
    resumed = app.call("thread/resume", threadId=thread)
    assert (resumed["cwd"], resumed["sandbox"]["type"]) == (str(world.root), "readOnly")
    assert resumed["approvalPolicy"] == "untrusted"
    for turns in (unloaded, resumed["thread"]["turns"]):
        assert [turn["status"] for turn in turns] == ["completed", "interrupted"]
        assert [item for turn in turns for item in turn["items"]][:-1] == told
    app.turn(thread, say("back"))
    request = world.model.requests[-1]
    assert texts(request, "assistant") == ["first answer"] and outputs(request)[1].startswith("Outcome unknown")
    assert len(world.received("tools/call")) == 2


def test_the_relay_fails_requests_in_flight_and_carries_on_with_a_new_daemon(world):
    world.configure(one=fake_server(versions=MODERN, log=world.log))
    app = world.app()
    thread = app.thread(config={"mcp_servers.one.env.COLOUR": "teal"})
    turn = app.begin_turn(thread, say("half", hold="forever"))
    request = app.begin_tool(thread, "wait", path=str(world.root / "never"))
    app.take("item/agentMessage/delta")
    until(lambda: world.received("tools/call"))
    world.kill_daemon()
    with pytest.raises(RefusedError, match="not sent again"):
        app.reply(request)
    assert app.end_of(turn)["status"] == "interrupted"
    app.turn(thread, say("whole"))
    assert app.tool(thread, env=True)["env"]["COLOUR"] == "teal"
    assert [message["params"]["name"] for message in world.received("tools/call")] == ["wait", "read"]
    assert len(app.all("turn/started")) == 2 == len(app.items("userMessage"))


def test_an_orderly_stop_ends_turns_and_the_next_request_starts_a_daemon(world):
    app = world.app()
    thread = app.thread()
    turn = app.begin_turn(thread, say("half", hold="forever"))
    app.take("item/agentMessage/delta")
    pid = world.daemon()["pid"]
    os.kill(pid, signal.SIGTERM)
    ended = app.end_of(turn)
    assert (ended["status"], ended["items"][0]["text"]) == ("interrupted", "half")
    until(lambda: not is_alive(pid))
    app.turn(thread, say("again"))
    assert world.daemon()["pid"] != pid


def test_after_a_restart_a_thread_runs_in_its_own_clients_environment_again(world):
    world.configure(one=fake_server() | {"env_vars": ["WHO"]})
    owner, viewer = world.app(env={"WHO": "owner"}), world.app(env={"WHO": "viewer"})
    thread = owner.thread(config={"mcp_servers.one.env.COLOUR": "teal"})
    for app in (owner, viewer):
        app.call("thread/resume", threadId=thread)
    world.run("daemon", "stop")
    viewer.call("thread/list")
    assert {"WHO": "owner", "COLOUR": "teal"}.items() <= owner.tool(thread, env=True)["env"].items()


def test_each_of_several_crashes_is_reported_and_no_event_comes_twice(world):
    app = world.app()
    thread = app.thread()
    for _ in range(3):
        app.is_reading.clear()
        prompt = [{"type": "text", "text": text} for text in (script(say(hold="forever")), "x" * 600_000)]
        requests, asked = len(world.model.requests), app.begin("turn/start", threadId=thread, input=prompt)
        until(lambda before=requests: len(world.model.requests) > before)
        world.kill_daemon()
        app.is_reading.set()
        assert app.end_of(app.reply(asked)["turn"]["id"])["status"] == "interrupted"
    assert len(app.all("turn/started")) == len(app.items("userMessage")) == len(app.all("turn/completed")) == 3


def test_a_keeper_that_is_killed_after_the_next_daemon_has_started_leaves_nothing(world):
    world.configure(one=fake_server(stubborn=True))
    app = world.app()
    app.tool(app.thread())
    (keeper,) = world.processes("moorage.process.keeper")
    family = [each.pid for each in keeper.children(recursive=True)]
    keeper.suspend()
    world.kill_daemon()
    assert world.run("daemon", "start").returncode == 0
    keeper.kill()
    until(lambda: not is_alive(keeper.pid))
    assert any(map(is_alive, family))
    assert world.run("daemon", "stop").returncode == 0
    until(lambda: not any(map(is_alive, family)))
