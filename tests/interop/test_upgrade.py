"""A relay of the released version outlives an upgrade in place, and starts the daemon of this checkout."""

import shutil
import subprocess
from pathlib import Path

import psutil
import pytest
from acp_editor import Editor
from harness import App, is_alive, texts, until

from moorage.testing import fake_server, say

ROOT = Path(__file__).parents[2]
RELEASED = "c5e34a5de88fa02518ea34783472b42d77c003e0"


class Installation:
    """The released package, in a folder that comes before the checkout on Python's path."""

    def __init__(self, world):
        self._world, self._site = world, world.root / "site"
        self._site.mkdir()
        archive = subprocess.run(["git", "archive", f"{RELEASED}:src", "moorage"], cwd=ROOT, capture_output=True)
        assert archive.returncode == 0, f"This test needs the repository's history: {archive.stderr.decode()}"
        subprocess.run(["tar", "-x", "-C", self._site], input=archive.stdout, check=True)
        world.env["PYTHONPATH"] = str(self._site)

    def upgrade(self, relay, how):
        """Puts the checkout's files in place of the released ones. The released daemon is stopped or killed."""
        assert str(self._site) in " ".join(psutil.Process(relay.pid).cmdline())
        self._old_daemon = self._world.daemon()["pid"]
        if how == "stopped":  # first, since a daemon that stops imports modules which the upgrade may have moved
            assert self._world.run("daemon", "stop").returncode == 0
            until(lambda: not is_alive(self._old_daemon))
        shutil.rmtree(self._site / "moorage")
        shutil.copytree(ROOT / "src" / "moorage", self._site / "moorage")
        if how == "killed":
            self._world.kill_daemon()
            # The relay starts the next daemon by itself. A request from before it saw the crash would fail.
            until(lambda: (self._world.home / "daemon.log").read_text().count(" is running in ") >= 2)

    def runs_a_new_daemon(self):
        pid = self._world.daemon()["pid"]
        return pid != self._old_daemon and psutil.Process(pid).environ()["PYTHONPATH"] == str(self._site)


@pytest.fixture
def installation(world):
    world.configure(one=fake_server())
    return Installation(world)


@pytest.mark.parametrize("how", ["stopped", "killed"])
def test_an_app_servers_client_keeps_its_thread(world, model, installation, how):
    app = world.app()
    thread = app.thread()
    app.turn(thread, say("before"))
    installation.upgrade(app.process, how)
    app.turn(thread, say("after"))
    assert texts(model.requests[-1], "assistant") == ["before"]
    assert installation.runs_a_new_daemon()


def test_an_editor_keeps_its_session(world, model, installation):
    editor = Editor(world)
    session = editor.new()
    editor.reply(editor.begin_prompt(session, say("before")))
    installation.upgrade(editor.process, "stopped")
    assert editor.reply(editor.begin_prompt(session, say("after")))["stopReason"] == "end_turn"
    assert texts(model.requests[-1], "assistant") == ["before"]
    assert installation.runs_a_new_daemon()


def test_an_agent_keeps_its_hub_without_a_second_handshake(world, installation):
    agent = App(world.start("hub", "one"))
    agent.call("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo={"name": "a", "version": "1"})
    agent.send(method="notifications/initialized")
    before = agent.call("tools/call", name="read", arguments={})["structuredContent"]["pid"]
    installation.upgrade(agent.process, "stopped")
    assert agent.call("tools/call", name="read", arguments={})["structuredContent"]["pid"] != before
    assert installation.runs_a_new_daemon()
    agent.process.kill()
    agent.reader.join()
