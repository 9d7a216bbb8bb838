"""How `moorage exec` reports the agent's calls, in text and in JSON.

The calls are read with the SDK's types. Those load msgspec, which would slow every start, so this module is imported
only at a turn's first call.
"""

import json

from moorage.cli.ui.item_text import command_line, tool_call, why_failed
from moorage.cli.ui.terminal import one_line
from moorage.client import results
from moorage.client.conversation import Message
from moorage.client.results import CommandExecution, FileChange, Item, McpToolCall, member

_STATUSES = {"inProgress": "in_progress", "completed": "completed"}


def opening_lines(raw: Message, width: int) -> list[str]:
    """Returns the lines that announce a call."""
    match item := results.item(raw):
        case McpToolCall():
            return [one_line(f"> {tool_call(item)}", width)]
        case CommandExecution(raw={"source": "agent" | "userShell"}):
            return [one_line(f"$ {command_line(item)}", width)]
        case FileChange():
            return [f"* {change.kind} {change.path}" for change in item.changes]
    return []


def failure(raw: Message, width: int) -> str:
    """Returns why a call failed: its own reason, or else what can be said of its kind."""
    item = results.item(raw)
    return why_failed(item) or _unexplained(item, width)


def as_json(raw: Message) -> Message | None:
    """Returns a call as `codex exec --json` spells it, or None for a kind that Codex does not report."""
    shown: Message
    match item := results.item(raw):
        case CommandExecution():
            shown = {"type": "command_execution", "command": item.command}
            shown |= {"aggregated_output": item.output or "", "exit_code": item.exit_code}
        case FileChange():
            shown = {
                "type": "file_change",
                "changes": [{"path": each.path, "kind": each.kind} for each in item.changes],
            }
        case McpToolCall():
            shown = {"type": "mcp_tool_call", "server": item.server, "tool": item.tool, "arguments": item.arguments}
            shown |= {"result": item.result and _result(item.result), "error": raw.get("error")}
        case Item(type="collabAgentToolCall"):
            states = {
                key: {"status": _snake(each["status"]), "message": each["message"]}
                for key, each in raw["agentsStates"].items()
            }
            shown = {"type": "collab_tool_call", "tool": _snake(raw["tool"]), "sender_thread_id": raw["senderThreadId"]}
            shown |= {"receiver_thread_ids": raw["receiverThreadIds"], "prompt": raw["prompt"], "agents_states": states}
        case _:
            return None
    reason = {"error": raw["error"]} if raw.get("error") else {}
    return shown | reason | {"status": _STATUSES.get(raw["status"], "failed")}


def _snake(name: str) -> str:
    return "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name)


def _unexplained(item: Item, width: int) -> str:
    if isinstance(item, FileChange):
        return "the patch did not apply, and no file was changed"
    if isinstance(item, CommandExecution):
        return "it did not finish" if item.exit_code is None else "exit code 0"
    content = item.raw.get("contentItems") or member(item.raw, "result", "content")
    return one_line(json.dumps(content, ensure_ascii=False), width) if content else "it gave no result"


def _result(result: results.Json) -> Message:
    meta = {"_meta": result["_meta"]} if result.get("_meta") else {}
    return {"content": result.get("content", []), **meta, "structured_content": result.get("structuredContent")}
