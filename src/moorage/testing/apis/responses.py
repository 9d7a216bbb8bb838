"""OpenAI's Responses API."""

from collections.abc import Generator, Iterator
from itertools import count

from moorage.testing.apis.base import Json, PlannedReply, Point, halves, openai_error, texts
from moorage.testing.script import MARK

_Item = Generator[Json | Point, None, Json]


class ResponsesApi:
    """Plays steps as the events and errors of the Responses API."""

    def conversation(self, body: Json) -> Iterator[str | None]:
        items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
        before = None
        for item in items:
            if item.get("role") == "user" and (said := texts(item["content"])):
                yield next((text for text in said if text.startswith(MARK)), said[-1])
            elif item.get("type") == "function_call_output" != before:
                yield None
            before = item.get("type")

    def events(self, reply: PlannedReply) -> Iterator[Json | Point]:
        numbers = count()
        for event in _events(reply):
            yield event if isinstance(event, Point) else event | {"sequence_number": next(numbers)}

    def overloaded(self) -> Json:
        return {"type": "error", "code": "server_is_overloaded", "message": "Overloaded", "sequence_number": 0}

    def error(self, status: int, message: str) -> Json:
        return openai_error(message, "server_error" if status >= 500 else "invalid_request_error")

    def too_long(self, tokens: int, limit: int) -> Json:
        message = "Your input exceeds the context window of this model."
        return openai_error(message, "invalid_request_error", "context_length_exceeded")


def _events(reply: PlannedReply) -> Iterator[Json | Point]:
    response = {"id": f"resp_{reply.name}", "object": "response", "created_at": 0, "model": reply.model, "output": []}
    response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    yield {"type": "response.created", "response": response | {"status": "in_progress"}}
    output: list[Json] = []

    def finish(item: _Item) -> Iterator[Json | Point]:
        done = yield from item
        yield {"type": "response.output_item.done", "output_index": len(output), "item": done}
        output.append(done)

    if "think" in reply.step:
        yield from finish(_reasoning(reply, len(output)))
    if "say" in reply.step:
        yield from finish(_message(reply, len(output)))
    for call in reply.calls():
        yield from finish(_call(*call, len(output)))
    yield Point.BREAK
    usage = {
        "input_tokens": reply.input_tokens,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": 1,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": reply.input_tokens + 1,
    }
    yield {
        "type": "response.completed",
        "response": response | {"status": "completed", "output": output, "usage": usage},
    }


def _added(item: Json, index: int) -> Json:
    return {"type": "response.output_item.added", "output_index": index, "item": item}


def _reasoning(reply: PlannedReply, index: int) -> _Item:
    item = {"type": "reasoning", "id": f"rs_{reply.name}", "summary": []}
    where = {"item_id": item["id"], "output_index": index, "summary_index": 0}
    yield _added(item, index)
    yield {"type": "response.reasoning_summary_part.added", **where, "part": {"type": "summary_text", "text": ""}}
    for piece in halves(reply.step["think"]):
        yield {"type": "response.reasoning_summary_text.delta", **where, "delta": piece}
    summary = [{"type": "summary_text", "text": reply.step["think"]}]
    return item | {"summary": summary, "encrypted_content": f"sealed-{reply.name}"}


def _message(reply: PlannedReply, index: int) -> _Item:
    item = {"type": "message", "id": f"msg_{reply.name}", "role": "assistant", "status": "in_progress", "content": []}
    where = {"item_id": item["id"], "output_index": index, "content_index": 0}
    part = {"type": "output_text", "text": "", "annotations": []}
    yield _added(item, index)
    yield {"type": "response.content_part.added", **where, "part": part}
    for piece in reply.step["say"]:
        yield {"type": "response.output_text.delta", **where, "delta": piece, "logprobs": []}
        yield Point.BREAK
    yield Point.HOLD
    yield Point.BREAK
    return item | {"status": "completed", "content": [part | {"text": "".join(reply.step["say"])}]}


def _call(call_id: str, tool: str, arguments: str, index: int) -> _Item:
    item = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": tool, "arguments": ""}
    where = {"item_id": item["id"], "output_index": index}
    yield _added(item, index)
    for piece in halves(arguments):
        yield {"type": "response.function_call_arguments.delta", **where, "delta": piece}
    return item | {"arguments": arguments}
