"""A leased MCP tool, as a tool of the model's."""

import time
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from moorage.domain.errors import MoorageError, out_of_memory
from moorage.domain.events import Answer, Progress, ToolApproval
from moorage.domain.ids import new_question_id
from moorage.domain.items import McpCall
from moorage.pool.lease import Lease
from moorage.providers.base import ToolSpec
from moorage.tools import approval
from moorage.tools.approval import Ruling, grant
from moorage.tools.base import ApprovalRequest, Arguments, Invocation, Origin
from moorage.tools.context import ToolContext
from moorage.tools.mcp.prepared import PreparedTool
from moorage.tools.mcp.results import Convert, shown
from moorage.tools.output.excerpt import shorten
from moorage.tools.sloppy.arguments import for_schema
from moorage.wire.bulk import RawJson
from moorage.wire.codec import encode
from moorage.wire.mcp import JsonObject

STATE_LOST = (
    "[moorage: the process of MCP server '{}' has ended, so whatever it remembered from earlier calls is gone.]\n"
)


class McpTool:
    """One tool of one MCP server, under the name that the model knows it by."""

    is_offered = True

    def __init__(self, lease: Lease, name: str, entry: PreparedTool, context: ToolContext) -> None:
        self.lease, self.entry, self._context = lease, entry, context
        self._tool, self._hints = entry.name_request.tool, entry.hints
        self.spec = ToolSpec(name, entry.description, entry.schema.parameters, entry.schema)

    def only_reads(self, arguments: Arguments) -> bool:
        return self._hints.get("readOnlyHint") is True

    async def prepare(self, origin: Origin, arguments: Arguments, passed: str | None = None) -> Invocation:
        if (repaired := for_schema(arguments, self.spec.name, self.spec.parameters)) != arguments:
            arguments, passed = repaired, encode(repaired).decode()
        item = McpCall(**origin, server=self.lease.definition.name, tool=self._tool, passed=passed)
        if self._context.policy.is_planning and not self.only_reads(arguments):
            return Invocation.barred_by_plan(item, "this tool's server does not mark it as read-only")
        return Invocation(item, lambda: self._run(item, arguments), self._approval(item, arguments))

    def _approval(self, item: McpCall, arguments: Arguments) -> ApprovalRequest | None:
        policy, server = self._context.policy, self.lease.definition
        mode = server.tool_approval_modes.get(self._tool, server.approval_mode)
        mode = policy.auto_tool_mode if mode == "auto" else mode
        if server.is_editors and mode == "auto" and policy.approval != "untrusted":
            return None  # the user chose it in the editor
        ruling = approval.for_tool(policy.approval, mode, self._hints, full_access=policy.has_full_access)
        if ruling is Ruling.RUN:
            return None
        question = ToolApproval(
            id=new_question_id(),
            turn_id=self._context.turn_id,
            item_id=item.id,
            grants=(grant("tool", server.name, self._tool),),
            server=server.name,
            tool=self._tool,
            arguments=arguments,
        )
        setting = f'mcp_servers.{server.name}.default_tools_approval_mode = "approve"'
        return ApprovalRequest(ruling, question, f"this tool needs approval (unless the user sets {setting})")

    async def _run(self, item: McpCall, arguments: Arguments) -> McpCall:
        context, server = self._context, self.lease.definition
        # Most tools have no hints and write no file, and two scans would take far longer than their calls.
        may_write = not server.url and not self._hints.get("readOnlyHint", "destructiveHint" not in self._hints)
        async with context.recorder.watching(item.id, "", None, lambda: not may_write):
            item = await finished(item, context, lambda: self._call(item, arguments))
        is_news, self.lease.state_lost = self.lease.state_lost, False
        if is_news and self.lease.restarts.note not in item.output:
            item = replace(item, output=STATE_LOST.format(item.server) + item.output)
        return item

    async def _call(self, item: McpCall, arguments: Arguments) -> RawJson:
        context = self._context

        async def elicit(server: str, params: JsonObject) -> Answer:
            async with context.recorder.asking():
                return await context.viewers.elicit(server, params)

        return await self.lease.call(
            self._tool,
            arguments,
            context.call_meta | {"callId": item.id},
            elicit,
            lambda message: context.viewers.publish(Progress(context.turn_id, item.id, message)),
        )


async def finished(
    item: McpCall, context: ToolContext, fetch: Callable[[], Awaitable[RawJson]], convert: Convert | None = None
) -> McpCall:
    """Returns `item` with the result that `fetch` gives, or with its failure. `shown` says what `convert` is for."""
    began = time.monotonic()
    try:
        read = await shown(await fetch(), context.output_budget, context.spill, convert)
    except (MoorageError, ValueError) as error:
        why = out_of_memory(error) or str(error)
        item = replace(item, status="failed", output=shorten(why, context.output_budget), error=why)
    else:
        item = replace(
            item,
            status="failed" if read.is_error else "completed",
            output=f"The tool reported an error:\n{read.text}" if read.is_error else read.text,
            images=read.images,
            result=read.result,
        )
    return replace(item, duration_ms=round((time.monotonic() - began) * 1000))
