"""A thread as plain text: whole as Markdown, and its messages for searching."""

import json
import re
from collections.abc import Iterator
from datetime import datetime

from moorage.cli.connect.threads import title
from moorage.client import AgentMessage, CommandExecution, FileChange, Item, McpToolCall, Thread, UserMessage

_SIGNS = {"add": "+", "update": "", "delete": "-"}


def command_line(item: CommandExecution) -> str:
    """As it was written, without the shell that runs it."""
    actions = item.raw.get("commandActions")
    return str(actions[0]["command"]) if actions else item.command


def result_text(item: McpToolCall) -> str:
    result = item.result or {}
    parts = [each for each in result.get("content") or () if isinstance(each, dict)]
    if not parts and result.get("structuredContent") is not None:
        return json.dumps(result["structuredContent"], ensure_ascii=False)
    return "\n".join(str(part.get("text", f"[{part.get('type')}]")) for part in parts)


def messages(thread: Thread) -> list[str]:
    return [item.text for turn in thread.turns for item in turn.items if isinstance(item, UserMessage | AgentMessage)]


def as_markdown(thread: Thread) -> str:
    began = datetime.fromtimestamp(thread.created_at).astimezone().isoformat(" ", "minutes")
    facts = {"Thread": thread.id, "Directory": thread.cwd, "Model": thread.raw.get("model"), "Started": began}
    blocks = [f"# {title(thread)}", "\n".join(f"- {name}: {value}" for name, value in facts.items())]
    speaker = None
    for turn in thread.turns:
        for item in turn.items:
            is_users = isinstance(item, UserMessage) or item.raw.get("source") == "userShell"
            if parts := list(filter(None, _blocks(item))):
                if speaker != (speaker := "User" if is_users else "Agent"):
                    blocks.append(f"## {speaker}")
                blocks += parts
        if turn.raw.get("error"):
            blocks.append(f"*The turn failed:* {turn.raw['error']['message']}")
        elif turn.status != "completed":
            blocks.append("*The turn was interrupted.*" if turn.status == "interrupted" else "*The turn is running.*")
    return "\n\n".join(blocks) + "\n"


def _blocks(item: Item) -> Iterator[str]:
    match item:
        case UserMessage():
            yield item.text
            yield from ("*An image.*" for part in item.raw["content"] if part["type"] != "text")
        case AgentMessage():
            yield item.text
        case CommandExecution():
            yield _fenced("console", f"$ {command_line(item)}\n{item.output or ''}")
        case FileChange():
            for change in item.changes:
                name = f"{change.kind} {change.path}" + (f", moved to {change.move_path}" if change.move_path else "")
                lines = (_SIGNS[change.kind] + line for line in change.diff.removesuffix("\n").split("\n"))
                yield _fenced("diff", "\n".join([name, *lines]))
        case Item(type="mcpToolCall" | "dynamicToolCall", raw=raw):
            name = ".".join(filter(None, [raw.get("server") or raw.get("namespace"), raw["tool"]]))
            texts = (each.get("text", "[image]") for each in raw.get("contentItems") or ())
            result = result_text(item) if isinstance(item, McpToolCall) else "\n".join(texts)
            result = result or (raw.get("error") or {}).get("message", "")
            yield _fenced("text", f"{name} {json.dumps(raw['arguments'], ensure_ascii=False)}\n{result}")
        case Item(type="reasoning"):
            yield "\n".join(f"> {line}" for line in "\n\n".join(item.raw["summary"]).splitlines())
        case Item(type="imageView"):
            yield _fenced("text", f"view {item.raw['path']}")
        case Item(type="contextCompaction"):
            yield "*The thread so far was summarised.*"
        case Item(type="enteredReviewMode"):
            yield f"*Review:* {item.raw['review']}"
    if (status := item.raw.get("status")) in ("failed", "declined"):
        yield f"*Exit code {item.raw['exitCode']}.*" if item.raw.get("exitCode") else f"*{status.capitalize()}.*"


def _fenced(language: str, text: str) -> str:
    """With a fence that nothing in the text can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
