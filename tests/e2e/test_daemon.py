"""The daemon's life, and processes that do without it."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest
from harness import App, RefusedError, is_alive, until

from moorage.testing import call, fake_server, say, script

pytestmark = pytest.mark.cold_start

IN_OTHER_NAMESPACE = ("unshare", "--user", "--map-current-user", "--mount")


def daemons(world):
    return world.processes("moorage.daemon.main")


def test_ten_clients_at_once_get_one_daemon(world):
    apps = [world.app(greet=False) for _ in range(10)]
    for app in apps:
        app.call("initialize", clientInfo={})
    assert {app.call("moorage/status")["daemon"]["pid"] for app in apps} == {world.daemon()["pid"]}
    assert len(daemons(world)) == 1


def test_start_status_and_stop(world):
    assert (world.run("daemon", "status").returncode, world.run("daemon", "stop").returncode) == (3, 0)
    assert "No daemon" in world.run("ps").stdout and not daemons(world)
    # Each run reads its pipes to their end, so it shows that the daemon holds none of them.
    results = [world.run("daemon", action) for action in ("start", "start", "status")]
    pid = world.daemon()["pid"]
    assert all(result.returncode == 0 and f"pid {pid}" in result.stdout for result in results)
    assert [path.stat().st_mode & 0o777 for path in (world.home, world.home / "daemon.json")] == [0o700, 0o600]
    assert "already running" in world.run("daemon", "run").stderr
    assert world.run("daemon", "stop").returncode == 0 and not (world.home / "daemon.json").exists()
    until(lambda: not is_alive(pid))


@pytest.mark.parametrize("action", ["start", "run"])
def test_the_daemon_keeps_its_home_and_none_of_its_starters_secrets(world, action):
    extra, held = os.pipe()
    starter = world.start("daemon", action, env={"SOME_TOKEN": "secret"}, pass_fds=[held] if action == "start" else [])
    os.close(held)
    until((world.home / "daemon.json").exists)
    daemon = psutil.Process(world.daemon()["pid"])
    assert daemon.environ()["MOORAGE_HOME"] == str(world.home) and "SOME_TOKEN" not in daemon.environ()
    assert (daemon.pid == starter.pid) == (action == "run") and daemon.ppid() != starter.pid
    with open(extra, "rb") as pipe:
        assert pipe.read() == b""


def test_the_default_home_and_a_very_long_one(world):
    config = (world.home / "config.toml").read_text()
    long_home = world.root.joinpath(*["long name " * 20] * 4)
    for home, variable in ((world.root / ".moorage", ""), (long_home, str(long_home))):
        home.mkdir(parents=True)
        (home / "config.toml").write_text(config)
        env = {"MOORAGE_HOME": variable}
        assert world.run("exec", script(say("hello")), env=env).stdout == "hello\n"
        assert (home / "daemon.json").exists() and world.run("daemon", "stop", env=env).returncode == 0


def test_a_daemon_started_on_demand_exits_when_idle(world):
    world.configure("daemon_idle_timeout_sec = 0")
    app = world.app()
    pid, thread = world.daemon()["pid"], app.thread()
    app.begin_turn(thread, say("work", hold="gate"))
    app.take("item/agentMessage/delta")
    app.process.kill()
    world.model.release("gate")
    until(lambda: not is_alive(pid))
    assert world.app().history(thread)[0]["status"] == "completed"


def test_the_url_needs_the_token(world):
    world.run("daemon", "start")
    record, opener = world.daemon(), urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(token):
        request = urllib.request.Request(record["url"] + "/status", headers={"Authorization": f"Bearer {token}"})
        with opener.open(request) as response:
            return json.load(response)

    assert get(record["token"])["daemon"]["pid"] == record["pid"]
    with pytest.raises(urllib.error.HTTPError, match="401"):
        get("wrong")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_the_socket_refuses_another_user(world):
    world.run("daemon", "start")
    with tempfile.TemporaryDirectory(dir="/tmp") as reachable:
        path = Path(reachable, "socket")
        if os.stat(reachable).st_dev != world.home.stat().st_dev:
            pytest.skip("the socket cannot be linked to where another user reaches it")
        os.link(world.home / "daemon.sock", path)
        os.chmod(reachable, 0o755)
        path.chmod(0o666)
        code = (
            f"import os, socket; s = socket.socket(1); os.setuid(65534); s.connect({str(path)!r}); print(s.recv(999))"
        )
        assert "#refused" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout


def test_a_newer_client_waits_for_a_call_and_an_older_one_is_served(world):
    def introduce(version=b"99"):
        with socket.socket(socket.AF_UNIX) as sock, sock.makefile("rb") as lines:
            sock.connect(f"/proc/self/fd/{home}/daemon.sock")
            sock.sendall(b'{"version": "%b", "purpose": "app-server", "may_restart": true}\n' % version)
            return [lines.readline(), lines.readline()][1]

    world.configure(one=fake_server(log=world.log))
    agent, home = App(world.start("hub", "one")), os.open(world.home, os.O_RDONLY)
    agent.call("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo={"name": "a", "version": "1"})
    request = agent.begin("tools/call", name="wait", arguments={"path": str(go := world.outside / "go")})
    until(lambda: world.received("tools/call"))
    pid = world.daemon()["pid"]
    assert b"this command is 99" in introduce()
    go.touch()
    assert not agent.reply(request).get("isError")
    assert introduce(b"0.3.0") == b"#ready\n"
    until(lambda: introduce() == b"#restart\n")
    until(lambda: not is_alive(pid))
    os.close(home)
    agent.process.kill()
    agent.reader.join()


def test_processes_without_a_daemon_share_a_home_and_a_thread_has_one_owner(world):
    world.configure(one=fake_server())
    first, second = world.app("--no-daemon"), world.app("--no-daemon")
    thread = first.thread()
    first.turn(thread, say("from the first"))
    assert not daemons(world) and second.call("thread/list")["data"][0]["id"] == thread
    with pytest.raises(RefusedError, match=f"another moorage process .pid {first.process.pid}"):
        second.call("thread/resume", threadId=thread)
    first.unload(thread)
    second.call("thread/resume", threadId=thread)
    second.turn(thread, say("from the second"))
    second.process.kill()
    second.process.wait()
    assert len(world.app().call("thread/resume", threadId=thread)["thread"]["turns"]) == 2


def test_a_client_in_another_mount_namespace_does_its_own_work(world):
    if not shutil.which("unshare") or subprocess.run([*IN_OTHER_NAMESPACE, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no new mount namespace")
    world.run("daemon", "start")
    app = world.app(launcher=IN_OTHER_NAMESPACE)
    assert app.call("moorage/status")["daemon"]["pid"] == app.process.pid != world.daemon()["pid"]


def test_commands_get_their_own_clients_umask_and_no_blocked_signals(world):
    def odd_starter():
        os.umask(0)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, signal.SIGTERM})

    (world.workspace / "queue.py").write_text("raise SystemExit('the project was imported')")
    assert world.run("daemon", "start", preexec_fn=odd_starter, env={"PYTHONPATH": ""}).returncode == 0
    prompt = script(call("shell_command", {"command": "touch made"}))
    assert world.run("exec", "-s", "danger-full-access", prompt, umask=0o027).returncode == 0
    assert (world.workspace / "made").stat().st_mode & 0o777 == 0o640


def test_a_daemon_whose_home_was_deleted_leaves_its_successor_alone(world):
    world.run("daemon", "start")
    old = world.daemon()["pid"]
    shutil.rmtree(world.home)
    world.run("daemon", "start")
    os.kill(old, signal.SIGTERM)
    until(lambda: not is_alive(old))
    assert world.run("daemon", "status").returncode == 0
