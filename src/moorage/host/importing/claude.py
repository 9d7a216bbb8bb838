"""Reading a transcript of Claude Code's, whose rows form a tree."""

import re
from typing import Any

from msgspec.structs import replace

from moorage.domain import items as i
from moorage.host.importing import calls
from moorage.host.importing.conversation import Conversation, Part, bounded, image
from moorage.host.importing.rows import Row, Rows
from moorage.host.importing.sources import Source

_NOT_TYPED = re.compile(r"\s*<(system-reminder|task-notification|local-command-\w+|ide_\w+)>.*</\1>\s*", re.S)
_TAGGED = re.compile(r"<(command-\w+|bash-\w+)>(.*?)</\1>", re.S)
_EXIT_CODE = re.compile(r"Exit code (-?\d+)\n?")
_TITLES = {"custom-title": "customTitle", "ai-title": "aiTitle", "summary": "summary"}
"""The type and the field of each kind of title, the best first."""


def read(source: Source, rows: Rows, conversation: Conversation) -> None:
    tree: dict[str, Row] = {}
    titles: list[Row] = []
    leaf = None
    for row in rows.of(source.path):
        with rows.forgiving():
            if row.get("type") in _TITLES:
                titles.append(row)
            elif row.get("type") == "last-prompt":
                leaf = str(row.get("leafUuid"))
            elif row.get("uuid") and not row.get("isSidechain"):
                tree[str(row["uuid"])], leaf = row, None
    # A summary may be that of another conversation.
    own = {row["type"]: row for row in titles if row["type"] != "summary" or str(row.get("leafUuid")) in tree}
    conversation.name = next((str(own[kind].get(key) or "") for kind, key in _TITLES.items() if kind in own), None)
    reader, branch = _Reader(conversation), _current_branch(tree, leaf)
    replies = {_reply_of(tree[each]) for each in branch} - {""}
    for key, row in tree.items():
        with rows.forgiving():
            reader.take_results(row)  # those of calls that ran together are on branches of their own
            if key in branch or _reply_of(row) in replies:
                reader.take(row)


def _current_branch(tree: dict[str, Row], named_leaf: str | None) -> set[str]:
    """Gives the rows that lead to the last one, or to the named one if the user has gone over to its branch."""
    earlier = dict(zip(list(tree)[1:], tree, strict=False))

    def up_from(key: str | None) -> set[str]:
        found = set()
        while key and key not in found:
            found.add(key)
            parent = tree[key].get("parentUuid") or tree[key].get("logicalParentUuid")
            key = parent and (str(parent) if str(parent) in tree else earlier.get(key))  # its line may be damaged
        return found

    last = up_from(next((key for key, row in reversed(tree.items()) if row.get("type") != "progress"), None))
    return up_from(named_leaf) if named_leaf in tree and named_leaf not in last else last


def _reply_of(row: Row) -> str:
    match row:
        case {"type": "assistant", "message": {"id": str(reply)}}:
            return reply
    return ""


class _Reader:
    """Takes one row after another into a conversation."""

    def __init__(self, conversation: Conversation) -> None:
        self._to = conversation
        self._items: dict[str, list[str]] = {}
        """The ids of the items that each row has made."""
        self._kept: list[str] = []
        """The rows that the coming summary does not replace."""
        self._slash_command = self._shell_command = ""

    def take(self, row: Row) -> None:
        now_ms = self._to.note_time(row.get("timestamp"))
        self._to.created_ms = self._to.created_ms or now_ms
        self._to.cwd = self._to.cwd or str(row.get("cwd") or "")  # later rows follow the shell into other folders
        made = self._items[row["uuid"]] = []
        match row:
            case {"type": "system", "subtype": "compact_boundary"}:
                self._kept = ((row.get("compactMetadata") or {}).get("preservedMessages") or {}).get("uuids", [])
            case {"type": "user", "isCompactSummary": True}:
                after = tuple(each for key in self._kept for each in self._items.get(key, ()) if each)
                self._to.add(i.Compaction(self._to.new_id(), _text(_parts(row["message"]["content"])), (), after))
            case {"isMeta": True}:
                pass
            case {"type": "user"}:
                made.append(self._user(_parts(row["message"]["content"])))
            case {"type": "attachment", "attachment": {"type": "queued_command", "prompt": prompt}}:
                if typed := _typed(_parts(prompt)):
                    made.append(self._to.add_prompt(typed))
            case {"type": "assistant", "isApiErrorMessage": True}:
                self._to.end_turn("failed", _text(_parts(row["message"]["content"])))
            case {"type": "assistant", "message": message} if message.get("model") != "<synthetic>":
                made += self._reply(message["content"], str(row.get("cwd") or self._to.cwd))

    def take_results(self, row: Row) -> None:
        for block in _blocks(row["message"]["content"]) if row.get("type") == "user" else ():
            if block["type"] == "tool_result" and (call := self._to.call(key := block["tool_use_id"])):
                self._to.amend_call(key, _answered(call, block, row.get("toolUseResult")))

    def _user(self, parts: list[Part]) -> str:
        text = _text(parts).lstrip()
        tags = dict(_TAGGED.findall(text)) if text.startswith(("<command-", "<bash-")) else {}
        if text.startswith("[Request interrupted by user"):
            self._to.end_turn("interrupted")
        elif "command-name" in tags:
            self._slash_command = f"{tags['command-name']} {tags.get('command-args', '')}".strip()
        elif "bash-input" in tags:
            self._shell_command = tags["bash-input"]
        elif "bash-stdout" in tags:
            printed = tags["bash-stdout"] + tags.get("bash-stderr", "")
            self._to.begin_turn()
            return self._to.add(
                calls.users_command(self._to.new_id(), self._shell_command, printed, None, self._to.cwd)
            )
        elif text.startswith("<local-command-std"):
            self._slash_command = ""  # it was not for the model
        elif typed := _typed(parts):
            self._slash_command = ""
            self._to.begin_turn()
            return self._to.add_prompt(typed)
        return ""

    def _reply(self, content: Any, cwd: str) -> list[str]:
        made = []
        if self._slash_command:
            self._user([i.Text(self._slash_command)])
        for block in _blocks(content):
            if block["type"] == "text":
                made.append(self._to.add_message(block["text"]))
            elif block["type"] == "thinking":
                self._to.add_reasoning([block["thinking"]])
            elif block["type"] == "tool_use":
                arguments = block["input"] if isinstance(block["input"], dict) else {}
                made.append(
                    self._to.add_call(block["id"], calls.begun(self._to.new_id(), block["name"], arguments, cwd))
                )
        return made


def _answered(call: i.ToolItem, result: Row, details: Any) -> i.ToolItem:
    parts, is_error = _parts(result.get("content") or ""), bool(result.get("is_error"))
    call, text = calls.answered(call, parts, is_error=is_error), _text(parts)
    match call, details:
        case i.CommandRun(), _ if is_error and (code := _EXIT_CODE.match(text)):
            return calls.exited(call, text[code.end() :], int(code[1]))
        case i.CommandRun(), {"backgroundTaskId": str()} | {"interrupted": True}:
            return calls.exited(call, text, None)
        case i.CommandRun(), _:
            return calls.exited(call, text, None if is_error else 0)
        case i.PatchRun(), {"structuredPatch": [_, *_] as hunks}:
            head = "@@ -{oldStart},{oldLines} +{newStart},{newLines} @@"
            diff = "".join(f"{line}\n" for each in hunks for line in (head.format_map(each), *each["lines"]))
            return replace(call, changes=(i.FileChange(call.changes[0].path, "update", bounded(diff)),))
    return call


def _blocks(content: Any) -> list[Row]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _parts(content: Any) -> list[Part]:
    parts: list[Part] = []
    for block in _blocks(content):
        match block:
            case {"type": "text", "text": str(text)} if text.strip():
                parts.append(i.Text(bounded(text)))
            case {"type": "image", "source": {"data": str(data)}}:
                parts.append(image(f"data:;base64,{data}"))
            case {"type": "image", "source": {"url": str(url)}}:
                parts.append(image(url))
            case {"type": "document"}:
                parts.append(i.Text("[moorage: a document was here.]"))
    return parts


def _typed(parts: list[Part]) -> list[Part]:
    return [each for each in parts if not (isinstance(each, i.Text) and _NOT_TYPED.fullmatch(each.text))]


def _text(parts: list[Part]) -> str:
    return "\n".join(each.text for each in parts if isinstance(each, i.Text))
