"""Reading a rollout of Codex's.

Every version records what the model saw, so the items come from that. Events add the bounds of turns, and the outcomes
of calls.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from moorage.domain import items as i
from moorage.host.importing import calls
from moorage.host.importing.conversation import Conversation, Part, bounded, image
from moorage.host.importing.rows import Row, Rows
from moorage.host.importing.sources import Source, rollouts

_NOT_TYPED = re.compile(r"\s*(# AGENTS\.md instructions.*|<(skill|[a-z]+_[a-z_]+)\b[^>]*>.*</\2>\s*)", re.S)
"""What Codex says in the user's name, for files that do not mark it."""
_IMAGE_FRAME = re.compile(r"<image( [^>]*)?>|</image>")
_USERS_COMMAND = re.compile(
    r"<user_shell_command>\s*<command>\n(.+?)\n</command>\s*<result>\nExit code: (-?\d+)\n.*?Output:\n(.*)</result>",
    re.S,
)
_RESULT = re.compile(r"(?:(?:Chunk ID|Wall time|Process|Exit code|Original token|Total output)\b.*\n)+Output:\n")
_EXIT_CODE = re.compile(r"(?:exited with code|Exit code:) (-?\d+)")
_SESSION = re.compile(r"running with session ID (\d+)")
_REFUSAL = re.compile(r"unsupported call|aborted|failed to parse|[\w ]{0,30}(rejected|failed)\b")
_CALLS = ("function_call", "custom_tool_call", "local_shell_call", "web_search_call")


def read(source: Source, rows: Rows, conversation: Conversation) -> None:
    reader = _Reader(conversation)
    for row in _history(source, rows, conversation):
        with rows.forgiving():
            reader.take(row)


def _history(source: Source, rows: Rows, conversation: Conversation) -> Iterator[Row]:
    """Yields the rows that a fork or a revert takes from earlier files, and then its own."""
    ends: dict[str, float] = {source.path: float("inf")}
    path: str | None = source.path
    while path:
        first = next(Rows().of(path), {})
        header, path = first.get("payload", first), None
        with rows.forgiving():
            if header.get("id") == source.id:
                conversation.created_ms = conversation.note_time(header.get("timestamp"))
                conversation.is_sub_agents = "subagent" in (header.get("source") or ())
                conversation.client = header["source"] if header.get("source") in ("vscode", "exec") else "cli"
            if base := header.get("history_base"):
                if (found := _segments(source.home).get(base["thread_id"])) and found not in ends:
                    ends[found], path = min(base["end_ordinal_exclusive"], *ends.values()), found
                else:
                    conversation.warnings.append("The file with its earlier turns is gone, so it begins after those.")
    for each, end in reversed(ends.items()):
        yield from _before(end, rows.of(each))


def _before(end: float, rows: Iterator[Row]) -> Iterator[Row]:
    return takewhile(lambda row: type(row.get("ordinal")) is not int or row["ordinal"] < end, rows)


@cache
def _segments(home: str) -> dict[str, str]:
    return {segment or thread_id: path for thread_id, segment, path in rollouts(Path(home), [])}


class _Reader:
    """Takes one row after another into a conversation."""

    def __init__(self, conversation: Conversation) -> None:
        self._to = conversation
        self._is_in_task = self._has_prompt = False
        self._prompts: dict[str, str] = {}
        """The id of the latest prompt with each text."""
        self._sessions: dict[str, str] = {}
        """The call that began each command that was left running."""

    def take(self, row: Row) -> None:
        self._to.note_time(row.get("timestamp"))
        match row.get("type"), row.get("payload"):
            case _, None:  # the first versions wrote bare items
                self._item(row)
            case "response_item", payload:
                self._item(payload)
            case "event_msg", payload:
                self._event(payload)
            case "session_meta" | "turn_context", {"cwd": str(cwd)}:
                self._to.cwd = cwd
            case "compacted", payload:
                self._compacted(payload)

    def _item(self, item: Row) -> None:
        match item:
            case {"type": "message", "role": "user"}:
                self._user_message(item)
            case {"type": "message", "role": "assistant"}:
                self._to.add_message(_text(item["content"]), item.get("phase"))
            case {"type": "reasoning"}:
                self._to.add_reasoning(each["text"] for each in item.get("summary") or item.get("content") or ())
            case {"type": kind} if kind in _CALLS:
                self._call(item)
            case {"type": "function_call_output" | "custom_tool_call_output"}:
                self._result(item["call_id"], item["output"])

    def _event(self, event: Row) -> None:
        match event:
            case {"type": "task_started" | "turn_started"}:
                self._to.begin_turn("interrupted")
                self._is_in_task = True
            case {"type": "task_complete" | "turn_complete"}:
                error = (event.get("error") or {}).get("message")
                self._to.end_turn("failed" if error else "completed", error)
                self._is_in_task = False
            case {"type": "turn_aborted"}:
                self._to.end_turn("interrupted")
                self._is_in_task = False
            case {"type": "thread_rolled_back"}:
                self._to.take_back(event["num_turns"])
            case {"type": "user_message", "message": str(text)}:
                if not self._has_prompt and _NOT_TYPED.fullmatch(text):  # it was typed after all
                    self._prompt([i.Text(bounded(text))])
            case {"type": "item_completed"}:
                self._outcome(event["item"].get("id"), event["item"])
            case {"type": "exec_command_end" | "patch_apply_end"}:
                self._outcome(event["call_id"], event)

    def _user_message(self, message: Row) -> None:
        content, text = message["content"], _text(message["content"])
        if kinds := (message.get("internal_chat_message_metadata_passthrough") or {}).get("content_item_kinds"):
            kinds = kinds if len(kinds) == len(content) and "unknown" not in kinds else None
        if ran := _USERS_COMMAND.match(text):
            self._to.add(calls.users_command(self._to.new_id(), ran[1], ran[3], int(ran[2]), self._to.cwd))
            return
        if not self._to.cwd and (cwd := re.search(r"(?:<cwd>|Current working directory: )([^<\n]+)", text)):
            self._to.cwd = cwd[1]
        typed = [
            part
            for at, part in enumerate(content)
            if (kinds[at].startswith("user.") if kinds else not _NOT_TYPED.fullmatch(part.get("text", "")))
            and not _IMAGE_FRAME.fullmatch(part.get("text", ""))
        ]
        self._has_prompt = False
        if parts := _parts(typed):
            self._prompt(parts)

    def _prompt(self, parts: list[Part]) -> None:
        if not self._is_in_task:
            self._to.begin_turn()
        last_text = next((each.text for each in reversed(parts) if isinstance(each, i.Text)), "")
        self._prompts[last_text], self._has_prompt = self._to.add_prompt(parts), True

    def _call(self, item: Row) -> None:
        name = item.get("name") or ("shell" if item["type"] == "local_shell_call" else "web_search")
        if namespace := item.get("namespace"):
            name = f"{namespace.removesuffix('__')}__{name}"
        arguments = item.get("action") or _object(item.get("arguments")) or {}
        call = calls.begun(
            self._to.new_id(), name, {"input": item["input"]} if "input" in item else arguments, self._to.cwd
        )
        if item["type"] == "web_search_call":  # whose results only the provider has
            call = calls.answered(call, [], is_error=item.get("status") == "failed")
        self._to.add_call(item.get("call_id") or call.id, call)

    def _result(self, key: str, output: Any) -> None:
        if not (known := self._to.call(key)):
            return
        parts = _parts(
            output
            if isinstance(output, list)
            else [{"text": output.get("content", "") if isinstance(output, dict) else output}]
        )
        printed = "\n".join(each.text for each in parts if isinstance(each, i.Text))
        head, code = "", None
        if (old := _object(printed)) and old.keys() == {"output", "metadata"}:
            printed, code = old["output"], old["metadata"].get("exit_code")
        elif found := _RESULT.match(printed):
            head, printed = found[0], printed[found.end() :]
            code = int(exit_code[1]) if (exit_code := _EXIT_CODE.search(head)) else None
        is_refused = not head and code is None and bool(_REFUSAL.match(printed))
        is_error = known.status == "failed" if known.status != "running" else bool(code) or is_refused
        call = calls.answered(known, parts, is_error=is_error)
        if isinstance(call, i.CommandRun) and call.exit_code is None:
            call = calls.exited(call, printed, code)
            if session := _SESSION.search(head):
                self._sessions[session[1]] = key
        elif call.name == "write_stdin":
            asked = _object(call.arguments) or {}
            began = self._sessions.get(str(asked.get("session_id")), "")
            if isinstance(command := self._to.call(began), i.CommandRun):
                if command.exit_code is None:
                    self._to.amend_call(began, calls.exited(command, command.printed + printed, code))
                waiting = i.CommandRun(**_common(call), command=command.command, cwd=command.cwd)
                call = replace(waiting, typed=str(asked.get("chars") or ""), continues=command.id)
        self._to.amend_call(key, call)

    def _outcome(self, key: str, shown: Row) -> None:
        """Takes what Codex showed of a call, which may come before the call's result or long after it."""
        if not (call := self._to.call(key)):
            return
        if changes := shown.get("changes"):
            call = i.PatchRun(**_common(call), changes=tuple(_change(*each) for each in changes.items()))
        if isinstance(call, i.CommandRun):
            call = calls.exited(call, shown.get("aggregated_output") or call.printed, shown.get("exit_code"))
        if shown.get("status") in ("failed", "declined") or shown.get("success") is False:
            call = replace(call, status="failed")
        self._to.amend_call(key, call)

    def _compacted(self, compacted: Row) -> None:
        """A summary that is encrypted is of no use here, and then the model gets the turns themselves."""
        if not (summary := compacted.get("message")):
            return
        items = self._to.turns[-1].items if self._to.turns else {}
        if isinstance(last := next(reversed(items.values()), None), i.AgentMessage) and summary.endswith(last.text):
            del items[last.id]  # the reply that the summary was made of
        kept = (each.get("content") or [{}] for each in compacted.get("replacement_history") or ())
        before = filter(None, (self._prompts.get(content[-1].get("text")) for content in kept))
        self._to.add(i.Compaction(self._to.new_id(), bounded(summary), tuple(dict.fromkeys(before))))


def _common(call: i.Call) -> dict[str, Any]:
    """Gives the fields that calls of every kind have."""
    return {name: getattr(call, name) for name in i.Call.__struct_fields__}


def _text(content: list[Row]) -> str:
    return "".join(each.get("text", "") for each in content)


def _parts(content: list[Row]) -> list[Part]:
    return [
        image(each["image_url"]) if each.get("image_url") else i.Text(bounded(each["text"]))
        for each in content
        if each.get("image_url") or each.get("text")
    ]


def _object(text: str | None) -> Row | None:
    with suppress(ValueError):
        return msgspec.json.decode(text or "", type=Row)
    return None


def _change(path: str, change: Row) -> i.FileChange:
    diff = bounded(change.get("unified_diff") or change.get("content") or "")
    fields = {"path": os.path.normpath(path), "kind": change["type"], "diff": diff, "moved_to": change.get("move_path")}
    return msgspec.convert(fields, i.FileChange)
