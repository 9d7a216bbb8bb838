"""A leased MCP tool, as a tool of the model's."""

import time
from collections.abc import Awaitable, Callable

from msgspec import Raw
from msgspec.structs import replace

from moorage.domain.errors import MoorageError
from moorage.domain.events import Progress, ToolApproval
from moorage.domain.ids import new_question_id
from moorage.domain.items import McpCall
from moorage.pool.lease import Lease
from moorage.providers.base import ToolSpec
from moorage.tools import approval
from moorage.tools.base import Arguments, Invocation, Origin
from moorage.tools.context import ToolContext
from moorage.tools.gate import grant
from moorage.tools.mcp.prepared import PreparedTool
from moorage.tools.mcp.results import shown
from moorage.tools.output.excerpt import shorten
from moorage.wire.codec import decode_any, encode
from moorage.wire.mcp import JsonObject

STATE_LOST = (
    "[moorage: the process of MCP server '{}' has ended, so whatever it remembered from earlier calls is gone.]\n"
)


class McpTool:
    is_offered = True

    def __init__(self, lease: Lease, name: str, entry: PreparedTool, place: ToolContext) -> None:
        self.lease, self.entry, self._place = lease, entry, place
        self._tool, self._hints = entry.claim.tool, entry.hints
        self.spec = ToolSpec(name, entry.description, entry.schema.parameters, entry.schema)

    def only_reads(self, arguments: Arguments) -> bool:
        return self._hints.get("readOnlyHint") is True

    async def prepare(self, origin: Origin, arguments: Arguments) -> Invocation:
        item = McpCall(**origin, server=self.lease.definition.name, tool=self._tool)
        return Invocation(item, lambda: self._run(item, arguments))

    async def _obtain_consent(self, item: McpCall, arguments: Arguments) -> None:
        place, server = self._place, self.lease.definition
        mode = server.tool_approval_modes.get(self._tool, server.approval_mode)
        if server.is_editors and mode == "auto" and place.settings.approval != "untrusted":
            return  # the user chose it in the editor
        ruling = approval.for_tool(place.settings.approval, mode, self._hints, full_access=place.has_full_access)
        question = ToolApproval(
            id=new_question_id(),
            turn_id=place.turn_id,
            item_id=item.id,
            grants=(grant("tool", server.name, self._tool),),
            server=server.name,
            tool=self._tool,
            arguments=arguments,
        )
        setting = f'mcp_servers.{server.name}.default_tools_approval_mode = "approve"'
        await place.consent.obtain(ruling, question, f"this tool needs approval (unless the user sets {setting})")

    async def _run(self, item: McpCall, arguments: Arguments) -> McpCall:
        await self._obtain_consent(item, arguments)
        item = await finished(item, self._place, lambda: self._call(item, arguments))
        is_news, self.lease.state_lost = self.lease.state_lost, False
        if is_news and self.lease.restarts.note not in item.output:
            item = replace(item, output=STATE_LOST.format(item.server) + item.output)
        return item

    async def _call(self, item: McpCall, arguments: Arguments) -> JsonObject:
        place = self._place
        raw = await self.lease.call(
            self._tool,
            arguments,
            place.call_meta() | {"callId": item.id},
            place.elicit,
            lambda message: place.publish(Progress(place.turn_id, item.id, message)),
        )
        result: JsonObject = decode_any(raw)
        return result


async def finished(item: McpCall, place: ToolContext, fetch: Callable[[], Awaitable[JsonObject]]) -> McpCall:
    """`item` with the result that `fetch` gives, in the shape of a tool's, or with its failure."""
    began = time.monotonic()
    try:
        result = await fetch()
    except (MoorageError, ValueError) as error:
        item = replace(item, status="failed", output=shorten(str(error), place.output_budget), error=str(error))
    else:
        failed = result.get("isError") is True
        text, images = await shown(result, place.output_budget, place.spill)
        item = replace(
            item,
            status="failed" if failed else "completed",
            output=f"The tool reported an error:\n{text}" if failed else text,
            images=images,
            result=Raw(encode(result)),  # anew: what passed as raw may be JSON that only a lenient reader takes
        )
    return replace(item, duration_ms=round((time.monotonic() - began) * 1000))
