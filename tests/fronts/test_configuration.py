"""What a client is told of the configuration, and how it changes it."""

import json

import pytest
from harness import RefusedError

from moorage.config.shown import without_secrets
from moorage.testing import fake_server

PROFILES = """
profiles.deep = { model = "thinker", model_reasoning_effort = "high" }
profiles.away = { model = "claude-x", model_provider = "anthropic" }
"""


def test_a_client_is_offered_what_the_configuration_names_and_no_secret(world):
    local = {"command": "run", "args": ["--api-key", "SECRET1", "--fast"], "env": {"PLAIN": "SECRET2"}}
    remote = {"url": "https://me:SECRET3@example.test/mcp?k=SECRET4", "http_headers": {"X-Any": "SECRET5"}}
    world.configure(
        PROFILES + 'approval_policy = "on-failure"',
        'experimental_bearer_token = "SECRET6"\nenv_key = "sk-SECRET7"',
        env=local,
        b=remote,
    )
    (world.root / ".codex").mkdir()
    (world.root / ".codex/config.toml").write_text('approvals_reviewer = "auto_review"\ncompact_prompt = "Be brief."')
    app = world.app("-c", "sandbox_mode=read_only")

    assert app.call("account/read") == {"account": None, "requiresOpenaiAuth": False}
    app.send(id="bare", method="configRequirements/read")
    assert app.reply("bare") == {"requirements": None}
    assert [each["name"] for each in app.call("experimentalFeature/list")["data"]] == ["mcp_connection_sharing"]

    first = app.call("model/list", limit=1)
    rest = app.call("model/list", cursor=first["nextCursor"])
    assert [(each["id"], each["isDefault"]) for each in first["data"] + rest["data"]] == [
        ("scripted", True),
        ("thinker", False),
        ("claude-x", False),
    ]
    assert (rest["data"][0]["defaultReasoningEffort"], rest["nextCursor"]) == ("high", None)
    assert [each["id"] for each in app.call("model/list", modelProvider="anthropic")["data"]][:2] == [
        "claude-x",
        "claude-opus-5-6",
    ]
    with pytest.raises(RefusedError, match="invalid cursor: junk"):
        app.call("model/list", cursor="junk")

    read = app.call("config/read", includeLayers=True)
    config, origins = read["config"], read["origins"]
    assert "SECRET" not in json.dumps([read, app.call("modelProvider/list")])
    assert config["mcp_servers"]["env"] == {
        "command": "run",
        "args": ["--api-key", "***", "--fast"],
        "env": {"PLAIN": "***"},
    }
    assert (config["sandbox_mode"], config["approval_policy"]) == ("read-only", "on-request")
    assert (config["approvals_reviewer"], config["compact_prompt"]) == ("user", "Be brief.")
    assert [layer["name"] for layer in read["layers"]] == [
        origins[key]["name"] for key in ("sandbox_mode", "model", "compact_prompt")
    ]
    assert origins["model"]["name"]["file"] == str(world.home / "config.toml")


@pytest.mark.parametrize("name", ["tools", "plugins", "env"])
def test_a_servers_name_has_no_bearing_on_what_is_hidden(name):
    shown = without_secrets({"mcp_servers": {name: {"command": "run", "env": {"DB": "hunter2"}}}})
    assert shown["mcp_servers"][name] == {"command": "run", "env": {"DB": "***"}}


def test_a_client_edits_only_moorages_own_file_and_only_to_something_usable(world):
    world.configure("# mine", one=fake_server())
    path, codex = world.home / "config.toml", world.root / ".codex/config.toml"
    codex.parent.mkdir()
    codex.write_text('instructions = "Codex\'s"')
    app = world.app("-c", "sandbox_mode=read-only")
    thread, read = app.thread(), app.call("config/read", includeLayers=True)

    def write(*edits, **params):
        listed = [{"keyPath": key, "value": value, "mergeStrategy": "upsert"} for key, value in edits]
        return app.call("config/batchWrite", edits=listed, **params)

    before = path.read_bytes()
    for edits, params, complaint in [
        ([], {"filePath": str(codex)}, "writes only its own"),
        ([], {"expectedVersion": "sha256:old"}, "has changed since"),
        ([("sandbox_mode", "open")], {}, "must be one of"),
        ([("model_provider", "nobody")], {}, "no model provider"),
        ([("profiles.p.approval_policy", 3)], {}, "must be one of"),
        ([("mcp_servers.one.command", None)], {}, "command is missing"),
        ([("mcp_servers", read["config"]["mcp_servers"])], {}, "in place of a secret"),
        ([("model.name", "x")], {}, "not a table"),
        ([("a..b", 1)], {}, "cannot be read"),
    ]:
        with pytest.raises(RefusedError, match=complaint):
            write(("model", "next"), *edits, **params)
    assert path.read_bytes() == before

    edits = [("model", "next"), ('projects."/a.b"', {"trust_level": "trusted"}), ("mcp_servers.two", fake_server())]
    done = write(*edits, expectedVersion=read["origins"]["model"]["version"], reloadUserConfig=True)
    read = app.call("config/read")
    assert (done["status"], done["filePath"], done["version"]) == ("ok", str(path), read["origins"]["model"]["version"])
    assert (read["config"]["model"], read["config"]["projects"]) == ("next", {"/a.b": {"trust_level": "trusted"}})
    assert app.tool(thread, server="two") and path.read_text().startswith("# mine\n")

    hidden = app.call("config/value/write", keyPath="sandbox_mode", value="workspace-write", mergeStrategy="replace")
    assert (hidden["status"], hidden["overriddenMetadata"]["effectiveValue"]) == ("okOverridden", "read-only")
    assert write(("instructions", "Mine"))["status"] == "ok"
    assert write(("instructions", None))["overriddenMetadata"]["overridingLayer"]["name"]["file"] == str(codex)
    assert app.call("skills/config/write", name="any", enabled=False) == {"effectiveEnabled": False}
    assert app.call("skills/config/write", name="any", enabled=True) == {"effectiveEnabled": True}
    assert codex.read_text() == 'instructions = "Codex\'s"'
