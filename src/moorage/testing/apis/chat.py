"""The Chat Completions API, with reasoning in the field that most servers add to it."""

from collections.abc import Iterator

from moorage.testing.apis.base import Json, PlannedReply, Point, halves, openai_error, texts


class ChatApi:
    """Plays steps as the chunks and errors of the Chat Completions API."""

    def conversation(self, body: Json) -> Iterator[str | None]:
        for message in body["messages"]:
            if message["role"] == "user":
                yield from texts(message["content"])
            elif message.get("tool_calls"):
                yield None

    def events(self, reply: PlannedReply) -> Iterator[Json | str | Point]:
        head = {"id": f"chatcmpl-{reply.name}", "object": "chat.completion.chunk", "created": 0, "model": reply.model}

        def chunk(finish_reason: str | None = None, **delta: object) -> Json:
            return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

        yield chunk(role="assistant")
        for piece in halves(reply.step["think"]) if "think" in reply.step else ():
            yield chunk(reasoning_content=piece)
        for piece in reply.step.get("say", ()):
            yield chunk(content=piece)
            yield Point.BREAK
        yield Point.HOLD
        for index, (call_id, tool, arguments) in enumerate(reply.calls()):
            function = {"name": tool, "arguments": ""}
            yield chunk(tool_calls=[{"index": index, "id": call_id, "type": "function", "function": function}])
            for piece in halves(arguments):
                yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
        yield Point.BREAK
        yield chunk("tool_calls" if reply.step.get("calls") else "stop")
        usage = {"prompt_tokens": reply.input_tokens, "completion_tokens": 1, "total_tokens": reply.input_tokens + 1}
        yield head | {"choices": [], "usage": usage}
        yield "[DONE]"

    def overloaded(self) -> Json:
        return openai_error("Overloaded", "server_error")

    def error(self, status: int, message: str) -> Json:
        return openai_error(message, "server_error" if status >= 500 else "invalid_request_error")

    def too_long(self, tokens: int, limit: int) -> Json:
        message = f"This model's maximum context length is {limit} tokens, and the messages have {tokens}."
        return openai_error(message, "invalid_request_error", "context_length_exceeded")
