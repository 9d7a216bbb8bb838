"""What the SDK does with moorage alone: the daemon, the listeners, and the manual's examples."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import PATIENCE, is_alive, outputs
from websocket_wire import Listening

from moorage import client as sdk
from moorage import home
from moorage.client import blocking
from moorage.testing import call, fake_server, say, script

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "sdk.md"
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.S)


@pytest.fixture
def here(world, monkeypatch):
    """Puts this process in the world."""
    for name in os.environ.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in world.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(world.workspace)
    return world


def begin_held(app, hold):
    turn = app.start_turn(app.start_thread().result().id, script(say("held", hold=hold)))
    next(event for event in turn.events(PATIENCE) if isinstance(event, sdk.TextDelta))
    return turn


def test_the_examples_of_the_manual_run(here, capsys):
    assert len(EXAMPLES) >= 6 and len(EXAMPLES[0].splitlines()) == 5
    for example in EXAMPLES:
        exec(example, {})
        assert "This is a scripted model" in capsys.readouterr().out, example


def test_every_transport_reaches_the_one_daemon_and_none_ends_it(here):
    with blocking.AppServer.connect() as app:
        left = begin_held(app, "left")
        app.close(interrupt=False)
    daemon = here.daemon()["pid"]
    port, long = Listening(here, "ws://127.0.0.1:0"), Listening(here, f"unix://{here.root}/{'long' * 25}")
    Listening(here, "unix://")
    with pytest.raises(sdk.HandshakeError, match=r"401.*token"):
        blocking.AppServer.connect(port.url, token="wrong")
    with pytest.raises(sdk.TransportError, match="No such file"):
        blocking.AppServer.connect(f"unix://{here.root}/missing")
    for url in ("unix://", long.url):
        with blocking.AppServer.connect(url) as app:
            assert app.resume_thread(left.thread_id).result().status == "active"

    with blocking.AppServer.connect(port.url, token=Path(port.token_file).read_text()) as app:
        large = "x" * (5 << 20)
        turn = app.start_turn(app.start_thread().result().id, [large, script(say("read"))]).result()
        assert turn.items[0].text.startswith(large) and turn.text == "read"
        cut = begin_held(app, "cut")
        port.process.terminate()
        with pytest.raises(sdk.TransportError, match="1001"):
            cut.result(PATIENCE)

    with blocking.AppServer.spawn(shutdown_timeout=0) as app:
        assert app.request("moorage/status").result()
    assert is_alive(daemon)
    with blocking.AppServer.connect() as app:
        assert here.run("exec", "hi").returncode == 0
        assert app.resume_thread(app.last_thread_id(".").result()).result().preview == "hi"
        lost = begin_held(app, "lost")
        here.kill_daemon()
        with pytest.raises(sdk.TransportError, match="daemon"):
            lost.result(PATIENCE)


def test_approvals_reach_the_client_that_began_the_turn_and_a_lost_daemon_is_no_refusal(here):
    here.configure(one=fake_server() | {"default_tools_approval_mode": "prompt"})
    with blocking.McpAgent.spawn(on_approval="manual") as agent, blocking.AppServer.spawn() as watcher:
        handle = agent.codex(script(call("mcp__one__write", {"value": "x"})), approval_policy="on-request")
        asked = next(event for event in handle.events(PATIENCE) if isinstance(event, sdk.Approval))
        assert (asked.subject, asked.server, asked.tool, asked.arguments) == ("tool", "one", "write", {"value": "x"})
        watcher.resume_thread(handle.thread_id).result()
        next(event for event in watcher.events(PATIENCE) if isinstance(event, sdk.Approval))
        watcher.list_threads().result()
        assert agent.answer(asked, "accept")
        handle.result(PATIENCE)
        assert watcher.resume_thread(handle.thread_id).result().turns[0].items[1].status == "completed"

        lost = watcher.request("command/exec", {"command": ["sleep", "30"]})
        watcher.list_threads().result()
        here.kill_daemon()
        with pytest.raises(sdk.TransportError, match="may or may not"):
            lost.result(PATIENCE)
        assert watcher.list_threads().result().threads


def test_connecting_leaves_the_state_of_the_process_alone(here, monkeypatch):
    long = here.root / ("long" * 30)
    long.symlink_to(here.home)
    with monkeypatch.context() as patch:
        for name in ("fork", "chdir", "umask") if sys.platform == "linux" else ("fork",):
            patch.delattr(os, name)
        patch.setenv("MOORAGE_HOME", str(here.home / "config.toml" / "home"))
        with pytest.raises(sdk.TransportError, match="Not a directory"):
            blocking.AppServer.connect()
        patch.setenv("MOORAGE_HOME", str(long))
        with blocking.AppServer.connect() as app:
            assert app.list_threads().result().threads == ()

    os.kill(daemon := here.daemon()["pid"], signal.SIGSTOP)
    try:
        code = "from moorage.client.blocking import AppServer; AppServer.connect(startup_timeout=0.1)"
        assert (
            b"CallTimeoutError" in subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=20).stderr
        )
    finally:
        os.kill(daemon, signal.SIGCONT)


def test_without_the_daemon_closing_ends_servers_and_commands(here):
    here.configure(one=fake_server())
    with blocking.AppServer.spawn(args=["--no-daemon"]) as app:
        thread = app.start_thread(sandbox="danger-full-access", approval_policy="never").result()
        turn = app.start_turn(
            thread.id, script(call("mcp__one__read"), call("exec_command", {"cmd": "echo; sleep 99"}))
        )
        next(event for event in turn.events(PATIENCE) if isinstance(event, sdk.OutputDelta))
        assert here.servers()
    assert here.processes() == []


def test_the_twins_have_the_same_names():
    for name in blocking.__all__:
        names = [{each for each in dir(getattr(twin, name)) if each[0] != "_"} for twin in (sdk, blocking)]
        assert names[0] == names[1]
    errors = [each for name in sdk.__all__ if isinstance(each := getattr(sdk, name), type) and "Error" in name]
    assert len(errors) == 10 and all(issubclass(each, sdk.ClientError) for each in errors)


def test_importing_loads_only_what_is_used():
    bare = home.bare_python("moorage.client")
    bare[-1] = (
        bare[-1].partition("from ")[0] + "was = {*sys.modules}; import moorage.client; print(*{*sys.modules} - was)"
    )
    assert sorted(subprocess.check_output(bare, text=True).split()) == ["moorage", "moorage.client"]
    code = "import sys, moorage.client.blocking; print('aiohttp' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_history_that_fits_no_message_is_read_and_resumed_whole(here):
    here.configure('sandbox_mode = "danger-full-access"', one=fake_server())
    bulk = call(
        "mcp__one__reply", {"before": '{"content":[],"bulk":1,"_meta":{"a":"', "size": 22 << 20, "after": '"}}'}
    )
    with blocking.AppServer.connect() as app:
        thread = app.start_thread().result().id
        turns = [app.start_turn(thread, script(*steps)).result() for steps in ([say("a")], [*[bulk] * 3, say("b")])]
        with pytest.raises(sdk.SerializationError, match="64 MiB"):
            app.request("thread/read", {"threadId": thread, "includeTurns": True}).result()
        for handle in (app.read_thread(thread), app.resume_thread(thread)):
            assert [(each.id, each.items) for each in handle.result().turns] == [
                (each.id, each.items) for each in turns
            ]


def test_a_decline_carries_its_reason_to_the_model(here):
    here.configure(one=fake_server() | {"default_tools_approval_mode": "prompt"})
    prompt = script(call("exec_command", {"cmd": "touch made"}), call("mcp__one__read"))
    options = {"on_approval": lambda approval: sdk.Decline(f"no {approval.subject}")}
    with blocking.McpAgent.spawn(**options) as agent:
        agent.codex(prompt, approval_policy="untrusted").result()
    told = [outputs(here.model.requests[-1])]
    with blocking.AppServer.spawn(**options) as server:
        server.start_turn(server.start_thread(approval_policy="untrusted").result().id, prompt).result()
    told.append(outputs(here.model.requests[-1]))
    assert all("(no command)" in command and "(no tool)" in tool for command, tool in told)
