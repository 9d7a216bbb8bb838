"""One step of a turn: getting a reply, and making room if the request is too long."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from moorage.agent import faults
from moorage.agent.compact import MOST_ATTEMPTS, compact
from moorage.agent.context import with_history
from moorage.agent.history import Entry
from moorage.agent.streaming import ReplyStream
from moorage.agent.turn import TurnSetup
from moorage.domain.commands import AddContext, FinishItems, ReportUsage
from moorage.domain.errors import ContextOverflowError, ModelError
from moorage.domain.events import Notice, Retrying
from moorage.domain.items import AddedItem, Call, Compaction, Reasoning
from moorage.providers.base import ModelReply, ModelRequest, Note, Piece, Retry
from moorage.providers.failures import UnexplainedError
from moorage.providers.tool_terms import FewerToolsError
from moorage.tools.toolset import OUTGROWN


async def step(turn: TurnSetup, *, was_empty: bool) -> ModelReply:
    """Gets one reply from the model, and makes room if the request does not fit its context."""
    attempts = 0
    while True:
        stream = ReplyStream(turn.log, turn.turn_id, has_plans=turn.is_planning)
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
            await compact_now(turn, attempts)
            attempts += 1
        except UnexplainedError as error:
            await stream.discard()
            if mended := await _try_compacting(turn, error):
                return mended
            raise
        else:
            await _commit(turn, stream, request, reply)
            # LM Studio answers a prompt that is too long with nothing at all.
            has_thought = any(isinstance(each, Reasoning) for each in reply.said)
            if was_empty and faults.fault_of(reply) == "empty" and not has_thought:
                return await _try_compacting(turn, ModelError(faults.headline(reply, "empty"))) or reply
            return reply


async def _request(turn: TurnSetup, trial: Compaction | None = None) -> ModelRequest:
    entries = await turn.history(trial)
    if secrets := turn.secret_outputs:
        entries = [
            replace(each, output=secrets[each.id]) if isinstance(each, Call) and each.id in secrets else each
            for each in entries
        ]
    return with_history(replace(turn.request, tools=turn.toolset.specs()), entries)


async def _commit(turn: TurnSetup, stream: ReplyStream, request: ModelRequest, reply: ModelReply) -> None:
    fault = faults.fault_of(reply)
    answered = 0 if fault == "empty" else turn.provider.sent_bytes
    turn.accepted.most_bytes = max(turn.accepted.most_bytes, answered)
    if fault == "refused":
        await stream.discard()
    window = await turn.window.after_reply(request, reply.usage)
    await stream.finish(faults.remains(reply) if fault else reply, turn.request, window, answered)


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

    await turn.hooks.before_compaction(None)
    with suppress(ModelError):
        past = [each for each in history if each != Note("user", faults.EMPTY)]
        request = replace(turn.request, known=await turn.window.model())
        if trial := await compact(log, turn_id, turn.provider, request, past, 0, trial_of=error):
            reply = await turn.provider.respond(request := await _request(turn, trial), listen)
            if faults.fault_of(reply) not in ("empty", "refused", "no_room"):
                await _keep(turn, trial, (await turn.history())[len(history) :])
                await _commit(turn, ReplyStream(log, turn_id, has_plans=turn.is_planning), request, reply)
                return reply
            if reply.usage:
                await log.submit(ReportUsage(turn_id, reply.usage, None, turn.request.provider, turn.request.model))
    return None


async def _keep(turn: TurnSetup, trial: Compaction, late: Sequence[Entry]) -> None:
    """Commits a trial compaction. What a client has added meanwhile is in no summary, so it is added again."""
    await turn.log.submit(FinishItems(turn.turn_id, [trial]))
    notes = tuple(each.text for each in late if isinstance(each, Note))
    await turn.log.submit(AddContext(tuple(each for each in late if isinstance(each, AddedItem)), notes=notes))
    await turn.hooks.after_compaction(trial.summary or "")


async def compact_now(turn: TurnSetup, attempt: int, focus: str | None = None) -> None:
    """Compacts the thread, and commits the summary."""
    await turn.hooks.before_compaction(focus)
    request = replace(turn.request, known=await turn.window.model())
    if item := await compact(turn.log, turn.turn_id, turn.provider, request, await turn.history(), attempt, focus):
        await turn.log.submit(FinishItems(turn.turn_id, [item]))
        await turn.hooks.after_compaction(item.summary or "")
