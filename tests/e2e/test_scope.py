"""Which workspaces a process serves."""

import json
import os
import shlex

import pytest
from harness import MODERN, App

from moorage.pool.known import entries
from moorage.testing import fake_server


def install(folder, name, server=None):
    """The fake server as a program of that name. Returns its entry."""
    server = server or fake_server(versions=MODERN)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\nexec {shlex.join([server['command'], *server['args']])}\n")
    (folder / name).chmod(0o755)
    return {"command": str(folder / name), "env": server["env"]}


def seen_from(app, *workspaces):
    return [app.tool(app.thread(cwd=str(each)), env=True) for each in workspaces]


@pytest.mark.parametrize(
    ("program", "entry", "file", "is_one"),
    [
        ("unknown", {}, None, False),
        ("unknown", {"scope": "machine"}, None, True),
        ("context7-mcp", {}, None, True),
        ("context7-mcp", {"scope": "workspace"}, None, False),
        ("context7-mcp", {"cwd": "."}, None, False),
        ("context7-mcp", {"args": ["--config=./settings.json"]}, None, False),
        ("context7-mcp", {"args": ["--config", "settings.json"]}, "settings.json", False),
        ("firecrawl-mcp", {}, ".env", False),
        ("mcp-server-filesystem", {"args": ["/srv"]}, None, True),
        ("mcp-server-filesystem", {"args": ["/srv", "not-there-yet"]}, None, False),
        ("mcp-server-filesystem", {}, None, False),
        ("mcp-server-git", {}, None, False),
    ],
)
def test_one_process_serves_all_workspaces_only_where_the_directory_does_not_matter(
    world, program, entry, file, is_one
):
    world.configure(one=install(world.root / "bin", program) | entry)
    if file:
        (world.workspace / file).touch()
    here, there = seen_from(world.app(), world.workspace, world.outside)
    assert (here["pid"] == there["pid"]) == is_one
    assert here["cwd"] == str(world.home / "neutral/one" if is_one else world.workspace)
    assert here["env"].get("CLAUDE_PROJECT_DIR") == (None if is_one or "cwd" in entry else str(world.workspace))


def test_a_machine_wide_server_is_split_by_credentials_and_programs_but_not_by_path(world):
    entry = install(world.root / "bin", "server") | {"command": "server", "scope": "machine", "env_vars": ["TOKEN"]}
    install(world.root / "other", "server")
    world.configure(one=entry)

    def seen(*directories, token="first"):
        path = os.pathsep.join([*map(str, directories), str(world.root / "bin"), os.environ["PATH"]])
        return seen_from(world.app(env={"PATH": path, "TOKEN": token}), world.workspace)[0]

    first = seen(world.workspace / ".venv/bin", "node_modules/.bin")
    assert first["env"]["PATH"].startswith(f"{world.root}/bin:")
    assert seen()["pid"] == first["pid"] != seen(world.root / "other")["pid"]
    assert seen(token="second")["env"]["TOKEN"] == "second"
    assert "Serving all workspaces: one\n" in world.run("ps").stdout


def test_a_machine_wide_launcher_script_is_split_by_the_program_that_path_chooses(world):
    (script := world.root / "launch").write_text("#!/bin/sh\nexec server\n")
    script.chmod(0o755)
    entries = [install(world.root / folder, "server") for folder in ("a", "b")]
    world.configure(one=entries[0] | {"command": str(script), "scope": "machine"})
    apps = [world.app(env={"PATH": f"{world.root / folder}:{os.environ['PATH']}"}) for folder in ("a", "b")]
    assert len({seen_from(app, world.workspace)[0]["pid"] for app in apps}) == 2


def test_a_machine_wide_server_cannot_start_from_a_workspace(world):
    world.configure(one=fake_server() | {"scope": "machine", "cwd": "docs"})
    assert "Give a full path" in world.app().servers()[0]["last_error"]


def test_a_workspace_that_is_made_anew_gets_a_new_process_also_for_a_loaded_thread(world):
    world.configure(one=fake_server(versions=MODERN))
    (project := world.root / "project").mkdir()
    app = world.app()
    old = app.tool(thread := app.thread(cwd=str(project)))
    project.rename(world.root / "project.old")
    project.mkdir()
    new = app.tool(app.thread(cwd=str(project)))
    assert new["cwd"] == str(project) and old["pid"] != new["pid"] == app.tool(thread)["pid"]


def test_a_wrapped_server_gets_claude_codes_project_and_is_still_shared_with_other_agents(world):
    server = fake_server()

    def seen(**env):
        words = ("hub", "--name", "one", "--env", "FAKE_MCP_OPTIONS", "--", server["command"], *server["args"])
        agent = App(world.start(*words, env=server["env"] | env))
        agent.call(
            "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo={"name": "a", "version": "1"}
        )
        return agent.call("tools/call", name="read", arguments={"env": True})["structuredContent"]

    other, claude = seen(), seen(CLAUDE_PROJECT_DIR=str(world.workspace), CLAUDE_CODE_SESSION_ID="1")
    assert other["pid"] == claude["pid"] and claude["env"]["CLAUDE_PROJECT_DIR"] == str(world.workspace)
    assert seen(CLAUDE_PROJECT_DIR=str(world.root))["env"]["CLAUDE_PROJECT_DIR"] == str(world.root)


@pytest.mark.parametrize(("server", "spared"), [(fake_server(), 2), (fake_server(versions=MODERN), 1)])
def test_only_the_copies_that_threads_would_have_started_count_as_saved(world, server, spared):
    world.configure(one=server | {"scope": "machine"})
    app = world.app()
    for _ in range(3):
        app.turn(app.thread())
    seen_from(app, world.workspace, world.workspace, world.outside)
    status = json.loads(world.run("ps", "--json").stdout)
    assert (len(status["servers"][0]["holders"]), status["saved"]["processes"]) == (6, spared)


def test_no_two_known_servers_claim_one_name_and_each_can_be_recognised():
    known = entries().values()
    claims = [
        (kind, word) for each in known for kind in ("names", "npm", "pypi", "programs") for word in getattr(each, kind)
    ]
    assert len(known) >= 40 and len(claims) == len(set(claims))
    assert all(each.names or each.npm or each.pypi or each.programs for each in known)
