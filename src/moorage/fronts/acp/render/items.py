"""Items as an editor's tool cards."""

import os
from typing import assert_never

from msgspec import Raw

from moorage.domain import items as i
from moorage.domain.command_line import without_shell
from moorage.fronts.acp.render import diffs as render_diffs
from moorage.fronts.acp.render import text
from moorage.shell.intent import intents
from moorage.wire.bulk import PIECE_BYTES, by_reference
from moorage.wire.codec import decode_stored
from moorage.wire.markdown import fenced
from moorage.wire.mcp import JsonObject

Carded = i.CommandRun | i.PatchRun | i.McpCall | i.ClientCall | i.ImageView | i.ToolSearch | i.AgentCall | i.Compaction

_NAMED_FILES = 3
_LONGEST_HEAD = 100
_VERBS = {"add": "Create", "update": "Edit", "delete": "Delete"}


def card(item: Carded, workspace: str, *, has_terminals: bool) -> JsonObject:
    """Renders all that is known of a call before it runs."""
    shown: JsonObject = {"toolCallId": item.id, "status": "pending", "locations": [], "content": []}
    match item:
        case i.CommandRun():
            shown |= _command(item)
            return shown | ({"content": [_terminal(item)]} if has_terminals and runs_in_terminal(item) else {})
        case i.PatchRun():
            return shown | _patch(item, workspace)
        case i.McpCall():
            arguments = decode_stored(item.passed or item.arguments)
            return shown | _named("other", f"{item.server}: {item.tool}") | {"rawInput": arguments}
        case i.ClientCall():
            return shown | _named("other", item.tool) | {"rawInput": decode_stored(item.arguments)}
        case i.ImageView():
            path = os.path.join(workspace, item.path)
            return shown | _named("read", f"View {_short(path, workspace)}") | {"locations": [{"path": path}]}
        case i.ToolSearch():
            return shown | _named("search", "Search for tools") | {"rawInput": decode_stored(item.arguments)}
        case i.AgentCall():
            return shown | _named("other", item.title) | {"rawInput": decode_stored(item.arguments)}
        case i.Compaction():
            return shown | _named("think", "Compact the conversation")
        case _:
            assert_never(item)


def ending(item: Carded, *, has_terminals: bool) -> JsonObject:
    """Renders the update that ends a card.

    Its content takes the place of the card's, so it repeats what should stay.
    """
    if isinstance(item, i.Compaction):
        summary = [text.content(item.summary)] if item.summary else []
        return {"toolCallId": item.id, "status": "failed" if item.summary is None else "completed", "content": summary}
    shown: JsonObject = {"toolCallId": item.id, "status": "completed" if item.status == "completed" else "failed"}
    match item:
        case i.CommandRun():
            is_in_terminal = has_terminals and runs_in_terminal(item)
            parts = [_terminal(item)] if is_in_terminal else text.output(item.printed)
            return shown | {"content": parts + _how_it_ended(item), "rawOutput": {"exit_code": item.exit_code}}
        case i.PatchRun():
            return shown | {
                "content": _changes(item) + ([] if item.status == "completed" else text.output(item.output))
            }
        case i.McpCall() | i.ClientCall() | i.ToolSearch():
            render = _checked_image if isinstance(item, i.McpCall) else image
            images = [{"type": "content", "content": render(each)} for each in item.images]
            return shown | {"content": text.output(item.output) + images}
        case i.AgentCall():
            said = [item.prompt] if item.prompt else []
            said += [
                f"{it.nickname or key}: {it.message or it.status}" for key, it in item.states.items() if it.is_final
            ]
            told = "\n\n".join(said) if item.status == "completed" else item.output
            return shown | {"title": text.title(item.title), "content": text.output(told)}
        case i.ImageView():
            return shown | {"content": [] if item.status == "completed" else text.output(item.output)}
        case _:
            assert_never(item)


def runs_in_terminal(item: i.Item) -> bool:
    """Whether an item is shown as a terminal. A command that only looks is shown as a read or a search."""
    return isinstance(item, i.CommandRun) and not item.continues and _command(item)["kind"] == "execute"


def image(shown: i.Image) -> JsonObject:
    head, is_inline, data = shown.url.partition(";base64,")
    if is_inline and head.startswith("data:"):
        return {"type": "image", "mimeType": head.removeprefix("data:"), "data": data}
    return {"type": "resource_link", "name": "image", "uri": shown.url}


def _checked_image(shown: i.Image) -> JsonObject:
    """Renders an image that moorage has encoded. Its data needs no escapes, so a long one is copied only once."""
    head, is_inline, _ = shown.url[:_LONGEST_HEAD].partition(";base64,")
    if not is_inline or len(shown.url) <= PIECE_BYTES:
        return image(shown)
    data = b"".join([b'"', memoryview(Raw(shown.url))[len(head + is_inline) :], b'"'])
    return {"type": "image", "mimeType": head.removeprefix("data:"), "data": by_reference(Raw(data))}


def _named(kind: str, title: str) -> JsonObject:
    return {"kind": kind, "title": text.title(title) or kind}


def _command(run: i.CommandRun) -> JsonObject:
    line = without_shell(run.command)
    given = {"rawInput": {"command": line, "cwd": run.cwd}}
    if run.typed is not None:
        return _named("execute", f"Type {run.typed!r} into {line}" if run.typed else f"Wait for {line}") | given
    parts = intents(line)
    kinds = {part.kind for part in parts}
    kind = "execute" if "unknown" in kinds else "read" if kinds == {"read"} else "search"
    paths = dict.fromkeys(os.path.normpath(os.path.join(run.cwd, part.path)) for part in parts if part.path)
    return _named(kind, line) | given | {"locations": [{"path": path} for path in paths]}


def _terminal(run: i.CommandRun) -> JsonObject:
    return {"type": "terminal", "terminalId": run.id}


def _how_it_ended(run: i.CommandRun) -> list[JsonObject]:
    if run.exit_code is not None:
        return [text.content(f"Exited with code {run.exit_code}.")] if run.exit_code else []
    return [text.content("It goes on running." if run.status == "completed" else text.prose(run.output))]


def _patch(patch: i.PatchRun, workspace: str) -> JsonObject:
    changes = patch.changes
    kinds = {"move" if each.moved_to and not each.diff else each.kind for each in changes}
    kind = "move" if kinds == {"move"} else "delete" if kinds == {"delete"} else "edit"
    names = [_change_name(each, workspace) for each in changes[:_NAMED_FILES]]
    more = f" and {len(changes) - _NAMED_FILES} more" if len(changes) > _NAMED_FILES else ""
    shown = {"locations": [render_diffs.location(each) for each in changes], "content": _changes(patch)}
    return _named(kind, ", ".join(names) + more or "Apply a patch") | shown


def _change_name(change: i.FileChange, workspace: str) -> str:
    name = _short(change.path, workspace)
    return (
        f"Move {name} to {_short(change.moved_to, workspace)}" if change.moved_to else f"{_VERBS[change.kind]} {name}"
    )


def _changes(patch: i.PatchRun) -> list[JsonObject]:
    """Renders a patch's diffs, and its moves as text, since a diff cannot say that its file moves."""
    moves = [f"{each.path} -> {each.moved_to}" for each in patch.changes if each.moved_to]
    shown = [diff for each in patch.changes for diff in render_diffs.diffs(each)]
    return shown + ([text.content(fenced(text.visible("\n".join(moves))))] if moves else [])


def _short(path: str, workspace: str) -> str:
    return path.removeprefix(workspace.rstrip("/") + "/")
