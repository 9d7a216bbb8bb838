"""call_mcp_tool: how the model calls a tool that it has found, with no change to the tools that it is offered."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from moorage.domain.errors import InvalidInputError
from moorage.providers.base import ToolSpec
from moorage.tools.base import Arguments, Invocation, Origin, field, schema, typed
from moorage.tools.mcp.tool import McpTool
from moorage.wire.codec import decode_any, encode

_NAME = field("string", "The tool's name, as search_tools gave it.")
_ARGUMENTS = "Its arguments, as its schema describes them"


class _Call(Struct, forbid_unknown_fields=True):
    name: str
    arguments: dict[str, Any] | str = {}


class CallTool:
    """Passes a call on to the MCP tool that it names. Viewers and the gate see a call of that tool."""

    is_offered = True
    spec = ToolSpec(
        "call_mcp_tool",
        "Calls a tool that search_tools has found.",
        schema(["name"], name=_NAME, arguments=field("object", f"{_ARGUMENTS}.", additionalProperties=True)),
        plain_parameters=schema(["name"], name=_NAME, arguments=field("string", f"{_ARGUMENTS}, as a JSON object.")),
    )

    def __init__(self, tools: Mapping[str, McpTool]) -> None:
        self._tools = tools

    def only_reads(self, arguments: Arguments) -> bool:
        tool = self._tools.get(str(arguments.get("name")))
        return tool is not None and tool.only_reads({})

    async def prepare(self, origin: Origin, arguments: Arguments) -> Invocation:
        asked = typed(arguments, _Call)
        if (tool := self._tools.get(asked.name)) is None:
            raise InvalidInputError(f"no MCP tool is named {asked.name[:200]!r}; search_tools gives the names")
        inner = _parsed(asked.arguments) if isinstance(asked.arguments, str) else asked.arguments
        return await tool.prepare(origin, inner, passed=encode(inner).decode())


def _parsed(text: str) -> Arguments:
    try:
        value = decode_any(text.strip() or "{}")
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise InvalidInputError(f"`arguments` must be one JSON object, and was: {text[:2000]}")
    return value
