"""Claude, whose thinking is bound to all that came before it."""

import json
import re

from stand_ins.base import StandIn, digest

_BOUND = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."


def _plain(block):
    return {name: value for name, value in block.items() if name != "cache_control"}


def _head(body):
    return [[_plain(each) for each in body.get(name, ())] for name in ("system", "tools")]


def _blocks(body):
    for number, message in enumerate(body["messages"]):
        for place, block in enumerate(message["content"]):
            yield f"messages.{number}.content.{place}", message["role"], _plain(block)


def _unthinking(blocks):
    return [_plain(block) for block in blocks if block["type"] != "thinking"]


class Claude(StandIn):
    api, model = "anthropic", "claude-opus-5-6"
    rules = ("roles", "results", "ids", "blank text", "error images", "signatures", "order", "prefix")

    def __init__(self):
        super().__init__()
        self.signed, self.replies = {}, {}

    def judge(self, body):
        messages, blocks = body["messages"], [block for _, _, block in _blocks(body)]
        roles = [message["role"] for message in messages]
        self.demand("roles", roles == ["user", "assistant"] * (len(roles) // 2) + ["user"], "roles must alternate")
        ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
        are_sound = len({*ids}) == len(ids) and all(re.fullmatch(r"[\w-]+", each) for each in ids)
        self.demand("ids", are_sound, "tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$', and be unique")
        for block in blocks:
            self.demand("blank text", block.get("text", "x").strip(), "text content blocks must be non-empty")
            if block.get("is_error") and not isinstance(block["content"], str):
                is_text = all(each["type"] == "text" for each in block["content"])
                self.demand("error images", is_text, "all content must be type `text` if `is_error` is true")
        for answer, following in zip(messages[1::2], messages[2::2], strict=True):
            calls = [block["id"] for block in answer["content"] if block["type"] == "tool_use"]
            results = [block.get("tool_use_id") for block in following["content"]]
            is_whole = results[: len(calls)] == calls and not any(results[len(calls) :])
            self.demand("results", is_whole, "`tool_use` ids were found without `tool_result` blocks immediately after")
            for came in (self.replies[each] for each in calls if each in self.replies):
                self.demand("order", _unthinking(answer["content"]) == came, "an assistant turn was changed")
        return self._judge_thinking(body)

    def _judge_thinking(self, body):
        seen, last, dropped = _head(body), None, []
        for path, role, block in _blocks(body):
            if block["type"] != "thinking":
                seen.append([role, block])
                continue
            text, prefix, previous = self.signed.get(block["signature"], (None, None, None))
            self.demand("signatures", text == block["thinking"], f"{path}: Invalid `signature` in `thinking` block")
            if prefix == digest(seen) and last in (None, previous):
                last = block["signature"]
            else:
                self.mismatch(path)
                dropped.append(path)
        return dropped

    def mismatch(self, path):
        self.demand("prefix", False, f"{path}: {_BOUND}")

    def play(self, plan, body, dropped):
        sent = [(role, block) for path, role, block in _blocks(body) if path not in dropped]
        seen = _head(body) + [[role, block] for role, block in sent if block["type"] != "thinking"]
        last = next((block["signature"] for _, block in reversed(sent) if block["type"] == "thinking"), None)
        message, content = {"usage": {"input_tokens": 1}}, []
        if "thinking-binding-controls-2026-08-01" in self.last_headers.get("anthropic-beta", ""):
            message["input_transformations"] = [{"type": "thinking_dropped", "path": path} for path in dropped]
        yield {"type": "message_start", "message": message}
        is_shown = body.get("thinking", {}).get("display") == "summarized"
        for index, (kind, *call) in enumerate(plan):
            number = next(self.numbers)
            if kind == "think":
                block = {"type": "thinking", "thinking": f"thought {number}" * is_shown}
                block["signature"] = f"seal-{number}"
                self.signed[block["signature"]], last = (block["thinking"], digest(seen), last), block["signature"]
            elif kind == "say":
                block = {"type": "text", "text": f"words {number}"}
            else:
                block = {"type": "tool_use", "id": f"toolu_{number}", "name": call[0], "input": json.loads(call[1])}
                block["caller"], self.replies[block["id"]] = {"type": "direct"}, content
            if kind != "think":
                content.append(block)
                seen.append(["assistant", block])
            yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}}
        yield {"type": "message_stop"}


class LenientClaude(Claude):
    """It drops thinking whose prefix has changed, and says so only to a request with the beta header."""

    def mismatch(self, path):
        self.broken.append("prefix")
