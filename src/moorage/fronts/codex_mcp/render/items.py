"""Items in the shapes of Codex's events."""

import os
from collections.abc import Iterator
from typing import assert_never

from moorage.domain import items as i
from moorage.domain.command_line import without_shell, words_of
from moorage.shell.intent import Intent, intents
from moorage.wire.bulk import by_reference
from moorage.wire.codec import decode_stored
from moorage.wire.mcp import JsonObject


def item(shown: i.Item) -> JsonObject | None:
    """Renders what `item_started` and `item_completed` carry."""
    match shown:
        case i.UserMessage():
            content = [{"type": "text", "text": shown.text, "text_elements": []}]
            return {"type": "UserMessage", "id": shown.id, "content": content}
        case i.AgentMessage(is_plan=True):
            return {"type": "Plan", "id": shown.id, "text": shown.text}
        case i.AgentMessage():
            return {"type": "AgentMessage", "id": shown.id, "content": [{"type": "Text", "text": shown.text}]}
        case i.Reasoning():
            return {"type": "Reasoning", "id": shown.id, "summary_text": shown.summary, "raw_content": []}
        case i.CommandRun():
            ending = {"status": "in_progress"} if shown.status == "running" else _command_ending(shown)
            return {"type": "CommandExecution", "id": shown.id, **_command(shown), **ending}
        case i.PatchRun():
            ending = {} if shown.status == "running" else _patch_ending(shown)
            return {"type": "FileChange", "id": shown.id, "changes": changes(shown), **ending}
        case i.Compaction():
            return {"type": "ContextCompaction", "id": shown.id}
        case i.McpCall() | i.AgentCall() | i.ImageView() | i.HiddenCall() | i.PlanUpdate() | i.ToolSearch():
            return None
        case i.ClientCall() | i.ReviewMark():  # only an app-server client brings these about
            return None
        case _:
            assert_never(shown)


def begun(shown: i.Item, turn_id: str, at_ms: int, *, is_asked_about: bool) -> Iterator[JsonObject]:
    call = {"call_id": shown.id, "turn_id": turn_id}
    if isinstance(shown, i.CommandRun):
        yield {"type": "exec_command_begin", **call, "started_at_ms": at_ms, **_command(shown)}
    elif isinstance(shown, i.PatchRun):
        yield {"type": "patch_apply_begin", **call, "auto_approved": not is_asked_about, "changes": changes(shown)}
    elif isinstance(shown, i.McpCall):
        yield {"type": "mcp_tool_call_begin", **call, "invocation": _invocation(shown)}


def ended(shown: i.Item, turn_id: str, at_ms: int) -> Iterator[JsonObject]:
    call = {"call_id": shown.id, "turn_id": turn_id}
    match shown:
        case i.UserMessage():
            yield {"type": "user_message", "message": shown.text, "images": [], "local_images": [], "text_elements": []}
        case i.AgentMessage():
            yield {"type": "agent_message", "message": shown.text, "phase": shown.phase, "memory_citation": None}
        case i.Reasoning():
            yield from ({"type": "agent_reasoning", "text": text} for text in shown.summary)
        case i.CommandRun():
            ending = _command(shown) | _command_ending(shown)
            yield {"type": "exec_command_end", **call, "completed_at_ms": at_ms, **ending}
        case i.PatchRun():
            ending = {"success": shown.status == "completed", "changes": changes(shown), **_patch_ending(shown)}
            yield {"type": "patch_apply_end", **call, **ending}
        case i.McpCall():
            error = shown.output if shown.status == "declined" else shown.error
            outcome = {"Err": error} if error else {"Ok": by_reference(shown.result)}
            ending = {"duration": _duration(shown), "result": outcome}
            yield {"type": "mcp_tool_call_end", **call, "invocation": _invocation(shown), **ending}
        case i.AgentCall():
            yield {"type": "background_event", "message": f"{shown.title}: {shown.output}"}
        case i.PlanUpdate():
            yield {"type": "plan_update", "explanation": shown.explanation, "plan": shown.steps}
        case i.ImageView():
            yield {"type": "view_image_tool_call", "call_id": shown.id, "path": shown.path}
        case i.Compaction() if shown.summary is not None:
            yield {"type": "context_compacted"}


def changes(patch: i.PatchRun) -> JsonObject:
    return {
        each.path: {"type": "update", "unified_diff": each.diff, "move_path": each.moved_to}
        if each.kind == "update"
        else {"type": each.kind, "content": each.diff}
        for each in patch.changes
    }


def parsed(command: str) -> list[JsonObject]:
    return [_part(each) for each in intents(without_shell(command))]


def _part(intent: Intent) -> JsonObject:
    details: dict[str, JsonObject] = {
        "read": {"name": os.path.basename(intent.path or ""), "path": intent.path},
        "list_files": {"path": intent.path},
        "search": {"query": intent.query, "path": intent.path},
    }
    return {"type": intent.kind, "cmd": intent.command, **details.get(intent.kind, {})}


def _command(run: i.CommandRun) -> JsonObject:
    return {
        "process_id": run.process_id,
        "command": words_of(run.command),
        "cwd": run.cwd,
        "parsed_cmd": parsed(run.command),
        "source": "agent" if run.typed is None else "unified_exec_interaction",
    }


def _command_ending(run: i.CommandRun) -> JsonObject:
    """Renders how a command ended. Codex's clients need an exit code, also of one that goes on or was cut short."""
    exit_code = run.exit_code if run.exit_code is not None else 0 if run.status == "completed" else -1
    output = dict.fromkeys(("stdout", "aggregated_output", "formatted_output"), run.printed)
    status = "in_progress" if run.status == "running" else run.status
    return {**output, "stderr": "", "exit_code": exit_code, "duration": _duration(run), "status": status}


def _patch_ending(patch: i.PatchRun) -> JsonObject:
    out, err = (patch.output, "") if patch.status == "completed" else ("", patch.output)
    return {"status": patch.status, "stdout": out, "stderr": err}


def _invocation(call: i.McpCall) -> JsonObject:
    return {"server": call.server, "tool": call.tool, "arguments": decode_stored(call.passed or call.arguments)}


def _duration(call: i.Call) -> JsonObject:
    seconds, milliseconds = divmod(call.duration_ms or 0, 1000)
    return {"secs": seconds, "nanos": milliseconds * 1_000_000}
