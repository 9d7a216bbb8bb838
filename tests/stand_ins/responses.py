"""Servers of the Responses API."""

from itertools import pairwise

from stand_ins.base import StandIn, digest


def _without_id(item):
    return {name: value for name, value in item.items() if name != "id"}


def _key(item):
    return item.get("call_id") if item["type"] == "function_call" else item.get("id")


def _prefix(body, items):
    return digest([body["instructions"], body["tools"], [item for item in items if item["type"] != "reasoning"]])


class OpenAi(StandIn):
    """It drops reasoning whose prefix has changed, and lists that in `input_transformations`."""

    api, model = "responses", "gpt-6.2-sol"
    rules = ("results", "ids", "signatures", "pairs", "order", "prefix")

    def __init__(self):
        super().__init__()
        self.prefixes, self.replies, self.dropped = {}, {}, set()

    def judge(self, body):
        items = body["input"]
        calls, results = ([i["call_id"] for i in items if i["type"] == k] for k in _CALL_AND_RESULT)
        self.demand("results", calls == results, "No tool output found for function call.")
        ids = [*calls, *(item["id"] for item in items if "id" in item)]
        self.demand("ids", len({*ids}) == len(ids) and all(len(each) <= 64 for each in ids), "Duplicate item found.")
        dropped = []
        for index, item in enumerate(items):
            if item["type"] == "reasoning":
                is_ours = item["id"] in self.prefixes and item["encrypted_content"] == f"seal-{item['id']}"
                self.demand(
                    "signatures", is_ours, f"The encrypted content for item {item['id']} could not be verified."
                )
            elif reply := self.replies.get(_key(item)):
                self._judge_item(item, reply, items)
            if item["type"] == "reasoning" and self.prefixes[item["id"]] != _prefix(body, items[:index]):
                dropped.append(item["id"])
        self.broken += ["prefix"] * bool(dropped)
        self.dropped.update(dropped)
        return dropped

    def _judge_item(self, item, reply, items):
        needed = {each["id"] for each in reply if each["type"] == "reasoning"} - self.dropped
        is_paired = "id" not in item or needed <= {each.get("id") for each in items}
        self.demand("pairs", is_paired, f"Item '{item.get('id')}' was provided without its required 'reasoning' item.")
        came = [_without_id(each) for each in reply if each["type"] != "reasoning"]
        sent = [_without_id(each) for each in items if each["type"] != "reasoning"]
        is_whole = any(sent[start : start + len(came)] == came for start in range(len(sent)))
        self.demand("order", is_whole, "The items of a response were changed.")

    def play(self, plan, body, dropped):
        output, is_shown = [], body.get("reasoning", {}).get("summary")
        for kind, *call in plan:
            number = next(self.numbers)
            if kind == "think":
                summary = [{"type": "summary_text", "text": f"thought {number}"}] if is_shown else []
                item = {"type": "reasoning", "id": f"rs_{number}", "summary": summary}
                item["encrypted_content"] = f"seal-{item['id']}"
                self.prefixes[item["id"]] = _prefix(body, body["input"] + output)
            elif kind == "say":
                text = {"type": "output_text", "text": f"words {number}", "annotations": [], "logprobs": []}
                item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed"}
                item |= {"content": [text], "phase": "commentary"}
                # Only the messages stream, so that the log has them before the reasoning that came first.
                yield {"type": "response.output_text.delta", "delta": text["text"]}
            else:
                item = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_{number}"}
                item |= {"name": call[0], "arguments": call[1], "status": "completed"}
            self.replies[_key(item)] = output
            output.append(item)
            yield {"type": "response.output_item.done", "item": item}
        removed = [{"type": "reasoning", "id": each, "action": "removed"} for each in dropped]
        yield {"type": "response.completed", "response": {"output": output, "input_transformations": removed}}


_CALL_AND_RESULT = ("function_call", "function_call_output")


class Vllm(OpenAi):
    """An older vLLM with Qwen's chat template."""

    model, rules = "qwen3", ("roles",)

    def judge(self, body):
        self.demand("roles", all(item.get("role") != "developer" for item in body["input"]), "Unexpected message role.")
        return []


class StrictTemplate(OpenAi):
    """A self-hosted server with a chat template like Gemma's or an older one of Mistral's."""

    model, rules = "gemma", ("roles",)

    def judge(self, body):
        roles = [item.get("role", "assistant" if "output" not in item else "tool") for item in body["input"]]
        is_sound = "developer" not in roles and {("user", "user"), ("tool", "user")}.isdisjoint(pairwise(roles))
        self.demand("roles", is_sound, "Conversation roles must alternate user/assistant/user/assistant/...")
        return []


class LlamaCpp(OpenAi):
    """An older llama.cpp, which takes images only from the user."""

    model, rules = "gemma", ("result images",)

    def judge(self, body):
        parts = [part for item in body["input"] if isinstance(item.get("output"), list) for part in item["output"]]
        is_text = all(part["type"] == "input_text" for part in parts)
        self.demand("result images", is_text, "Output of tool call should be 'Input text'")
        return []
