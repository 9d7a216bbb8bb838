"""Clients and daemons of different versions. The older side is this code under a lower number."""

from pathlib import Path

import pytest
from harness import App, until

import moorage
from moorage.client import link
from moorage.domain.errors import DaemonError
from moorage.testing import say, script

OLD = "0.0.1"
# Up to 0.3.0 a daemon refused every other version while it had a client.
AS_RELEASED = """
def _meet_other_version(self, client):
    self.refuse(f"The running daemon is moorage {__version__}, and this command is {client.version}.")

LocalConnection._meet_other_version = _meet_other_version
"""


def install_older(world, makes_way):
    """Returns the environment for an installation that is links to this one, but for its version."""
    ours, theirs = Path(moorage.__file__).parent, world.outside / "moorage"
    own = {"__init__.py": f"__version__ = {OLD!r}"}
    if not makes_way:
        own["daemon/connection.py"] = (ours / "daemon/connection.py").read_text().replace("makes_way", "") + AS_RELEASED
    for folder in ("", "daemon", "fronts"):
        (theirs / folder).mkdir()
        for path in {str(each.relative_to(ours)) for each in (ours / folder).iterdir()} - {"daemon", "fronts"}:
            if path in own:
                (theirs / path).write_text(own[path])
            elif "__pycache__" not in path:
                (theirs / path).symlink_to(ours / path)
    return {"PYTHONPATH": str(world.outside)}


@pytest.mark.parametrize("makes_way", [True, False])
def test_a_newer_command_replaces_an_idle_clients_daemon_but_ends_no_turn(world, makes_way, monkeypatch):
    older = install_older(world, makes_way)
    app = world.app(env=older)
    thread, unstored = app.thread(), app.thread(ephemeral=True)
    turn = app.begin_turn(unstored, say("Begun", hold="go"))
    assert f'"version": "{OLD}"' in world.run("ps", "--json").stdout
    monkeypatch.setattr(link, "_REFUSED_SECONDS", 0)
    with pytest.raises(DaemonError, match=f"The running daemon is moorage {OLD}"):
        link.connect(str(world.home), link.DaemonCaller("app-server"))
    world.model.release("go")
    assert app.end_of(turn)["status"] == "completed"
    app.turn(thread, say("Before"))

    assert world.run("exec", script(say("Newer"))).stdout == "Newer\n"
    assert (daemon := world.daemon())["version"] == moorage.__version__
    app.turn(thread, say("After"))
    assert len(app.history(thread)) == 2
    app.process.kill()
    assert world.run("daemon", "start", env=older).returncode == 0 and world.daemon() == daemon


def test_a_daemon_that_can_load_no_more_of_itself_keeps_its_turn_and_is_then_replaced(world):
    agent = App(world.start("acp", env=install_older(world, makes_way=False)))
    agent.call("initialize", protocolVersion=1, clientCapabilities={})
    session = agent.call("session/new", cwd=str(world.workspace), mcpServers=[])["sessionId"]
    prompt = [{"type": "text", "text": script(say("Begun", hold="go"))}]
    request = agent.begin("session/prompt", sessionId=session, prompt=prompt)
    until(lambda: world.model.requests)
    (world.outside / "moorage/fronts/appserver").unlink()
    assert f"The running daemon is moorage {OLD}" in world.run("ps").stderr
    world.model.release("go")
    assert agent.reply(request)["stopReason"] == "end_turn"
    assert world.run("daemon", "start").returncode == 0 and world.daemon()["version"] == moorage.__version__
    log = world.home / "daemon.log"
    assert "ModuleNotFoundError" in log.read_text()
    log.write_text("")
    agent.process.kill()
    agent.reader.join()
