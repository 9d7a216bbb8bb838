"""What a client gives the model: input, items of the Responses API, and tools of its own with their results."""

import os
import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from moorage.domain.builtin_tools import BUILTIN_TOOLS
from moorage.domain.errors import InvalidInputError
from moorage.domain.ids import new_id
from moorage.domain.inputs import InputSize, within_limits
from moorage.domain.items import AddedCall, AddedItem, AgentMessage, ClientResult, Image, Text, UserMessage
from moorage.domain.settings import ClientTool
from moorage.files.images import fitted, fitted_or_named, read_image
from moorage.wire import appserver as wire
from moorage.wire.bulk import RawJson
from moorage.wire.codec import decode_to_act_on, encode
from moorage.wire.schema.input import why_unusable

MOST_CLIENT_TOOLS = 100

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_BUILTIN_NAMES = [name for each in BUILTIN_TOOLS.values() if not each.gives_way for name in each.names]
_TAKEN = re.compile("|".join([*_BUILTIN_NAMES, "search_tools|call_mcp_tool|mcp__.*"]))


async def message(inputs: list[wire.UserInput], cwd: str, client_id: str | None) -> UserMessage:
    size = InputSize()
    return await fitted(
        UserMessage(new_id(), tuple([size.counted(await _part(each, cwd)) for each in inputs]), client_id)
    )


async def added_context(items: list[wire.ResponseItem]) -> tuple[AddedItem, ...]:
    """Reads injected items. Reasoning is left out: it is bound to the account and the request that it came from."""
    added: dict[str, AddedItem] = {}
    unanswered: set[str] = set()
    for index, given in enumerate(items):
        kind = given.type or "message"
        if kind == "message" and given.role in ("user", "developer", "system", "assistant"):
            added[f"message {index}"] = await _message(given, index)
        elif kind in ("function_call", "custom_tool_call") and given.call_id and _NAME.fullmatch(given.name or ""):
            arguments = encode({"input": given.input}).decode() if given.input else given.arguments or "{}"
            call = AddedCall(id=new_id(), name=given.name or "", arguments=arguments, joins_previous=bool(unanswered))
            added[f"call {given.call_id}"] = call
            unanswered.add(given.call_id)
        elif kind in ("function_call_output", "custom_tool_call_output") and given.call_id in unanswered:
            unanswered.remove(given.call_id)
            parts, key = await fitted_or_named(_content(given.output, index)), f"call {given.call_id}"
            text = "\n".join(part.text for part in parts if isinstance(part, Text))
            images = tuple(part for part in parts if isinstance(part, Image))
            added[key] = replace(added[key], status="completed", output=text, images=images)
        elif kind != "reasoning":
            raise InvalidInputError(
                f"items[{index}] is not a valid response item; send a message with `role` and `content`, or a "
                "function_call with `call_id` and `name`, followed by its function_call_output"
            )
    if unanswered:
        raise InvalidInputError(f"the call {min(unanswered)[:100]} has no output; send the two together")
    within_limits(part for each in added.values() for part in _parts_of(each))
    return tuple(added.values())


def client_tools(declared: list[wire.DynamicTool]) -> tuple[ClientTool, ...]:
    """Checks and flattens the tools that a client declares. Raises InvalidInputError."""
    tools: dict[str, ClientTool] = {}
    for tool in _flattened(declared):
        if not _NAME.fullmatch(tool.alias) or not tool.name:
            problem = "needs a name of letters, digits, _ and -, within 64 characters with its namespace"
        elif tool.alias in tools or _TAKEN.fullmatch(tool.alias):
            problem = "has the name of another tool; rename it"
        elif len(tools) == MOST_CLIENT_TOOLS:
            problem = f"is past the limit of {MOST_CLIENT_TOOLS} tools; serve them through an MCP server"
        elif why := why_unusable({"inputSchema": tool.schema}):
            problem = f"cannot be offered: {why}"
        else:
            tools[tool.alias] = tool
            continue
        raise InvalidInputError(f"dynamic tool {tool.alias[:100]!r} {problem}")
    return tuple(tools.values())


def tool_result(reply: RawJson) -> ClientResult:
    """Reads a client's reply to a call of its own tool. Raises ValueError."""
    given = decode_to_act_on(reply, wire.DynamicToolReply)
    texts = [
        given.error_message,
        None if given.structured_content is None else encode(given.structured_content).decode(),
    ]
    parts = [
        Image(each.image_url)
        if each.image_url
        else Text("[moorage: audio is left out]" if each.text is None else each.text)
        for each in given.content_items or ()
    ]
    return ClientResult(given.success, (*parts, *(Text(text) for text in texts if text)))


def _flattened(declared: list[wire.DynamicTool]) -> Iterator[ClientTool]:
    for given in declared:
        if given.type != "namespace":
            yield ClientTool(given.namespace, given.name, given.description, given.input_schema)
        for inner in given.tools or ():
            yield ClientTool(given.name, inner.name, inner.description or given.description, inner.input_schema)


async def _part(given: wire.UserInput, cwd: str) -> Text | Image:
    if given.type == "text" and given.text is not None:
        return Text(given.text)
    if given.type == "image" and given.url:
        return Image(given.url)
    if given.type == "localImage" and given.path:
        return await read_image(os.path.join(cwd, given.path))
    if given.type == "skill" and given.name and given.path:
        return Text(f"Use the skill {given.name}: read {given.path} first, and follow it.")
    if given.type == "mention" and given.name and given.path:
        return Text(f"{given.name} is {given.path}")
    raise InvalidInputError(
        f"this input of type {given.type[:50]!r} is not supported; send text with `text`, image with `url`, "
        "localImage with `path`, or skill or mention with `name` and `path`"
    )


def _parts_of(item: AddedItem) -> tuple[Text | Image, ...]:
    if isinstance(item, UserMessage):
        return item.content
    return (Text(item.text),) if isinstance(item, AgentMessage) else (Text(item.arguments), Text(item.output))


async def _message(given: wire.ResponseItem, index: int) -> UserMessage | AgentMessage:
    said = await fitted(UserMessage(new_id(), _content(given.content, index), is_developers=given.role != "user"))
    return AgentMessage(said.id, said.text) if given.role == "assistant" else said


def _content(content: Any, index: int) -> tuple[Text | Image, ...]:
    parts: list[Text | Image] = []
    for part in content if isinstance(content, list) else [{"text": content}]:
        fields = part if isinstance(part, dict) else {}
        if isinstance(text := fields.get("text"), str):
            parts.append(Text(text))
        elif isinstance(url := fields.get("image_url"), str):
            parts.append(Image(url))
        else:
            raise InvalidInputError(f"items[{index}] has content that is not supported; send `text` or `image_url`")
    return tuple(parts)
