"""OpenAI's Responses API."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import ClassVar, Literal

from moorage.domain.events import Usage
from moorage.domain.ids import new_id
from moorage.domain.items import AgentMessage, Call, Image, Reasoning, Text
from moorage.providers.adapter import Adapter, parameters_of
from moorage.providers.base import Listener, ModelReply, ModelRequest, Piece, ToolRequest, ToolSpec
from moorage.providers.body import Encoded, image_text
from moorage.providers.fields import count_at, json_text, object_in, objects_at, text_at
from moorage.providers.history import Exchange, PromptMessage
from moorage.wire.mcp import JsonObject, member

_PIECES: dict[str, Literal["message", "reasoning"]] = {
    "response.output_text.delta": "message",
    "response.refusal.delta": "message",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
}


class ResponsesAdapter(Adapter):
    """The adapter for the Responses API."""

    FALLBACKS: ClassVar[Mapping[str, str]] = {
        "no_summary": r"reasoning[. ]summar",
        "no_cache_key": r"prompt_cache_key",
        "no_include": r"\binclude\b",
    }

    def _path(self) -> str:
        return "/responses"

    def _tool(self, tool: ToolSpec) -> JsonObject:
        described = {"name": tool.name, "description": tool.description, "parameters": parameters_of(tool)}
        return {"type": "function", **described, "strict": False}

    def _body(self, request: ModelRequest, tools: list[Encoded], exchanges: Sequence[Exchange]) -> JsonObject:
        for exchange in exchanges:
            exchange.encoded = exchange.encoded or [*map(Encoded, _input(exchange))]
        body: JsonObject = {
            "model": request.model,
            "instructions": request.instructions,
            "input": [item for exchange in exchanges for item in exchange.encoded],
            "stream": True,
            "store": False,
            "tools": tools,
        }
        if "no_cache_key" not in self._fallbacks:
            body["prompt_cache_key"] = request.cache_key
        if request.service_tier:
            body["service_tier"] = request.service_tier
        if request.asked_effort:  # models that do not reason refuse these
            body["reasoning"] = {"effort": request.asked_effort}
            if "no_summary" not in self._fallbacks:
                body["reasoning"]["summary"] = "auto"
            if "no_include" not in self._fallbacks:
                body["include"] = ["reasoning.encrypted_content"]
        if request.output_schema is not None:
            shape = {"type": "json_schema", "name": "answer", "schema": request.output_schema, "strict": True}
            body["text"] = {"format": shape}
        if self._definition.max_output_tokens:
            body["max_output_tokens"] = self._definition.max_output_tokens
        return body

    async def _read(self, events: AsyncIterator[JsonObject], origin: str, listen: Listener) -> ModelReply | None:
        done: list[JsonObject] = []
        counts = Counter[str]()

        async def show(kind: Literal["message", "reasoning"], text: str) -> None:
            await listen(Piece(kind, counts[kind], text))

        async for event in events:
            name, item, response = text_at(event, "type"), member(event, "item"), member(event, "response")
            if kind := _PIECES.get(name):
                await show(kind, text_at(event, "delta"))
            elif name == "response.output_item.added" and item.get("type") == "reasoning":
                await show("reasoning", "")  # keeps its place in the thread, even if it has no text
            elif name == "response.reasoning_summary_part.added" and event.get("summary_index"):
                await show("reasoning", "\n\n")
            elif name == "response.output_item.done" and item:
                done.append(item)
                counts[text_at(item, "type")] += 1
            elif name == "response.failed" or response.get("error"):
                raise self._failure({"error": response.get("error") or "no reason given"})
            elif name in ("response.completed", "response.incomplete"):
                is_whole = name == "response.completed" and response.get("status") != "incomplete"
                return _reply(max(done, objects_at(response, "output"), key=len), response, is_whole, origin)
        return None


def _input(exchange: Exchange) -> Iterator[JsonObject]:
    if isinstance(exchange, PromptMessage):
        role = "developer" if exchange.is_developers else exchange.role
        yield {"type": "message", "role": role, "content": [_part(part) for part in exchange.parts]}
        return
    for item in exchange.said:
        if isinstance(item, Reasoning):
            yield {"type": "reasoning", "id": f"rs_{item.id.replace('-', '')}"} | object_in(item.encrypted)
        else:
            yield {
                "type": "message",
                "id": f"msg_{item.id.replace('-', '')}",
                "role": "assistant",
                "status": "completed",
                "content": [{"type": "output_text", "text": item.text, "annotations": []}],
            } | ({"phase": item.phase} if item.phase else {})
    for call in exchange.calls:
        yield {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
    for call in exchange.calls:
        yield {"type": "function_call_output", "call_id": call.id, "output": _output(call)}


def _output(call: Call) -> str | list[JsonObject]:
    parts: list[Text | Image] = [Text(call.output)] if call.output else []
    return [_part(part) for part in (*parts, *call.images)] if call.images else call.output


def _part(part: Text | Image) -> JsonObject:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    return {"type": "input_image", "image_url": image_text(part.url), "detail": "auto"}


def _reply(items: list[JsonObject], response: JsonObject, is_whole: bool, origin: str) -> ModelReply:
    said: list[AgentMessage | Reasoning] = []
    calls = []
    for item in items:
        match item.get("type"):
            case "message":
                said.append(AgentMessage(new_id(), "".join(_texts(item, "content")), text_at(item, "phase") or None))
            case "reasoning":
                said.append(_reasoning(item, origin))
            case "function_call":
                arguments = json_text(item.get("arguments"))
                calls.append(ToolRequest(text_at(item, "call_id"), text_at(item, "name"), arguments))
    cut_off = text_at(member(response, "incomplete_details"), "reason") or "no reason given"
    return ModelReply(said, calls, _usage(member(response, "usage")), None if is_whole else cut_off)


def _reasoning(item: JsonObject, origin: str) -> Reasoning:
    """Reads an item of reasoning.

    Hosted models give a summary and the rest encrypted; local ones give all of it as content.
    """
    kept: JsonObject = {"summary": []} | {
        key: item[key] for key in ("id", "summary", "content", "encrypted_content") if item.get(key)
    }
    can_return = "content" in kept or "encrypted_content" in kept
    shown = tuple(_texts(item, "summary") or _texts(item, "content"))
    return Reasoning(new_id(), shown, json_text(kept) if can_return else None, origin)


def _usage(usage: JsonObject) -> Usage | None:
    if not usage:
        return None
    return Usage(
        count_at(usage, "input_tokens"),
        count_at(member(usage, "input_tokens_details"), "cached_tokens"),
        count_at(usage, "output_tokens"),
        count_at(member(usage, "output_tokens_details"), "reasoning_tokens"),
        count_at(member(usage, "input_tokens_details"), "cache_write_tokens"),
    )


def _texts(item: JsonObject, key: str) -> list[str]:
    if whole := text_at(item, key):
        return [whole]
    return [text_at(part, "text") or text_at(part, "refusal") for part in objects_at(item, key)]
