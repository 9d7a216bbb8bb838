"""An entry of Codex's that runs the hub, below one of moorage's for the same server."""

import pytest
from harness import toml

from moorage.config.load import Config
from moorage.domain.settings import ClientContext

PLAIN = {"command": "srv", "args": ["one", 2], "env": {"A": "1"}, "disabled_tools": ["drop"]}
ADOPTED = PLAIN | {
    "command": "/bin/moorage",
    "args": ["hub", "--name", "s", "--env", "A", "--", "srv", "one", 2],
    "env": {"A": "1", "MOORAGE_HOME": "/srv"},
}


def launched(root, codex, own):
    for directory, entry in ((".codex", codex), ("home", own)):
        (root / directory).mkdir(exist_ok=True)
        (root / directory / "config.toml").write_text(f"mcp_servers.s = {toml(entry)}")
    client = ClientContext(cwd=str(root), env={"HOME": str(root), "TOKEN": "from the shell"})
    server = Config(root / "home", client).servers["s"]
    env = {name: client.env[name] for name in server.env_vars if name in client.env} | server.env
    return server.problem, server.command, server.args, server.url, env, server.disabled_tools


@pytest.mark.parametrize(
    "own",
    [
        {"env": {"TOKEN": "t"}},
        {"env_vars": ["TOKEN"]},
        {"args": ["two"]},
        {"command": "/x/srv"},
        {"url": "https://example.com/mcp"},
        {"share": "never"},
    ],
)
def test_adopting_changes_nothing_for_an_override(tmp_path, own):
    assert launched(tmp_path, ADOPTED, own) == launched(tmp_path, PLAIN, own)


def test_an_override_may_wrap_another_command(tmp_path):
    assert launched(tmp_path, ADOPTED, {"args": ["hub", "--", "other"]})[1:3] == ("other", ())


def test_an_entry_that_leads_to_moorages_own_adds_only_its_rules(tmp_path):
    leading = PLAIN | {"command": "moorage", "args": ["hub", "s"]}
    assert launched(tmp_path, leading, {"command": "srv"}) == (None, "srv", (), None, {}, {"drop"})
    assert "would contain itself" in launched(tmp_path, leading, {"tool_timeout_sec": 5})[0]
