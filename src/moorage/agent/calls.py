"""Running the calls of one reply. They run in order, but neighbours that only read run side by side."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from itertools import groupby, islice
from typing import NamedTuple

from msgspec.structs import replace

from moorage.agent.hooks import TurnHooks
from moorage.agent.repetition import NOT_RUN, Repetition
from moorage.agent.thread_log import ThreadLog
from moorage.domain.commands import BeginItem, ExpectCalls, FinishItems
from moorage.domain.errors import InvalidInputError, TurnCancelledError
from moorage.domain.ids import new_id
from moorage.domain.items import AddedCall, HiddenCall, ToolItem
from moorage.providers.base import ToolRequest
from moorage.tools.base import Invocation, Origin
from moorage.tools.gate import DeclinedError, Gate
from moorage.tools.sloppy.reading import Understood, understood
from moorage.tools.toolset import Toolset
from moorage.wire.codec import valid_text

MOST_AT_ONCE = 16
NEVER_BEGUN = "Not run: the turn ended before this call began."

_USABLE = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_Finish = Callable[[ToolItem], Awaitable[None]]


class _RequestedCall(NamedTuple):
    request: ToolRequest
    joins_previous: bool
    meant: Understood

    def only_reads(self) -> bool:
        return bool(self.meant.tool and self.meant.tool.only_reads(self.meant.arguments))


async def run_calls(
    log: ThreadLog,
    turn_id: str,
    toolset: Toolset,
    gate: Gate,
    hooks: TurnHooks,
    requests: Sequence[ToolRequest],
    repetition: Repetition,
) -> None:
    """Prepares, commits, admits and runs each call.

    Raises TurnCancelledError if the user cancels an approval, and ModelError if the model goes on repeating itself.
    """

    async def finish(item: ToolItem) -> None:
        await log.submit(FinishItems(turn_id, [repetition.noted(item)]))

    repetition.begin_reply()
    calls = [
        _RequestedCall(each, index > 0, understood(toolset, each.name, each.arguments))
        for index, each in enumerate(requests)
    ]
    if len(calls) > 1:
        unrun = (AddedCall(**_origin(log, call), status="failed", output=NEVER_BEGUN) for call in calls)
        await log.submit(ExpectCalls(turn_id, tuple(unrun)))
    for only_reads, group in groupby(calls, lambda call: len(calls) > 1 and call.only_reads()):
        while batch := list(islice(group, min(MOST_AT_ONCE, repetition.room) if only_reads else 1)):
            begun = [await _begin(log, turn_id, call, hooks, repetition) for call in batch]
            await _run_together(gate, [invocation for invocation in begun if invocation], finish)
            repetition.check()


def _origin(log: ThreadLog, call: _RequestedCall) -> Origin:
    request, tool = call.request, call.meant.tool
    # Local servers reuse ids or leave them out, and some providers refuse for good a history with an invalid
    # name or invalid JSON in it.
    is_fresh = _USABLE.fullmatch(request.id) and request.id not in log.state.item_ids
    return Origin(
        id=request.id if is_fresh else f"call_{new_id().replace('-', '')}",
        name=request.name if _USABLE.fullmatch(request.name) else tool.spec.name if tool else "unknown_tool",
        arguments=call.meant.written,
        echo=request.echo,
        joins_previous=call.joins_previous,
        part=request.part,
    )


async def _begin(
    log: ThreadLog, turn_id: str, call: _RequestedCall, hooks: TurnHooks, repetition: Repetition
) -> Invocation | None:
    """Prepares a call and commits it as started. One that cannot be prepared is committed as refused."""
    origin = _origin(log, call)
    if repetition.holds_back(origin["name"], origin["arguments"]):
        await log.submit(FinishItems(turn_id, [_refused(origin, NOT_RUN)]))
        return None
    try:
        if call.meant.tool is None:
            raise InvalidInputError(call.meant.fault)
        invocation = await hooks.prepare(call.meant.tool, origin, call.meant.arguments)
    except InvalidInputError as error:
        await log.submit(FinishItems(turn_id, [repetition.noted(_refused(origin, str(error)))]))
        return None
    await log.submit(BeginItem(turn_id, invocation.item))
    return invocation


def _refused(origin: Origin, why: str) -> HiddenCall:
    return HiddenCall(**origin, status="failed", output=valid_text(f"The call was not run: {why}"))


async def _run_together(gate: Gate, invocations: list[Invocation], finish: _Finish) -> None:
    if len(invocations) == 1:
        await _run(gate, invocations[0], finish)
        return
    try:
        async with asyncio.TaskGroup() as group:
            for invocation in invocations:
                group.create_task(_run(gate, invocation, finish))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def _run(gate: Gate, invocation: Invocation, finish: _Finish) -> None:
    ends_turn = False
    try:
        await gate.admit(invocation)
        item = await invocation.run()
    except DeclinedError as no:
        item, ends_turn = replace(invocation.item, status="declined", output=valid_text(str(no))), no.ends_turn
    await finish(item)
    if ends_turn:
        raise TurnCancelledError
