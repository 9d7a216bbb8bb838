"""A server's tools, made ready for models once and then shared by every turn that sees the same list."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from moorage.domain.settings import ServerDefinition
from moorage.tools.mcp.names import NameRequest, request_name
from moorage.tools.mcp.presentation import Connector, connector_of, description_of, presented
from moorage.tools.mcp.ranking import weighted_terms
from moorage.tools.output.excerpt import shorten
from moorage.wire.codec import decode_stored, encode
from moorage.wire.mcp import JsonObject, member
from moorage.wire.schema.input import InputSchema, UnusableError, input_schema

LONGEST_DESCRIPTION = 16 << 10
_QUICK_BYTES = 32 << 10
_FRAME_BYTES = 70


@dataclass(frozen=True)
class PreparedTool:
    """One tool with its schema repaired and its description shortened."""

    name_request: NameRequest
    connector: Connector | None
    title: str
    description: str
    schema: InputSchema
    hints: JsonObject

    @cached_property
    def size(self) -> int:
        """About the bytes that it adds to a request."""
        return _FRAME_BYTES + len(encode([self.name_request.name, self.description, self.schema.parameters]))

    @cached_property
    def terms(self) -> Counter[str]:
        source = f"{self.name_request.server} {self.connector.name if self.connector else ''}"
        about = self.connector.description if self.connector else ""
        arguments = " ".join(self.schema.parameters["properties"])
        return weighted_terms(
            (self.name_request.tool, 4),
            (source, 3),
            (self.title, 2),
            (self.description, 1),
            (f"{arguments} {about}", 1),
        )


class PreparedTools(NamedTuple):
    """A server's usable tools, and the reason for each that is withheld."""

    usable: tuple[PreparedTool, ...]
    withheld: dict[str, str]


async def prepared_tools(definition: ServerDefinition, tools: dict[str, JsonObject]) -> PreparedTools:
    """Prepares a server's tools. The result is remembered by content, since a server is listed for each turn."""
    shown_by = (definition.name, definition.trusted_connectors, definition.plugins, definition.connector_plugins)
    try:
        key = encode([shown_by, tools])
        return _remembered(key) if len(key) <= _QUICK_BYTES else await asyncio.to_thread(_remembered, key)
    except (RecursionError, ValueError):  # one of them is nested too deeply, which must not cost the others
        return await asyncio.to_thread(_prepared, definition, tools)


@lru_cache(maxsize=64)
def _remembered(key: bytes) -> PreparedTools:
    (name, is_trusted, plugins, claimed), tools = decode_stored(key)
    definition = ServerDefinition(name=name, trusted_connectors=is_trusted, plugins=plugins, connector_plugins=claimed)
    return _prepared(definition, tools)


def _prepared(definition: ServerDefinition, tools: dict[str, JsonObject]) -> PreparedTools:
    usable, withheld = [], {}
    for name, tool in presented(definition, tools).items():
        try:
            schema = input_schema(tool)
        except UnusableError as error:
            withheld[name] = str(error)
            continue
        connector, hints = connector_of(definition, tool), member(tool, "annotations")
        title = next((each for each in (tool.get("title"), hints.get("title")) if isinstance(each, str)), "")
        description = shorten(description_of(tool), LONGEST_DESCRIPTION)
        usable.append(
            PreparedTool(request_name(definition.name, name, connector), connector, title, description, schema, hints)
        )
    return PreparedTools(tuple(usable), withheld)
