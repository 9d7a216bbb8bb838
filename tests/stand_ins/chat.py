"""Servers of the Chat Completions API."""

import re
from itertools import pairwise, takewhile

from model_wire import chunk

from stand_ins.base import StandIn

PLACEHOLDER = "skip_thought_signature_validator"


def _calls(body):
    return [call for message in body["messages"] for call in message.get("tool_calls", ())]


class _Chat(StandIn):
    api = "chat"

    def judge(self, body):
        waiting = []
        for message in [*body["messages"], {"role": "end"}]:
            expected = waiting.pop(0) if waiting else None
            self.demand("results", message.get("tool_call_id") == expected, "Each call needs its one result.")
            waiting += [call["id"] for call in message.get("tool_calls", ())]

    def play(self, plan, body, dropped):
        calls = [
            {"index": index, "type": "function", "function": {"name": name, "arguments": arguments}}
            | {"id": self.call_id(name, len(_calls(body)) + index)}
            for index, (_, name, arguments) in enumerate(step for step in plan if step[0] == "call")
        ]
        yield chunk(**self.thought(calls))
        if ("say",) in plan:
            yield chunk(content=f"words {next(self.numbers)}")
        yield chunk("tool_calls" if calls else "stop", tool_calls=calls)

    def thought(self, calls):
        return {}


class Gemini(_Chat):
    """Google's own endpoint. Since the user's last message, the first call of each reply needs a signature."""

    model, rules = "gemini-3-pro", ("results", "signed calls", "signatures")

    def __init__(self):
        super().__init__()
        self.signed = {}

    def call_id(self, name, number):
        return f"function-call-{next(self.numbers)}"

    def thought(self, calls):
        if calls:
            calls[0]["extra_content"] = {"google": {"thought_signature": self.sign(calls)}}
        return {}

    def sign(self, calls):
        self.signed[signature := f"seal-{next(self.numbers)}"] = [call["id"] for call in calls]
        return signature

    def signature(self, message):
        return message["tool_calls"][0].get("extra_content", {}).get("google", {}).get("thought_signature")

    def judge(self, body):
        super().judge(body)
        for message in takewhile(lambda each: each["role"] != "user", reversed(body["messages"])):
            is_signed = "tool_calls" not in message or self.signature(message)
            self.demand("signed calls", is_signed, "Function call is missing a thought_signature.")
        for message in body["messages"]:
            if "tool_calls" in message and (signature := self.signature(message)) not in (None, PLACEHOLDER):
                is_ours = self.signed.get(signature) == [call["id"] for call in message["tool_calls"]]
                self.demand("signatures", is_ours, "Corrupted thought signature.")


class OpenRouter(Gemini):
    """Gemini behind OpenRouter, whose ids are long, and which finds a signature by the id of the first call."""

    model = "google/gemini-3-pro"

    def call_id(self, name, number):
        return f"tool_{name}_{next(self.numbers):040}"

    def thought(self, calls):
        details = [{"type": "reasoning.encrypted", "id": each["id"], "data": self.sign(calls)} for each in calls[:1]]
        return {"reasoning_details": details}

    def signature(self, message):
        first = message["tool_calls"][0]["id"]
        return next((each["data"] for each in message.get("reasoning_details", ()) if each["id"] == first), None)


class Kimi(_Chat):
    """A real server takes any id, and the model then goes astray. This one refuses, so that the fault shows."""

    model, rules = "Kimi-K2", ("results", "ids")

    def call_id(self, name, number):
        return f"functions.{name}:{number}"

    def thought(self, calls):
        return {"reasoning_content": f"thought {next(self.numbers)}"}

    def judge(self, body):
        super().judge(body)
        for call in _calls(body):
            self.demand("ids", re.fullmatch(rf"functions\.{call['function']['name']}:\d+", call["id"]), "Lost.")


class Mistral(_Chat):
    """Mistral's validator for its older models."""

    model, rules = "mistral-small", ("results", "roles", "ids")

    def call_id(self, name, number):
        return f"aB{next(self.numbers):07}"

    def judge(self, body):
        super().judge(body)
        roles = [message["role"] for message in body["messages"]]
        self.demand("roles", ("tool", "user") not in pairwise(roles), "Unexpected role 'user' after role 'tool'")
        for call in _calls(body):
            words = f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9."
            self.demand("ids", re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"]), words)
