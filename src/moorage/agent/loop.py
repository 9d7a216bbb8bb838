"""One turn: ask the model, run what it calls, and repeat until it has nothing left to call."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from moorage.agent.calls import run_calls
from moorage.agent.compact import MOST_ATTEMPTS, compact
from moorage.agent.history import Entry
from moorage.agent.streaming import ReplyStream
from moorage.agent.thread_log import ThreadLog
from moorage.domain.commands import TakeInput
from moorage.domain.errors import ContextOverflowError
from moorage.domain.events import CutOff, Notice
from moorage.providers.base import ModelReply, ModelRequest, Note, Provider, Retry
from moorage.providers.tool_terms import FewerToolsError
from moorage.tools.gate import Gate
from moorage.tools.toolset import Toolset


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnSetup:
    """All that one turn runs with. None of it changes during the turn."""

    log: ThreadLog
    turn_id: str
    provider: Provider
    request: ModelRequest
    """Every step's request, but for its history and its tools."""
    preamble: Sequence[Note]
    history: Callable[[], Awaitable[list[Entry]]]
    toolset: Toolset
    gate: Gate
    compact_at_tokens: int | None
    window: int | None
    finish: Callable[[], Awaitable[bool]]
    """Completes the turn, unless input has come that the model has not seen."""


async def run_turn(turn: TurnSetup) -> None:
    """Runs a turn to its end. If this raises or is cancelled, the engine closes what is open and ends the turn."""
    log, turn_id = turn.log, turn.turn_id
    while True:
        await log.submit(TakeInput(turn_id))
        if turn.compact_at_tokens and log.state.context_tokens >= turn.compact_at_tokens:
            await _compact(turn, 0)
        reply = await _step(turn)
        if reply.cut_off:
            is_for_length = any(word in reply.cut_off.partition(":")[0] for word in ("length", "tokens", "window"))
            log.publish(CutOff(f"The model's reply was cut off ({reply.cut_off}).", turn_id, is_for_length))
        await run_calls(log, turn_id, turn.toolset, turn.gate, reply.calls)
        if not reply.calls and await turn.finish():
            return


async def run_compaction(turn: TurnSetup, focus: str | None) -> None:
    """Runs a turn that only compacts the thread. Input that comes meanwhile makes it an ordinary turn."""
    await _compact(turn, 0, focus)
    if not await turn.finish():
        await run_turn(turn)


async def _step(turn: TurnSetup) -> ModelReply:
    """Gets one reply from the model, and makes room if the request does not fit its context."""
    attempts = 0
    while True:
        stream = ReplyStream(turn.log, turn.turn_id)
        state = turn.log.state
        history = [*turn.preamble, *await turn.history()]
        request = replace(turn.request, history=history, tools=turn.toolset.specs(state.recent_tools))
        try:
            reply = await turn.provider.respond(request, stream.listen)
        except FewerToolsError as error:
            await stream.listen(Retry(f"{error} (trying again with the MCP tools behind a search)"))
        except ContextOverflowError as error:
            await stream.discard()
            if attempts and turn.toolset.make_room():
                turn.log.publish(Notice("The MCP tools do not fit the context, so they go behind a search."))
                continue
            if attempts == MOST_ATTEMPTS:
                advice = "Compacting did not help: shorten the message, offer fewer tools, or choose a larger model."
                raise ContextOverflowError(f"{error} {advice}") from None
            await _compact(turn, attempts)
            attempts += 1
        else:
            await stream.finish(reply, request, turn.window)
            return reply


async def _compact(turn: TurnSetup, attempt: int, focus: str | None = None) -> None:
    await compact(turn.log, turn.turn_id, turn.provider, turn.request, await turn.history(), attempt, focus)
