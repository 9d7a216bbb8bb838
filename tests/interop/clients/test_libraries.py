"""promptfoo and the AI SDK's Codex provider, with moorage as their Codex and their own defaults otherwise."""

import json
from pathlib import Path

import pytest
from interop.clients.conftest import CLIENTS, output_of

from moorage.testing import call, say, script

TURN = (call("exec_command", {"cmd": "echo $((6 * 7))nd"}), say("All", " done."))
QUIET_PROMPTFOO = {f"PROMPTFOO_DISABLE_{each}": "1" for each in ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")}


def test_promptfoo_runs_a_turn_and_grades_it(world, tap, node):
    config = {
        "codex_path_override": tap.executable,
        "skip_git_repo_check": True,
        "cli_env": {"MOORAGE_HOME": str(world.home)},
    }
    evaluation = {
        "prompts": ["{{task}}"],
        "providers": [{"id": "openai:codex-app-server", "config": config}],
        "tests": [{"vars": {"task": script(*TURN)}, "assert": [{"type": "equals", "value": "All done."}]}],
    }
    (world.workspace / "promptfooconfig.json").write_text(json.dumps(evaluation))
    output_of(node(CLIENTS / ".bin" / "promptfoo", "eval", "--no-share", "-o", "results.json", **QUIET_PROMPTFOO))
    (result,) = json.loads((world.workspace / "results.json").read_text())["results"]["results"]
    response = result["response"]
    assert result["success"] and response["output"] == "All done." and response["tokenUsage"]["total"] > 0
    assert "42nd" in json.dumps(response["metadata"])
    tap.check()


@pytest.mark.parametrize("way", ["app-server", "exec"])
def test_the_ai_sdk_runs_a_turn(tap, node, way):
    program = Path(__file__).with_name("ai_sdk.mjs")
    out = output_of(node(program, CLIENTS, way, tap.executable, "Do this.\n" + script(*TURN)))
    seen = json.loads(out.splitlines()[0])
    assert "[WARN]" not in out  # as when a frame does not fit the provider's own schemas
    assert (seen["text"], seen["finishReason"]) == ("All done.", "stop")
    assert "42nd" in json.dumps(seen["results"]) and seen["tokens"] > 0
    if way == "app-server":
        tap.check()
