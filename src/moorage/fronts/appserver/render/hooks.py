"""A hook's run in Codex's shape."""

from moorage.domain.events import HookChanged
from moorage.domain.hooks import camel_name
from moorage.wire.mcp import JsonObject


def hook_changed(signal: HookChanged) -> tuple[str, JsonObject]:
    run = signal.run
    shown = {
        "id": run.id,
        "eventName": camel_name(run.event),
        "handlerType": "command",
        "executionMode": "async" if run.is_async else "sync",
        "scope": "thread" if run.event in ("SessionStart", "SessionEnd", "SubagentStart") else "turn",
        "sourcePath": run.source_path,
        "source": run.source,
        "displayOrder": run.order,
        "status": run.status,
        "statusMessage": run.status_message,
        "startedAt": run.started_ms // 1000,
        "completedAt": None if run.duration_ms is None else (run.started_ms + run.duration_ms) // 1000,
        "durationMs": run.duration_ms,
        "entries": [{"kind": each.kind, "text": each.text} for each in run.entries],
    }
    return "hook/started" if run.status == "running" else "hook/completed", {"turnId": signal.turn_id, "run": shown}
