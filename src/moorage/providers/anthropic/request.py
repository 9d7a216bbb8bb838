"""Anthropic's Messages API: its requests."""

import re
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import ClassVar

from moorage.domain.errors import ContextOverflowError
from moorage.domain.items import Call, Image, Reasoning, Text
from moorage.providers.adapter import Adapter, parameters_of
from moorage.providers.anthropic.stream import AnthropicStream
from moorage.providers.base import Listener, ModelReply, ModelRequest, ToolSpec
from moorage.providers.body import Encoded, image_text
from moorage.providers.fields import object_in
from moorage.providers.history import Exchange, ModelAnswer, PromptMessage, system_text
from moorage.wire.mcp import JsonObject

_LIMIT_TOO_HIGH = r"max_tokens.{0,80}(maximum|range|too large|at most|less than)|range of max_tokens"
_SHORT_REPLY = 8192
_CACHE = {"type": "ephemeral"}
_THINKING = ("thinking", "redacted_thinking")
_IMAGES_BELOW = "[moorage: this call's images follow the results.]"
_BLOCK_PATH = re.compile(r"messages\.(\d{1,6})\.content\.(\d{1,6})")
_THINKS_UNASKED = re.compile(r"claude-[a-z]+-([5-9]|latest|preview)")
_LEAST_BUDGET = 1024
_BUDGETS = {"minimal": _LEAST_BUDGET, "low": 4096, "medium": 10_000, "high": 20_000}
_BUDGETED_MODEL = re.compile(r"claude-(3|4-|\w+-4(-[015](?!\d)|[-@]\d{8}|$))")


class AnthropicAdapter(Adapter):
    """The adapter for the Messages API."""

    FALLBACKS: ClassVar[Mapping[str, str]] = {
        "no_cache_control": r"cache_control",
        "no_beta": r"anthropic.beta|beta (flag|header)",
        "no_display": r"thinking\.(adaptive\.)?display",
        "short_replies": _LIMIT_TOO_HIGH,
        "budget": r"adaptive.{0,40}not supported|not support.{0,40}(adaptive|effort)|tag 'adaptive'",
        "no_thinking": r"start with a thinking block|expected `thinking`",
    }

    def _path(self) -> str:
        """Gives the endpoint's path. The vendor's own clients take the address without its version."""
        return "/messages" if self._definition.base_url.endswith("/v1") else "/v1/messages"

    def _headers(self) -> dict[str, str]:
        """Asks to be told of thinking that the API leaves out, which it otherwise does in silence."""
        wants_news = self._binds_reasoning and "no_beta" not in self._fallbacks
        return {"anthropic-beta": "thinking-binding-controls-2026-08-01"} if wants_news else {}

    def _named(self, text: str, body: JsonObject, sent: Sequence[Reasoning]) -> list[int]:
        paths = {(int(message), int(block)) for message, block in _BLOCK_PATH.findall(text)}
        thinking = [
            (number, place)
            for number, message in enumerate(body["messages"])
            for place, block in enumerate(message["content"])
            if block.kind in _THINKING
        ]
        return [index for index, path in enumerate(thinking[: len(sent)]) if path in paths]

    def _tool(self, tool: ToolSpec) -> JsonObject:
        return {"name": tool.name, "description": tool.description, "input_schema": parameters_of(tool)}

    def _body(self, request: ModelRequest, tools: list[Encoded], exchanges: Sequence[Exchange]) -> JsonObject:
        system, exchanges = system_text(request.instructions, exchanges)
        limit = self._definition.max_output_tokens or self._output_limit(request)
        messages = _messages(exchanges)
        body: JsonObject = {"model": request.model, "max_tokens": limit, "stream": True, "messages": messages}
        if system:
            body["system"] = [Encoded({"type": "text", "text": system})]
        if tools:
            body["tools"] = tools
        elif used := sorted({call.name for each in exchanges if isinstance(each, ModelAnswer) for call in each.calls}):
            # Some hosts refuse calls in a history unless the request declares tools.
            body["tools"] = [Encoded(self._tool(ToolSpec(name, "Not available now.", {}))) for name in used]
            body["tool_choice"] = {"type": "none"}
        body |= self._thinking(request, messages, limit)
        if request.output_schema is not None:
            body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": request.output_schema}
        if "no_cache_control" not in self._fallbacks:
            _mark_for_caching(body)
        return body

    def _output_limit(self, request: ModelRequest) -> int:
        """Gives the limit that this API demands. Some servers count it against the window, and some allow far less."""
        known = request.known
        limit = known.output_limit if known.family == "claude" else min(known.output_limit, known.window // 2)
        return min(limit, _SHORT_REPLY) if "short_replies" in self._fallbacks else limit

    def _thinking(self, request: ModelRequest, messages: list[JsonObject], limit: int) -> JsonObject:
        """The members that ask for the effort. Where thinking has to be off, it is taken out of `messages` too."""
        effort = request.asked_effort
        adaptive = {"type": "adaptive"} | ({} if "no_display" in self._fallbacks else {"display": "summarized"})
        if not effort:  # the thinking of these models is hidden unless a summary is asked for
            is_wanted = _THINKS_UNASKED.search(request.model) and self._fallbacks.isdisjoint(("budget", "no_thinking"))
            return {"thinking": adaptive} if is_wanted else {}
        if "no_thinking" not in self._fallbacks:
            if effort == "none":
                _remove_thinking(messages)
                return {"thinking": {"type": "disabled"}}
            if "budget" not in self._fallbacks and not _BUDGETED_MODEL.search(request.model):
                return {
                    "thinking": adaptive,
                    "output_config": {"effort": "low" if effort == "minimal" else effort},
                }
            budget = min(_BUDGETS.get(effort, limit), limit * 3 // 4)
            if budget >= _LEAST_BUDGET and _turn_may_think(messages):
                return {"thinking": {"type": "enabled", "budget_tokens": budget}}
        _remove_thinking(messages)
        return {}

    async def _read(self, events: AsyncIterator[JsonObject], origin: str, listen: Listener) -> ModelReply | None:
        stream = AnthropicStream()
        async for event in events:
            if event.get("type") == "message_stop":
                break
            for piece in stream.take(event):
                await listen(piece)
        else:
            if not stream.stop_reason:
                return None
        if stream.stop_reason == "model_context_window_exceeded":
            raise ContextOverflowError(self._endpoint.describe("ran out of context in the middle of its reply."))
        return stream.reply(origin)


def _messages(exchanges: Sequence[Exchange]) -> list[JsonObject]:
    messages: list[JsonObject] = []
    for exchange in exchanges:
        exchange.encoded = exchange.encoded or [(role, [*map(Encoded, blocks)]) for role, blocks in _sides(exchange)]
        for role, blocks in exchange.encoded:
            if messages and messages[-1]["role"] == role:
                messages[-1]["content"] += blocks
            else:
                messages.append({"role": role, "content": list(blocks)})
    return messages


def _sides(exchange: Exchange) -> Iterator[tuple[str, list[JsonObject]]]:
    if isinstance(exchange, PromptMessage):
        yield "user", [_block(part) for part in exchange.parts]
        return
    yield "assistant", [*_written(exchange)]
    if exchange.calls:
        # The results have to come first, and one that is an error can hold only text.
        apart = [_block(image) for call in exchange.calls if call.status == "failed" for image in call.images]
        yield "user", [*map(_result, exchange.calls), *apart]


def _written(answer: ModelAnswer) -> Iterator[JsonObject]:
    for item in answer.parts:
        if isinstance(item, Reasoning):
            yield object_in(item.encrypted)
        elif isinstance(item, Call):
            use = {"type": "tool_use", "id": item.id, "name": item.name, "input": object_in(item.arguments)}
            yield use | answer.echoes.get(item.id, {})
        elif item.text.strip():  # the API writes blank text, but does not take it
            yield _block(Text(item.text))


def _block(part: Text | Image) -> JsonObject:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if not part.url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": part.url}}
    end = part.url.index(";base64,")
    media_type, data = part.url[len("data:") : end], image_text(part.url, end + len(";base64,"))
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _result(call: Call) -> JsonObject:
    text = call.output if call.output.strip() else "[no output]"  # blank text is refused
    is_error = call.status == "failed"
    content: str | list[JsonObject] = text
    if call.images:
        content = f"{text}\n{_IMAGES_BELOW}" if is_error else [_block(Text(text)), *map(_block, call.images)]
    return {"type": "tool_result", "tool_use_id": call.id, "content": content, "is_error": is_error}


def _turn_may_think(messages: list[JsonObject]) -> bool:
    """Tells whether thinking can be on.

    With a budget, a run of tool calls has to have begun with thinking, which another model's did not.
    """
    index = len(messages) - 1
    while messages[index]["content"][0].kind == "tool_result":
        index -= 2
    return index == len(messages) - 1 or messages[index + 1]["content"][0].kind in _THINKING


def _remove_thinking(messages: list[JsonObject]) -> None:
    for message in messages:
        message["content"] = [block for block in message["content"] if block.kind not in _THINKING]


def _mark_for_caching(body: JsonObject) -> None:
    """Sets the four marks allowed: the tools, the system prompt, and the ends of this request and the one before."""
    prompts = [message["content"] for message in body["messages"] if message["role"] == "user"]
    for blocks in (body.get("tools"), body.get("system"), *prompts[-2:]):
        if blocks:
            blocks[-1] = blocks[-1].extended({"cache_control": _CACHE})
