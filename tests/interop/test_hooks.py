"""Hooks against the real Codex: its list, its hashes and its schema."""

import json
import subprocess

from harness import TRUSTED, App
from interop.conftest import OFFLINE_CODEX

from moorage.config.hooks.declarations import EVENTS
from moorage.testing import call, say

HANDLERS = [
    {"command": "true"},
    {"command": "echo 'é \"' >/dev/null", "timeout": 2, "statusMessage": "Checking"},
    {"command": "true", "async": True, "timeout": 9},
    {"command": "true", "additionalContextLimit": 100},
    {"command": "true", "additionalContextLimit": 2500, "timeout": 0},
]


def test_codex_lists_the_same_hooks_and_its_trust_counts(world, native_codex, codex_frame):
    home, handlers = world.outside, [{"type": "command", **each} for each in HANDLERS]
    groups = [{"hooks": handlers}, *({"matcher": each, "hooks": handlers[:1]} for each in ("Bash|Edit", "*", ""))]
    (home / "hooks.json").write_text(json.dumps({"hooks": {each: groups for each in EVENTS if "Model" not in each}}))
    (home / "config.toml").write_text(f'{OFFLINE_CODEX}\n[[hooks.Stop]]\nhooks = [{{type = "command", command = ":"}}]')
    world.env["CODEX_HOME"] = str(home)

    def listed(app):
        return {each["key"]: each for each in app.call("hooks/list")["data"][0]["hooks"]}

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([native_codex, "app-server"], cwd=world.workspace, env=world.env, **pipes) as process:
        codex = App(process)
        try:
            codex.call("initialize", clientInfo={"name": "test", "version": "1"})
            expected, app = listed(codex), world.app()
            ours = listed(app)
            assert ours.keys() == expected.keys()
            assert [
                (key, name, value, expected[key][name])
                for key in ours
                for name, value in ours[key].items()
                if value != expected[key][name]
            ] == []
            states = {key: {"trusted_hash": each["currentHash"]} for key, each in expected.items()}
            codex.call(
                "config/batchWrite", edits=[{"keyPath": "hooks.state", "value": states, "mergeStrategy": "upsert"}]
            )
        finally:
            process.kill()
            codex.reader.join()
    assert {each["trustStatus"] for each in listed(app).values()} == {"trusted"}
    codex_frame({"id": 1, "result": app.call("hooks/list")}, "hooks/list")
    again = "if grep -q 'active.:false'; then echo again >&2; exit 2; fi"
    (world.home / "hooks.json").write_text(json.dumps({"hooks": {"Stop": [{"hooks": [{"command": again}]}]}}))
    app.turn(app.thread(**TRUSTED), call("exec_command", {"cmd": "true"}), say("Done."))
    assert app.items("hookPrompt") and app.all("hook/started")
    for message in (message for message in app.seen if "method" in message):
        codex_frame(message)
