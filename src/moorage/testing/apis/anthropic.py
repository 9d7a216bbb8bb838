"""Anthropic's Messages API."""

from collections.abc import Iterable, Iterator
from itertools import count

from moorage.testing.apis.base import Json, PlannedReply, Point, halves, texts

_ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error", 529: "overloaded_error"}


class AnthropicApi:
    """Plays steps as the events and errors of the Messages API."""

    def conversation(self, body: Json) -> Iterator[str | None]:
        for message in body["messages"]:
            if message["role"] == "user":
                yield from texts(message["content"])
            elif any(isinstance(block, dict) and block["type"] == "tool_use" for block in message["content"]):
                yield None

    def events(self, reply: PlannedReply) -> Iterator[Json | Point]:
        indices = count()

        def block(start: Json, deltas: Iterable[Json | Point]) -> Iterator[Json | Point]:
            index = next(indices)
            yield {"type": "content_block_start", "index": index, "content_block": start}
            for delta in deltas:
                yield (
                    delta
                    if isinstance(delta, Point)
                    else {"type": "content_block_delta", "index": index, "delta": delta}
                )
            yield {"type": "content_block_stop", "index": index}

        message = {
            "id": f"msg_{reply.name}",
            "type": "message",
            "role": "assistant",
            "model": reply.model,
            "content": [],
        }
        usage = {"input_tokens": reply.input_tokens, "output_tokens": 0}
        yield {"type": "message_start", "message": message | {"usage": usage}}
        if "think" in reply.step:
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in halves(reply.step["think"])]
            signature = {"type": "signature_delta", "signature": f"sealed-{reply.name}"}
            yield from block({"type": "thinking", "thinking": "", "signature": ""}, [*deltas, signature])
        if "say" in reply.step:
            yield from block({"type": "text", "text": ""}, _text(reply.step["say"]))
        for call_id, tool, arguments in reply.calls():
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in halves(arguments)]
            yield from block({"type": "tool_use", "id": call_id, "name": tool, "input": {}}, deltas)
        yield Point.BREAK
        stop = {"stop_reason": "tool_use" if reply.step.get("calls") else "end_turn"}
        yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 1}}
        yield {"type": "message_stop"}

    def overloaded(self) -> Json:
        return self.error(529, "Overloaded")

    def error(self, status: int, message: str) -> Json:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def too_long(self, tokens: int, limit: int) -> Json:
        return self.error(400, f"prompt is too long: {tokens} tokens > {limit} maximum")


def _text(pieces: Iterable[str]) -> Iterator[Json | Point]:
    for piece in pieces:
        yield {"type": "text_delta", "text": piece}
        yield Point.BREAK
    yield Point.HOLD
