"""The Chat Completions API: its requests."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import ClassVar

from moorage.domain.items import AgentMessage, Call, Image, Reasoning, Text
from moorage.providers.adapter import END, Adapter, parameters_of
from moorage.providers.base import Listener, ModelReply, ModelRequest, ToolSpec
from moorage.providers.body import Encoded, image_text
from moorage.providers.chat.stream import ChatStream
from moorage.providers.failures import TransientError
from moorage.providers.fields import object_in, objects_at
from moorage.providers.history import Exchange, ModelAnswer, PromptMessage, system_text
from moorage.wire.mcp import JsonObject, member

_IMAGES_FOLLOW = "[moorage: this call's images are in the next user message.]"


class ChatAdapter(Adapter):
    """The adapter for the Chat Completions API."""

    FALLBACKS: ClassVar[Mapping[str, str]] = {
        "no_prompt_cache_key": r"prompt_cache_key",
        "no_stream_options": r"stream_options",
        "no_cache_control": r"cache_control",
        "new_limit_name": r"max_completion_tokens",
        "blank_reasoning": r"reasoning_content.{0,60}(missing|passed back|required)|missing.{0,20}reasoning_content",
    }

    def _path(self) -> str:
        return "/chat/completions"

    def _tool(self, tool: ToolSpec) -> JsonObject:
        function = {"name": tool.name, "description": tool.description, "parameters": parameters_of(tool)}
        return {"type": "function", "function": function}

    def _body(self, request: ModelRequest, tools: list[Encoded], exchanges: Sequence[Exchange]) -> JsonObject:
        body: JsonObject = {"model": request.model, "messages": self._messages(request, exchanges), "stream": True}
        extras: JsonObject = {"stream_options": {"include_usage": True}, "prompt_cache_key": request.cache_key}
        if request.model.startswith("anthropic/"):  # behind a router too, these cache only on request
            extras["cache_control"] = {"type": "ephemeral"}
        body |= {name: value for name, value in extras.items() if f"no_{name}" not in self._fallbacks}
        if tools:  # an empty list is refused
            body["tools"] = tools
        if request.asked_effort:
            body["reasoning_effort"] = request.asked_effort
        if request.output_schema is not None:
            shape = {"name": "answer", "schema": request.output_schema, "strict": True}
            body["response_format"] = {"type": "json_schema", "json_schema": shape}
        if limit := self._definition.max_output_tokens:
            body["max_completion_tokens" if "new_limit_name" in self._fallbacks else "max_tokens"] = limit
        return body

    def _messages(self, request: ModelRequest, exchanges: Sequence[Exchange]) -> list[JsonObject | Encoded]:
        """Writes the history as messages.

        Many chat templates take only one system message, and never two of the user's in a row.
        """
        system, exchanges = system_text(request.instructions, exchanges)
        messages: list[JsonObject | Encoded] = [{"role": "system", "content": system}] if system else []
        waiting: list[Text | Image] = []
        for exchange in exchanges:
            if isinstance(exchange, PromptMessage):
                waiting += exchange.parts
                continue
            if not exchange.encoded:
                answer = self._assistant(exchange, self._origin)
                exchange.encoded = [*map(Encoded, (*_user(waiting), answer, *map(_result, exchange.calls)))]
            messages += exchange.encoded
            waiting = [image for call in exchange.calls for image in call.images]  # a tool message holds only text
        return [*messages, *_user(waiting)]

    def _assistant(self, answer: ModelAnswer, origin: str) -> JsonObject:
        text = "\n\n".join(item.text for item in answer.said if isinstance(item, AgentMessage))
        message: JsonObject = {"role": "assistant", "content": text or None}
        if "blank_reasoning" in self._fallbacks:
            message["reasoning_content"] = ""
        for item in answer.said:
            if isinstance(item, Reasoning):
                message |= object_in(item.encrypted)
        if answer.calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                | member(object_in(call.echo), origin)
                for call in answer.calls
            ]
        return message

    async def _read(self, events: AsyncIterator[JsonObject], origin: str, listen: Listener) -> ModelReply | None:
        stream = ChatStream()
        try:
            async for chunk in events:
                if chunk.get("type") == END:
                    return stream.reply(origin) if stream.has_begun else None
                for choice in objects_at(chunk, "choices"):
                    if choice.get("error") or choice.get("finish_reason") in ("error", "insufficient_system_resource"):
                        raise self._failure({"error": choice.get("error") or choice["finish_reason"]})
                for piece in stream.take(chunk):
                    await listen(piece)
        except TransientError:
            if not stream.finish_reason:  # after that, only the usage is still to come
                raise
        return stream.reply(origin) if stream.finish_reason else None


def _user(parts: list[Text | Image]) -> list[JsonObject]:
    if not any(isinstance(part, Image) for part in parts):
        return [{"role": "user", "content": PromptMessage("user", parts).text}] if parts else []
    content = [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": {"url": image_text(part.url)}}
        for part in parts
    ]
    return [{"role": "user", "content": content}]


def _result(call: Call) -> JsonObject:
    output = f"{call.output}\n{_IMAGES_FOLLOW}".lstrip("\n") if call.images else call.output
    return {"role": "tool", "tool_call_id": call.id, "content": output}
