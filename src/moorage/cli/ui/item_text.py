"""The plain words for a turn's items that the chat, `threads` and `exec` share: calls, diffs and failures."""

import json

from moorage.client.results import CommandExecution, Item, McpToolCall, text_at

_SIGNS = {"add": "+", "update": "", "delete": "-"}


def command_line(item: CommandExecution) -> str:
    """Returns a command as it was written, without the shell that runs it."""
    actions = item.raw.get("commandActions")
    return str(actions[0]["command"]) if actions else item.command


def result_text(item: McpToolCall) -> str:
    result = item.result or {}
    parts = [each for each in result.get("content") or () if isinstance(each, dict)]
    if not parts and result.get("structuredContent") is not None:
        return json.dumps(result["structuredContent"], ensure_ascii=False)
    return "\n".join(str(part.get("text", f"[{part.get('type')}]")) for part in parts)


def tool_call(item: Item) -> str:
    """Returns the full name and the arguments of a call to an MCP server's tool, or to a client's."""
    name = ".".join(filter(None, [item.raw.get("server") or item.raw.get("namespace"), item.raw.get("tool")]))
    return f"{name} {json.dumps(item.raw.get('arguments'), ensure_ascii=False)}"


def diff_lines(kind: str, diff: str) -> list[str]:
    """Returns a change as the lines of a diff. An added or deleted file comes as its content, and gains its signs."""
    return [_SIGNS[kind] + line for line in diff.removesuffix("\n").split("\n")]


def bad_exit(item: Item) -> str | None:
    """Returns the words for a command's exit code, unless that is 0 or unknown."""
    return f"exit code {item.exit_code}" if isinstance(item, CommandExecution) and item.exit_code else None


def error_message(item: Item) -> str | None:
    return text_at(item.raw, "error", "message")


def why_failed(item: Item) -> str | None:
    """Returns the reason that a failed call gives, if it gives one. The lines that a patch quotes are left out."""
    reason = bad_exit(item) or error_message(item)
    return reason.partition("\n")[0] if reason and item.type == "fileChange" else reason
