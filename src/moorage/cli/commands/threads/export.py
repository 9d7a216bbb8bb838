"""A thread as plain text: whole as Markdown, and its messages for searching."""

from collections.abc import Iterator
from datetime import datetime

from moorage.cli.connect.threads import title
from moorage.cli.ui.item_text import bad_exit, command_line, diff_lines, error_message, result_text, tool_call
from moorage.client import AgentMessage, CommandExecution, FileChange, Item, McpToolCall, Thread, UserMessage
from moorage.wire.markdown import fenced


def messages(thread: Thread) -> list[str]:
    """Returns the text of each message of the user's or the agent's."""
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
            yield fenced(f"$ {command_line(item)}\n{item.output or ''}", "console")
        case FileChange():
            for change in item.changes:
                name = f"{change.kind} {change.path}" + (f", moved to {change.move_path}" if change.move_path else "")
                yield fenced("\n".join([name, *diff_lines(change.kind, change.diff)]), "diff")
        case Item(type="mcpToolCall" | "dynamicToolCall", raw=raw):
            texts = (each.get("text", "[image]") for each in raw.get("contentItems") or ())
            result = result_text(item) if isinstance(item, McpToolCall) else "\n".join(texts)
            yield fenced(f"{tool_call(item)}\n{result or error_message(item) or ''}", "text")
        case Item(type="reasoning"):
            yield "\n".join(f"> {line}" for line in "\n\n".join(item.raw["summary"]).splitlines())
        case Item(type="imageView"):
            yield fenced(f"view {item.raw['path']}", "text")
        case Item(type="contextCompaction"):
            yield "*The thread so far was summarised.*"
        case Item(type="enteredReviewMode"):
            yield f"*Review:* {item.raw['review']}"
    if (status := item.raw.get("status")) in ("failed", "declined"):
        yield f"*{(bad_exit(item) or status).capitalize()}.*"
