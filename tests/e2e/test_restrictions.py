"""Restrictions as the clients meet them."""

import json

import pytest
from acp_editor import Editor, run
from harness import TRUSTED, RefusedError, outputs, texts

from moorage.testing import say, script

HOOK = 'hooks.PreToolUse = [{ hooks = [{ type = "prompt", prompt = "check" }] }]'
# Python imports this as `sitecustomize`. Nothing that moorage offers can move the administrator's files.
ADMINISTERED = """
import pathlib, sys
if "moorage.daemon.main" in " ".join(sys.orig_argv):
    from moorage.config.restrictions import administrator
    administrator.FOLDER = pathlib.Path({folder!r})
"""


def test_a_hook_is_named_and_holds_every_client_to_the_strictest_policies(world):
    world.configure(f'{HOOK}\npersonality = "none"')
    done = world.run("exec", "--yolo", script(run("touch made")))
    assert done.stderr.count("has a PreToolUse hook") == 1 and not (world.workspace / "made").exists()
    app = world.app()
    opened = app.call("thread/start", **TRUSTED)
    assert (opened["sandbox"]["type"], opened["approvalPolicy"]) == ("readOnly", "untrusted")
    assert "features.hooks = false" in app.take("warning")["params"]["message"]
    editor = Editor(world)
    modes = editor.call("session/new", cwd=editor.cwd, mcpServers=[])["modes"]["availableModes"]
    assert [mode["id"] for mode in modes] == ["configured", "plan"]
    found = {(each["status"], each["message"]) for each in json.loads(world.run("doctor", "--json").stdout)["checks"]}
    assert ("ignored", f"{world.home}/config.toml: these keys have no effect: personality") in found
    assert any(status == "warning" and "PreToolUse" in message for status, message in found)


def test_no_client_gets_round_an_administrator(world):
    (world.outside / "sitecustomize.py").write_text(ADMINISTERED.format(folder=str(world.outside)))
    (world.outside / "requirements.toml").write_text(
        'allowed_sandbox_modes = ["read-only"]\nadditional_developer_instructions = "Mind the policy."'
    )
    world.env["PYTHONPATH"] = str(world.outside)
    app = world.app()
    assert app.call("configRequirements/read")["requirements"]["allowedSandboxModes"] == ["read-only"]
    thread, full = app.thread(), {"sandboxPolicy": {"type": "dangerFullAccess"}}
    for method, params in (
        ("thread/start", TRUSTED),
        ("turn/start", full | {"threadId": thread, "input": [{"type": "text", "text": "Hello"}]}),
        ("command/exec", full | {"command": ["touch", "made"]}),
    ):
        with pytest.raises(RefusedError, match=r"not allowed by .*requirements\.toml"):
            app.call(method, **params)
    editor = Editor(world)
    assert "read-only" in editor.error("session/set_mode", sessionId=editor.new(), modeId="full-access")["message"]
    provider = ("-c", f'model_providers.other.base_url="{world.model.url}"', "-c", "model_provider=other", "-m", "m")
    (world.home / "config.toml").write_text("[")
    done = world.run("exec", "--ignore-user-config", "--ignore-rules", "--yolo", *provider, script(run("touch made")))
    assert "It counts as read-only" in done.stderr and not (world.workspace / "made").exists()
    assert "Mind the policy." in texts(world.model.requests[-1], "developer")


def test_a_projects_settings_and_codexs_keys_reach_the_turn(world):
    (world.home / "base.md").write_text("Be brief.")
    (world.workspace / "TEAM.md").write_text("Use tabs.")
    (world.workspace / ".codex").mkdir()
    (world.workspace / ".codex" / "config.toml").write_text('shell_environment_policy.filters.DEMO = "exclude"')
    keys = 'model_instructions_file = "base.md"\nproject_doc_fallback_filenames = ["TEAM.md"]\nservice_tier = "flex"'
    world.configure(f'{keys}\nmodel_verbosity = "low"')
    app = world.app(env={"DEMO": "secret"})
    app.turn(app.thread(**TRUSTED), run("echo got=$DEMO."), say("Done."))
    request = world.model.requests[-1]
    assert (request["instructions"], request["service_tier"]) == ("Be brief.", "flex")
    assert request["text"] == {"verbosity": "low"}
    assert "Use tabs." in texts(request, "user")[0] and "got=." in outputs(request)[0]
    world.configure(f'{keys}\nprojects."{world.workspace}".trust_level = "untrusted"')
    opened = app.call("thread/start")
    app.turn(opened["thread"]["id"], say("Done."))
    assert opened["approvalPolicy"] == "untrusted" and "Use tabs." not in texts(world.model.requests[-1], "user")[0]
