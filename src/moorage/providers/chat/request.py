"""The Chat Completions API: its requests."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import ClassVar

from moorage.domain.items import AgentMessage, Call, Image, Reasoning, Text
from moorage.providers.adapter import END, STRICT_ROLES, Adapter, parameters_of
from moorage.providers.base import Listener, ModelReply, ModelRequest, ToolSpec
from moorage.providers.body import Encoded, image_text
from moorage.providers.chat import signatures
from moorage.providers.chat.stream import ChatStream
from moorage.providers.failures import TransientError
from moorage.providers.fields import object_in, objects_at
from moorage.providers.history import BRIDGE, IMAGES_FOLLOW, Exchange, ModelAnswer, PromptMessage, system_text
from moorage.wire.mcp import JsonObject

_NO_REPLY = {"role": "assistant", "content": "(No reply.)"}


class ChatAdapter(Adapter):
    """The adapter for the Chat Completions API."""

    FALLBACKS: ClassVar[Mapping[str, str]] = {
        "no_prompt_cache_key": r"prompt_cache_key",
        "no_stream_options": r"stream_options",
        "no_verbosity": r"verbosity",
        "no_cache_control": r"cache_control",
        "new_limit_name": r"max_completion_tokens",
        "blank_reasoning": r"reasoning_content.{0,60}(missing|passed back|required)|missing.{0,20}reasoning_content",
        "no_reasoning_fields": r"messages\W.{0,120}\breasoning(_content|_details)?\b.{0,60}"
        r"(unsupported|not (supported|permitted|allowed))|reasoning_content.{0,40}not (allowed|supported)",
        "strict_roles": STRICT_ROLES,
        "no_text_with_calls": r"either content or tool_calls",
    }

    def _path(self) -> str:
        return "/chat/completions"

    def _tool(self, tool: ToolSpec) -> JsonObject:
        function = {"name": tool.name, "description": tool.description, "parameters": parameters_of(tool)}
        return {"type": "function", "function": function}

    def _body(self, request: ModelRequest, tools: list[Encoded], exchanges: Sequence[Exchange]) -> JsonObject:
        body: JsonObject = {"model": request.model, "messages": self._messages(request, exchanges), "stream": True}
        extras: JsonObject = {"stream_options": {"include_usage": True}, "prompt_cache_key": request.cache_key}
        if request.model.removeprefix("~").startswith("anthropic/"):  # behind a router too, these cache only on request
            extras["cache_control"] = {"type": "ephemeral"}
        extras |= {"service_tier": request.service_tier, "verbosity": request.verbosity}
        body |= {name: value for name, value in extras.items() if value and f"no_{name}" not in self._fallbacks}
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

        Many chat templates take only one system message, and never two of the user's in a row. So a prompt that got no
        reply is given one, since joining the next to it would change what has been sent.
        """
        system, exchanges = system_text(request.instructions, exchanges)
        messages: list[JsonObject | Encoded] = [{"role": "system", "content": system}] if system else []
        waiting: list[Text | Image] = []
        follows_result = False
        for exchange in exchanges:
            if isinstance(exchange, PromptMessage):
                if exchange.follows_break and waiting:
                    exchange.encoded = exchange.encoded or [
                        *map(Encoded, (*self._prompt(waiting, follows_result), _NO_REPLY))
                    ]
                    messages += exchange.encoded
                    waiting, follows_result = [], False
                waiting += exchange.parts
                continue
            if not exchange.encoded:
                prompt, answer = self._prompt(waiting, follows_result), self._assistant(exchange)
                exchange.encoded = [*map(Encoded, (*prompt, answer, *map(_result, exchange.calls)))]
            messages += exchange.encoded
            waiting = [image for call in exchange.calls for image in call.images]  # a tool message holds only text
            follows_result = bool(exchange.calls)
        return [*messages, *self._prompt(waiting, follows_result)]

    def _prompt(self, parts: list[Text | Image], follows_result: bool) -> list[JsonObject]:
        needs_bridge = parts and follows_result and "strict_roles" in self._fallbacks
        return [{"role": "assistant", "content": BRIDGE}, *_user(parts)] if needs_bridge else _user(parts)

    def _assistant(self, answer: ModelAnswer) -> JsonObject:
        text = "\n\n".join(item.text for item in answer.parts if isinstance(item, AgentMessage))
        is_silent = answer.calls and "no_text_with_calls" in self._fallbacks
        message: JsonObject = {"role": "assistant", "content": None if is_silent else text or None}
        if "blank_reasoning" in self._fallbacks:
            message["reasoning_content"] = ""
        for item in answer.parts:
            if isinstance(item, AgentMessage):
                message |= answer.echoes.get(item.id, {})
            elif isinstance(item, Reasoning) and "no_reasoning_fields" not in self._fallbacks:
                message |= object_in(item.encrypted)
        if answer.calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                | answer.echoes.get(call.id, {})
                for call in answer.calls
            ]
            signatures.follow_ids(message, answer.calls)
            signatures.fill_in(message, self._fallbacks)
        return message

    def _concessions(
        self, request: ModelRequest, objection: str, said: str, suspects: Sequence[Reasoning]
    ) -> Iterator[str]:
        for lessons in signatures.remedies(objection, request.history):
            self._fallbacks.update(lessons)
            yield "with a placeholder for the signatures of the model's thoughts"
        yield from super()._concessions(request, objection, said, suspects)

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
    output = f"{call.output}\n{IMAGES_FOLLOW}".lstrip("\n") if call.images else call.output
    return {"role": "tool", "tool_call_id": call.id, "content": output}
