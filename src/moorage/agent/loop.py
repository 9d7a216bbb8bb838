"""One turn: ask the model, run what it calls, and repeat until it has nothing left to call."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from moorage.agent import context
from moorage.agent.calls import run_calls
from moorage.agent.compact import MOST_ATTEMPTS, compact
from moorage.agent.streaming import Stream
from moorage.agent.thread_log import ThreadLog
from moorage.domain.commands import TakeInput
from moorage.domain.errors import ContextOverflowError
from moorage.domain.events import CutOff, Notice
from moorage.providers.base import ModelRequest, Note, Provider, Reply, Retry
from moorage.providers.tool_terms import FewerToolsError
from moorage.tools.toolset import Toolset


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnSetup:
    """What is frozen for a turn."""

    log: ThreadLog
    turn_id: str
    provider: Provider
    request: ModelRequest
    """Every step's request, but for its history and its tools."""
    preamble: Sequence[Note]
    toolset: Toolset
    compact_at_tokens: int | None
    window: int | None
    finish: Callable[[], Awaitable[bool]]
    """Completes the turn, unless input has come that the model has not seen."""


async def run_turn(agent: TurnSetup) -> None:
    """If this raises or is cancelled, the thread closes what is open and ends the turn."""
    log, turn_id = agent.log, agent.turn_id
    while True:
        await log.submit(TakeInput(turn_id))
        if agent.compact_at_tokens and log.state.context_tokens >= agent.compact_at_tokens:
            await _compact(agent, 0)
        reply = await _step(agent)
        if reply.cut_off:
            is_for_length = any(word in reply.cut_off.partition(":")[0] for word in ("length", "tokens", "window"))
            log.publish(CutOff(f"The model's reply was cut off ({reply.cut_off}).", turn_id, is_for_length))
        await run_calls(log, turn_id, agent.toolset, reply.calls)
        if not reply.calls and await agent.finish():
            return


async def run_compaction(agent: TurnSetup, focus: str | None) -> None:
    """A turn that the user began just for this. Input that comes meanwhile makes it an ordinary one."""
    await compact(agent.log, agent.turn_id, agent.provider, agent.request, 0, focus)
    if not await agent.finish():
        await run_turn(agent)


async def _step(agent: TurnSetup) -> Reply:
    attempts = 0
    while True:
        stream = Stream(agent.log, agent.turn_id)
        state = agent.log.state
        history = [*agent.preamble, *context.history(state)]
        request = replace(agent.request, history=history, tools=agent.toolset.specs(state.recent_tools))
        try:
            reply = await agent.provider.respond(request, stream.listen)
        except FewerToolsError as error:
            await stream.listen(Retry(f"{error} (trying again with the MCP tools behind a search)"))
        except ContextOverflowError as error:
            await stream.discard()
            if attempts and agent.toolset.make_room():
                agent.log.publish(Notice("The MCP tools do not fit the context, so they go behind a search."))
                continue
            if attempts == MOST_ATTEMPTS:
                advice = "Compacting did not help: shorten the message, offer fewer tools, or choose a larger model."
                raise ContextOverflowError(f"{error} {advice}") from None
            await _compact(agent, attempts)
            attempts += 1
        else:
            await stream.finish(reply, agent.window)
            return reply


async def _compact(agent: TurnSetup, attempt: int) -> None:
    await compact(agent.log, agent.turn_id, agent.provider, agent.request, attempt)
