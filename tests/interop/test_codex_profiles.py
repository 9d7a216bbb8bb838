"""A permission profile gives a command what it gives under Codex, and Codex reads the state that servers are told."""

import json
import subprocess

import pytest
from interop.conftest import OFFLINE_CODEX

from moorage.config.load import Config
from moorage.domain.policy import ordinary_policy
from moorage.domain.settings import ClientContext
from moorage.tools.mcp.sandbox_state import sandbox_state

FILES = ["a", "top.env", "sub/a", "sub/b.env", "sub/c.key", "sub/deep/a", "../outside/a", "../outside/open/a"]
TRY = 'for f; do if ! grep -qs text "$f"; then printf x; elif (: >> "$f") 2>&-; then printf w; else printf r; fi; done'
# Codex's sandbox would leave empty folders in a writable /tmp.
WORKSPACE = 'extends = ":workspace"\nfilesystem.":slash_tmp" = "read"\n'


@pytest.mark.parametrize(
    "profile",
    [
        WORKSPACE + 'filesystem.":workspace_roots" = { "**/*.{env,key}" = "deny", "sub/deep" = "read" }',
        WORKSPACE
        + 'workspace_roots."~/outside" = true\nfilesystem.":workspace_roots" = { "*.env" = "deny", a = "deny" }',
        WORKSPACE + 'filesystem."~/outside" = { "." = "deny", open = "write" }',
        'extends = ":read-only"\nfilesystem.":workspace_roots"."sub/**" = "write"',
    ],
    ids=["globs", "roots", "reopened", "read-only"],
)
def test_codex_agrees(world, native_codex, monkeypatch, profile):
    for name in FILES:
        (world.workspace / name).parent.mkdir(exist_ok=True)
        (world.workspace / name).write_text("text")
    (codex_home := world.root / ".codex").mkdir()
    (codex_home / "config.toml").write_text(f'{OFFLINE_CODEX}default_permissions = "p"\n[permissions.p]\n{profile}')
    command = ["/bin/sh", "-c", TRY, "sh", *FILES]

    def under_codex(*options):
        argv = [native_codex, "sandbox", *options, "--", *command]
        done = subprocess.run(argv, env=world.env, cwd=world.workspace, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return done.stdout

    monkeypatch.setenv("MOORAGE_HOME", str(world.home))
    settings = Config(world.home, ClientContext(cwd=str(world.workspace), env=world.env)).defaults
    state = sandbox_state(ordinary_policy(settings, ()), world.env)
    ours = world.app().call("command/exec", command=command)["stdout"]
    assert ours == under_codex("-P", "p") == under_codex("--sandbox-state-json", json.dumps(state))
