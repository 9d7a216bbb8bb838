"""One turn: ask the model, run what it calls, and repeat until it has nothing left to call."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from msgspec.structs import replace

from moorage.agent import faults
from moorage.agent.calls import run_calls
from moorage.agent.compact import MOST_ATTEMPTS, compact
from moorage.agent.context import with_history
from moorage.agent.history import Entry
from moorage.agent.repetition import Repetition
from moorage.agent.streaming import ReplyStream
from moorage.agent.thread_log import ThreadLog
from moorage.agent.window import WindowWatch
from moorage.domain.commands import AddContext, FinishItems, ReportUsage, TakeInput
from moorage.domain.errors import ContextOverflowError, ModelError
from moorage.domain.events import CutOff, Notice, Retrying
from moorage.domain.items import AddedItem, Compaction, Reasoning
from moorage.providers.base import ModelReply, ModelRequest, Note, Piece, Provider, Retry
from moorage.providers.failures import UnexplainedError
from moorage.providers.tool_terms import FewerToolsError
from moorage.tools.gate import Gate
from moorage.tools.toolset import OUTGROWN, Toolset


class HistoryReader(Protocol):
    """Gives the model's history as it is, or as a compaction would leave it."""

    async def __call__(self, trial: Compaction | None = None) -> list[Entry]: ...


@dataclass(slots=True)
class Accepted:
    """The size of the largest request that a model has answered since the thread was loaded."""

    most_bytes: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnSetup:
    """All that one turn runs with. None of it changes during the turn."""

    log: ThreadLog
    turn_id: str
    provider: Provider
    request: ModelRequest
    """Every step's request, but for its instructions, its history and its tools."""
    history: HistoryReader
    toolset: Toolset
    gate: Gate
    window: WindowWatch
    accepted: Accepted
    finish: Callable[[], Awaitable[bool]]
    """Completes the turn, unless input has come that the model has not seen."""


async def run_turn(turn: TurnSetup) -> None:
    """Runs a turn to its end. If this raises or is cancelled, the engine closes what is open and ends the turn."""
    log, turn_id = turn.log, turn.turn_id
    setbacks, repetition = faults.Setbacks(), Repetition()
    while True:
        if await log.submit(TakeInput(turn_id)):
            repetition.forgive()
        if turn.window.is_full():
            await _compact(turn, 0)
        reply = await _step(turn, was_empty=setbacks.was_empty)
        if fault := faults.fault_of(reply):
            await _prepare_to_ask_again(turn, reply, fault, setbacks)
            continue
        novelties = repetition.novelties
        await run_calls(log, turn_id, turn.toolset, turn.gate, reply.calls, repetition)
        setbacks.recover(has_progressed=repetition.novelties > novelties)
        if not reply.calls and await turn.finish():
            return


async def run_compaction(turn: TurnSetup, focus: str | None) -> None:
    """Runs a turn that only compacts the thread. Input that comes meanwhile makes it an ordinary turn."""
    await _compact(turn, 0, focus)
    if not await turn.finish():
        await run_turn(turn)


async def _step(turn: TurnSetup, *, was_empty: bool) -> ModelReply:
    """Gets one reply from the model, and makes room if the request does not fit its context."""
    attempts = 0
    while True:
        stream = ReplyStream(turn.log, turn.turn_id)
        request = await _request(turn)
        try:
            reply = await turn.provider.respond(request, stream.listen)
        except FewerToolsError as error:
            await stream.listen(Retry(f"{error} (trying again with the MCP tools behind a search)"))
        except ContextOverflowError as error:
            await stream.discard()
            if attempts and turn.toolset.make_room():
                await turn.log.submit(AddContext((), {OUTGROWN: (turn.request.model,)}))
                turn.log.publish(Notice("The MCP tools do not fit the context, so they go behind a search."))
                continue
            if attempts == MOST_ATTEMPTS:
                advice = "Compacting did not help: shorten the message, offer fewer tools, or choose a larger model."
                raise ContextOverflowError(f"{error} {advice}") from None
            await _compact(turn, attempts)
            attempts += 1
        except UnexplainedError as error:
            await stream.discard()
            if mended := await _try_compacting(turn, error):
                return mended
            raise
        else:
            await _commit(turn, stream, request, reply)
            # LM Studio answers a prompt that is too long with nothing at all.
            if (
                was_empty
                and faults.fault_of(reply) == "empty"
                and not any(isinstance(each, Reasoning) for each in reply.said)
            ):
                return await _try_compacting(turn, ModelError(faults.headline(reply, "empty"))) or reply
            return reply


async def _request(turn: TurnSetup, trial: Compaction | None = None) -> ModelRequest:
    return with_history(replace(turn.request, tools=turn.toolset.specs()), await turn.history(trial))


async def _commit(turn: TurnSetup, stream: ReplyStream, request: ModelRequest, reply: ModelReply) -> None:
    fault = faults.fault_of(reply)
    if fault != "empty":
        turn.accepted.most_bytes = max(turn.accepted.most_bytes, turn.provider.sent_bytes)
    if fault == "refused":
        await stream.discard()
    window = await turn.window.after_reply(request, reply.usage)
    await stream.finish(faults.remains(reply) if fault else reply, turn.request, window)


async def _prepare_to_ask_again(
    turn: TurnSetup, reply: ModelReply, fault: faults.Fault, setbacks: faults.Setbacks
) -> None:
    """Tells the user and the model what was wrong with a reply. Raises ModelError if asking again would not help."""
    if error := setbacks.verdict(reply, fault):
        is_for_length, is_refusal = fault in ("too_long", "no_room"), fault == "refused"
        turn.log.publish(CutOff("The model gave no reply that can be used.", turn.turn_id, is_for_length, is_refusal))
        raise ModelError(error)
    turn.log.publish(Notice(f"{faults.headline(reply, fault)} It is asked again."))
    if fault == "no_room":
        await _compact(turn, 0)
    await turn.log.submit(AddContext((), notes=(faults.note(reply, fault),)))


async def _try_compacting(turn: TurnSetup, error: ModelError) -> ModelReply | None:
    """Finds out whether the last request failed for its length, by asking again with a summary of the thread.

    If that brings a reply, both are committed. Otherwise the thread is left as it was, and so nothing is streamed.
    """
    if turn.provider.sent_bytes <= turn.accepted.most_bytes:
        return None
    log, turn_id, history = turn.log, turn.turn_id, await turn.history()

    async def listen(news: Piece | Retry) -> None:
        if isinstance(news, Retry):
            log.publish(Retrying(turn_id, news.message))

    with suppress(ModelError):
        past = [each for each in history if each != Note("user", faults.EMPTY)]
        if trial := await compact(log, turn_id, turn.provider, turn.request, past, 0, trial_of=error):
            reply = await turn.provider.respond(request := await _request(turn, trial), listen)
            if faults.fault_of(reply) not in ("empty", "refused", "no_room"):
                await _keep(turn, trial, (await turn.history())[len(history) :])
                await _commit(turn, ReplyStream(log, turn_id), request, reply)
                return reply
            if reply.usage:
                await log.submit(ReportUsage(turn_id, reply.usage, None, turn.request.provider, turn.request.model))
    return None


async def _keep(turn: TurnSetup, trial: Compaction, late: Sequence[Entry]) -> None:
    """Commits a trial compaction. What a client has added meanwhile is in no summary, so it is added again."""
    await turn.log.submit(FinishItems(turn.turn_id, [trial]))
    notes = tuple(each.text for each in late if isinstance(each, Note))
    await turn.log.submit(AddContext(tuple(each for each in late if isinstance(each, AddedItem)), notes=notes))


async def _compact(turn: TurnSetup, attempt: int, focus: str | None = None) -> None:
    request = replace(turn.request, known=await turn.window.model())
    if item := await compact(turn.log, turn.turn_id, turn.provider, request, await turn.history(), attempt, focus):
        await turn.log.submit(FinishItems(turn.turn_id, [item]))
