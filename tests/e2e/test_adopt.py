"""`moorage adopt` and `moorage mcp import`, on files in a scratch home."""

import hashlib
import json
import os
import select
import socket
import subprocess
import sys
import tomllib

import pytest
from harness import PATIENCE, App
from oauth_wire import Service, begin_login, consent, query, visit

from moorage.domain.settings import ServerDefinition
from moorage.testing import fake_server

SERVERS = {"mcpServers": {"my files": {"command": "files", "env": {"API_KEY": "hunter22"}}}}


def saved(path, content=SERVERS):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))
    return path


def answered(world, answer, meanwhile):
    ours, theirs = os.openpty()
    try:
        process, shown = world.start("adopt", stdin=theirs, stdout=theirs), b""
        while not shown.endswith(b"[y/N] "):
            assert select.select([ours], [], [], PATIENCE)[0], shown
            shown += os.read(ours, 4096)
        meanwhile()
        os.write(ours, answer)
        return process.wait(PATIENCE), process.stderr.read().decode()
    finally:
        os.close(ours)
        os.close(theirs)


def test_adopting_and_undoing(world):
    real, link = saved(world.outside / "servers.json"), world.root / ".cursor/mcp.json"
    link.parent.mkdir()
    link.symlink_to(real)
    real.chmod(0o640)
    before, broken = real.read_bytes(), saved(world.root / ".gemini/settings.json", "{\n  oops")

    unasked = world.run("adopt", "cursor")
    assert unasked.returncode == 1 and "--yes" in unasked.stderr and real.read_bytes() == before
    assert "no longer inherits" in unasked.stdout and "hunter22" not in unasked.stdout

    done = world.run("adopt", "--yes")
    assert done.returncode == 1 and "line 2" in done.stderr and broken.read_text() == "{\n  oops"
    entry = json.loads(real.read_text())["mcpServers"]["my files"]
    assert os.path.isabs(entry["command"]) and os.access(entry["command"], os.X_OK)
    assert entry["args"] == ["hub", "--name", "my-files", "--env", "API_KEY", "--", "files"]
    assert entry["env"]["MOORAGE_HOME"] == str(world.home)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert os.listdir(link.parent) == [link.name] and os.listdir(real.parent) == [real.name]
    [backup] = (world.home / "backups").rglob("*.bak")
    assert backup.read_bytes() == before and backup.stat().st_mode & 0o777 == 0o600

    broken.unlink()
    link.unlink()  # its backup still leads to it
    assert world.run("adopt", "--undo", "--yes").returncode == 0 and real.read_bytes() == before


def test_undoing_takes_out_only_the_variables_that_adopting_added(world):
    path = saved(world.root / ".codex/config.toml", '[mcp_servers.a]\ncommand = "x"\n')
    assert world.run("adopt", "--yes", env={"NO_PROXY": "a"}).returncode == 0
    path.write_text(path.read_text().replace('["NO_PROXY"]', '["HTTPS_PROXY", "NO_PROXY"]'))
    assert world.run("adopt", "--undo", "--yes", env={"HTTPS_PROXY": "b"}).returncode == 0
    assert tomllib.loads(path.read_text())["mcp_servers"]["a"] == {"command": "x", "env_vars": ["HTTPS_PROXY"]}


def test_two_adopted_agents_share_one_process(world):
    server = fake_server(versions=["2026-07-28"])
    one_list = {"command": [server["command"], *server["args"]], "environment": server.get("env", {})}
    cursor = saved(world.root / ".cursor/mcp.json", {"mcpServers": {"one": server}})
    opencode = saved(world.root / ".config/opencode/opencode.json", {"mcp": {"one": one_list}})
    assert world.run("adopt", "--yes").returncode == 0
    first, second = json.loads(cursor.read_text())["mcpServers"]["one"], json.loads(opencode.read_text())["mcp"]["one"]
    pids = set()
    for args, env in (first["args"], first["env"]), (second["command"][1:], second["environment"] | {"OTHER": "1"}):
        agent = App(world.start(*args, env=env))
        agent.call(
            "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo={"name": "a", "version": "1"}
        )
        agent.send(method="notifications/initialized")
        pids.add(agent.call("tools/call", name="read", arguments={})["structuredContent"]["pid"])
    assert len(pids) == 1


def test_a_file_that_changes_while_the_question_is_open(world):
    path, other = saved(world.root / ".claude.json"), {"mcpServers": {"other": {"command": "x"}}}
    assert answered(world, b"n\n", lambda: None)[0] == 1 and json.loads(path.read_text()) == SERVERS
    code, errors = answered(world, b"y\n", lambda: saved(path, other))
    assert code == 1 and "has changed since" in errors and json.loads(path.read_text()) == other
    assert answered(world, b"y\n", lambda: saved(path, other | {"numStartups": 2}))[0] == 0
    document = json.loads(path.read_text())
    assert document["numStartups"] == 2 and document["mcpServers"]["other"]["args"][0] == "hub"


def test_a_tracked_file_is_adopted_only_by_name_and_without_this_machines_paths(world):
    path = saved(world.workspace / ".mcp.json")
    subprocess.run("git init -q && git add .", shell=True, cwd=world.workspace, env=world.env, check=True)
    assert "--file" in world.run("adopt", "--yes").stderr and json.loads(path.read_text()) == SERVERS
    assert world.run("adopt", "--yes", "--file", ".mcp.json").returncode == 0
    assert '"command": "moorage"' in path.read_text() and "MOORAGE_HOME" not in path.read_text()


@pytest.mark.parametrize("is_projects", [True, False])
def test_a_server_that_takes_code_from_its_directory_is_adopted_once_that_is_trusted(world, is_projects):
    (world.workspace / "mine.py").touch()
    entry = {"command": sys.executable, "args": ["-m", "mine"]} | ({} if is_projects else {"cwd": str(world.workspace)})
    file = saved(
        (world.workspace if is_projects else world.root) / ".gemini/settings.json", {"mcpServers": {"a": entry}}
    )
    assert f"`moorage trust` in {world.workspace}" in world.run("adopt", "--yes").stderr
    assert json.loads(file.read_text())["mcpServers"]["a"] == entry
    assert world.run("trust", "--yes").returncode == 0 and world.run("adopt", "--yes").returncode == 0
    assert json.loads(file.read_text())["mcpServers"]["a"]["args"][0] == "hub"


def test_a_users_server_is_left_alone_only_if_the_current_project_has_the_server_itself(world):
    for name in ("mine.py", ".npmrc"):
        (world.workspace / name).touch()
    servers = {"a": {"command": sys.executable, "args": ["-m", "mine"]}, "b": {"command": "npx", "args": ["other"]}}
    file = saved(world.root / ".gemini/settings.json", {"mcpServers": servers})
    assert f"`moorage trust` in {world.workspace}" in world.run("adopt", "--yes").stderr
    assert [each["args"][0] for each in json.loads(file.read_text())["mcpServers"].values()] == ["-m", "hub"]


def test_a_tool_is_disabled_under_the_name_that_an_agent_gives_it():
    server = ServerDefinition(name="one", disabled_tools=("repo_delete",))
    assert [server.allows(tool) for tool in ("repo.delete", "repo_delete", "repo-delete")] == [False, False, True]


def test_importing(world):
    world.configure(taken={"command": "mine"})
    config = world.home / "config.toml"
    projects = {"projects": {"/elsewhere": {"mcpServers": {"theirs": {"command": "x"}}}}}
    saved(world.root / ".claude.json", SERVERS | projects)
    saved(world.root / ".config/zed/settings.json", {"context_servers": {"taken": {"command": "zeds"}}})
    saved(world.workspace / ".mcp.json", {"mcpServers": {"untrusted": {"command": "x"}}})
    before = config.read_text()
    assert "Would copy" in world.run("mcp", "import", "--dry-run").stdout and config.read_text() == before
    done = world.run("mcp", "import")
    assert done.returncode == 0 and "--force" in done.stdout and "hunter22" not in done.stdout
    servers = {"taken": {"command": "mine"}, "my-files": SERVERS["mcpServers"]["my files"]}
    assert tomllib.loads(config.read_text())["mcp_servers"] == servers
    assert "is there already" in world.run("mcp", "import", "--force").stdout
    assert tomllib.loads(config.read_text())["mcp_servers"] == servers | {"taken": {"command": "zeds"}}


def imported(world):
    return tomllib.loads((world.home / "config.toml").read_text())["mcp_servers"]


def test_an_imported_server_keeps_what_any_agent_forbids(world):
    world.configure()
    server = {key: value for key, value in fake_server().items() if key in ("command", "args", "env")}
    saved(world.root / ".cursor/mcp.json", {"mcpServers": {"one": server}})
    assert "cannot see what you switched off" in world.run("mcp", "import").stdout
    assert world.run("mcp", "call", "one", "read").returncode == 0

    saved(world.root / ".claude.json", {"mcpServers": {"one": server}})
    rules = saved(world.root / ".claude/settings.json", "{ oops")
    failed = world.run("mcp", "import", "--force")
    assert failed.returncode == 1 and f"{rules} is not valid JSON" in failed.stderr
    saved(rules, {"permissions": {"deny": ["mcp__one__read"]}})
    servers = {"one": server | {"excludeTools": ["write"]}, "off": {"command": "x"}}
    saved(world.root / ".qwen/settings.json", {"mcpServers": servers, "mcp": {"excluded": ["off"]}})
    said = world.run("mcp", "import").stdout
    assert "fewer limits" in said and "enabled = false, because of `mcp.excluded`" in said
    assert str(rules) in world.run("mcp", "import", "--force").stdout
    wanted = {"one": server | {"disabled_tools": ["read", "write"]}, "off": {"command": "x", "enabled": False}}
    assert imported(world) == wanted
    assert "disabled_tools" in world.run("mcp", "call", "one", "read").stderr
    assert world.run("mcp", "import", "--force").stdout.count("is there already") == 4 and imported(world) == wanted


def test_an_entry_laid_over_codexs_keeps_codexs_limits(world):
    saved(world.root / ".codex/config.toml", '[mcp_servers.db]\ncommand = "a"\ndisabled_tools = ["drop"]\n')
    saved(world.root / ".gemini/settings.json", {"mcpServers": {"db": {"command": "b", "excludeTools": ["write"]}}})
    assert world.run("mcp", "import", "gemini", "--force").returncode == 0
    assert imported(world) == {"db": {"command": "b", "disabled_tools": ["write", "drop"]}}


def test_adopting_spares_a_server_that_a_rule_knows_by_its_command(world):
    path = saved(world.root / ".claude.json", {"mcpServers": {"a": {"command": "true"}}})
    rules = saved(world.root / ".claude/settings.json", {"allowedMcpServers": [{"serverCommand": ["true"]}]})
    qwens, before = saved(world.workspace / ".qwen/settings.json"), path.read_text()
    done = world.run("adopt", "--yes")
    assert done.returncode == 0 and f"'a' is left as it is. A rule in {rules}" in done.stderr
    assert path.read_text() == before and '"hub"' in qwens.read_text() and "approve" in done.stderr


@pytest.mark.parametrize("is_imported", [True, False], ids=["imported", "in a list that was trusted earlier"])
def test_claude_codes_client_logs_in_at_the_address_that_it_was_registered_with(world, is_imported):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    service = Service()
    servers = {"one": {"type": "http", "url": service.url, "oauth": {"clientId": "mine", "callbackPort": port}}}
    world.configure('mcp_oauth_credentials_store = "file"')
    path = saved(world.root / ".claude.json" if is_imported else world.workspace / ".mcp.json", {"mcpServers": servers})
    try:
        if is_imported:
            world.run("mcp", "import")
        else:
            digest = hashlib.sha256(json.dumps([str(path), servers]).encode()).hexdigest()
            saved(world.home / "trust.json", [{"directory": str(path.parent), "file": path.name, "digest": digest}])
        process, url = begin_login(world)
        assert query(url)["redirect_uri"] == f"http://localhost:{port}/callback"
        visit(consent(url))
        assert "Logged in to 'one'" in process.communicate(timeout=PATIENCE)[0]
    finally:
        service.close()
