"""Another agent's tool calls, as the items that the fronts know how to show."""

import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from moorage.domain import items as i
from moorage.host.importing.conversation import LONGEST_TEXT, Part, bounded
from moorage.host.importing.rows import Row
from moorage.tools.output.excerpt import shorten
from moorage.tools.patch.format import parse
from moorage.tools.patch.operations import Operation, PatchError
from moorage.wire.codec import encode

_MOST_TOLD = 64 << 10
"""How much of a result the model is told. Viewers are shown more."""
_SHELLS = {"exec_command", "shell", "shell_command", "container_exec", "Bash"}
_MCP_NAME = re.compile(r"mcp__(.+?)__(.+)")


def begun(item_id: str, name: str, arguments: Row, cwd: str) -> i.ToolItem:
    """Gives a call that has no result yet."""
    text, plain_name = encode(arguments).decode(), re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64] or "tool"
    common: dict[str, Any] = {"id": item_id, "name": plain_name, "arguments": "{}" if text[LONGEST_TEXT:] else text}
    with suppress(PatchError, ValueError, LookupError, TypeError, AttributeError):  # the model's arguments were unfit
        if changes := _changes(name, arguments, cwd):
            return i.PatchRun(**common, changes=changes)
        if plain_name in _SHELLS:
            line = arguments.get("cmd") or arguments["command"]
            command = shlex.join(["bash", "-c", line] if isinstance(line, str) else line)
            folder = os.path.join(cwd, arguments["workdir"]) if arguments.get("workdir") else cwd
            return i.CommandRun(**common, command=bounded(command), cwd=folder)
        if name in ("update_plan", "TodoWrite"):
            given = arguments.get("plan") or arguments["todos"]
            steps = [{"step": each.get("step") or each["content"], "status": each["status"]} for each in given]
            return i.PlanUpdate(**common, steps=msgspec.convert(steps, tuple[i.PlanStep, ...]))
        if name == "view_image":
            return i.ImageView(**common, path=os.path.join(cwd, arguments["path"]))
    if parts := _MCP_NAME.fullmatch(name):
        return i.McpCall(**common, server=parts[1], tool=parts[2])
    return i.ClientCall(**common, namespace=None, tool=name)


def answered(call: i.ToolItem, result: Sequence[Part], *, is_error: bool) -> i.ToolItem:
    """Gives a call with its result."""
    text = "\n".join(each.text for each in result if isinstance(each, i.Text))
    images = tuple(each for each in result if isinstance(each, i.Image))
    call = replace(call, status="failed" if is_error else "completed", output=shorten(text, _MOST_TOLD), images=images)
    match call:
        case i.McpCall() if is_error:
            return replace(call, error=call.output)
        case i.McpCall():
            return replace(call, result=msgspec.Raw(encode({"content": [{"type": "text", "text": text}]})))
        case i.ClientCall():
            return replace(call, content=tuple(result))
    return call


def exited(call: i.CommandRun, printed: str, code: object) -> i.CommandRun:
    """Gives a command with what it printed, and with its exit code if that is known."""
    call = replace(call, printed=bounded(printed))
    return replace(call, exit_code=code, status="failed" if code else "completed") if type(code) is int else call


def users_command(item_id: str, line: str, printed: str, code: int | None, cwd: str) -> i.CommandRun:
    call = begun(item_id, "exec_command", {"cmd": line}, cwd)
    if not isinstance(call, i.CommandRun):
        raise ValueError("the command is empty")
    return exited(replace(call, by_user=True, status="completed", output=shorten(printed, _MOST_TOLD)), printed, code)


def _changes(name: str, arguments: Row, cwd: str) -> tuple[i.FileChange, ...]:
    """Gives the changes that a call asks for. The reader puts the real ones in their place, if the file has them."""
    if name == "apply_patch":
        return tuple(_change(each, cwd) for each in parse(arguments["input"]).operations)
    if name == "Write":
        return (i.FileChange(os.path.join(cwd, arguments["file_path"]), "add", bounded(arguments["content"])),)
    if name in ("Edit", "MultiEdit"):
        sides = (("-", "old_string"), ("+", "new_string"))
        edits = arguments.get("edits") or [arguments]
        diff = "".join(_hunk([(mark, row) for mark, key in sides for row in it[key].splitlines()]) for it in edits)
        return (i.FileChange(os.path.join(cwd, arguments["file_path"]), "update", bounded(diff)),)
    return ()


def _change(operation: Operation, cwd: str) -> i.FileChange:
    diff = operation.content + "".join(_hunk(each.lines) for each in operation.hunks)
    moved_to = operation.move_to and os.path.join(cwd, operation.move_to)
    return i.FileChange(os.path.join(cwd, operation.path), operation.kind, bounded(diff), moved_to)


def _hunk(lines: Sequence[tuple[str, str]]) -> str:
    """Writes a hunk whose place in its file is not known."""
    old, new = (sum(mark != other for mark, _ in lines) for other in "+-")
    return f"@@ -1,{old} +1,{new} @@\n" + "".join(f"{mark}{text}\n" for mark, text in lines)
