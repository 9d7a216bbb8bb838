"""A refused command and a failed edit say why, wherever they are shown."""

import json

from moorage.testing import call, say, script

PATCH = "*** Begin Patch\n*** Update File: totals.py\n@@\n-absent\n+other\n*** End Patch"


def test_exec_show_and_export_give_the_reason(world):
    (world.workspace / "totals.py").write_text("present\n")
    escalated = {"cmd": "touch made", "sandbox_permissions": "require_escalated", "justification": "Needed."}
    steps = script(call("exec_command", escalated), call("apply_patch", {"input": PATCH}), say("Done."))
    lines = [*map(json.loads, world.run("exec", "--json", "-s", "read-only", steps).stdout.splitlines())]
    items = {each["item"]["type"]: each["item"] for each in lines if each["type"] == "item.completed"}
    command, patch = items["command_execution"], items["file_change"]
    assert command["status"] == patch["status"] == "failed"
    assert command["error"]["message"].startswith("Not run: ")
    assert "totals.py does not match" in patch["error"]["message"]
    shown, exported = (world.run("threads", each, lines[0]["thread_id"]).stdout for each in ("show", "export"))
    assert "* Edit\n  The patch was not applied" in shown and "totals.py does not match" in " ".join(shown.split())
    assert patch["error"]["message"] in exported and command["error"]["message"] in exported
