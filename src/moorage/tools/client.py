"""A tool that a client has declared and runs itself, as a tool of the model's."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable

from msgspec.structs import replace

from moorage.domain.errors import InvalidInputError
from moorage.domain.items import ClientCall, ClientResult, Image, Text
from moorage.domain.settings import ClientTool
from moorage.files.images import fitted_or_named
from moorage.providers.base import ToolSpec
from moorage.providers.images import fit_to_send
from moorage.tools.base import Arguments, Invocation, Origin, Tool
from moorage.tools.context import ToolContext
from moorage.tools.output.excerpt import shorten
from moorage.wire.schema.input import input_schema

Fetch = Callable[[str], Awaitable[ClientResult]]
"""Gives the result of the call with that id. Raises InvalidInputError."""


def client_tools(declared: Iterable[ClientTool], context: ToolContext, fetch: Fetch) -> list[Tool]:
    """The tools that the thread's client has declared. The client decides whether to run one, so none asks."""
    return [_Declared(each, context, fetch) for each in declared]


class _Declared:
    is_offered = True

    def __init__(self, tool: ClientTool, context: ToolContext, fetch: Fetch) -> None:
        self._tool, self._context, self._fetch = tool, context, fetch
        self.spec = ToolSpec(tool.alias, tool.description, input_schema({"inputSchema": tool.schema}).parameters)

    def only_reads(self, arguments: Arguments) -> bool:
        return False

    async def prepare(self, origin: Origin, arguments: Arguments) -> Invocation:
        item = ClientCall(**origin, namespace=self._tool.namespace, tool=self._tool.name)
        return Invocation(item, lambda: self._run(item))

    async def _run(self, item: ClientCall) -> ClientCall:
        began = time.monotonic()
        try:
            success, content = await self._fetch(item.id)
        except InvalidInputError as error:
            success, content = False, (Text(str(error)),)
        parts = [part if isinstance(part, Text) else fit_to_send(part) for part in await fitted_or_named(content)]
        text = "\n".join(part.text for part in parts if isinstance(part, Text)) or "(no text)"
        text = await asyncio.to_thread(shorten, text, self._context.output_budget, self._context.spill)
        return replace(
            item,
            status="completed" if success else "failed",
            content=content,
            output=text if success else f"The tool reported an error:\n{text}",
            images=tuple(part for part in parts if isinstance(part, Image)),
            duration_ms=round((time.monotonic() - began) * 1000),
        )
