"""The commands that queue a message for a turn of its own, and take one back."""

import asyncio

from moorage.cli.chat.commands.base import Chat, Command, columns
from moorage.cli.chat.sending.messages import as_draft, queued, text_of
from moorage.cli.ui.items import Block
from moorage.cli.ui.styled import note
from moorage.cli.ui.terminal import one_line
from moorage.domain.errors import InvalidInputError


async def _list(chat: Chat, _: str) -> Block:
    """Lists the queue. With words, the command goes the way of every message instead."""
    rows = [(f"{n}.", one_line(text_of(each), 300) or "[image]") for n, each in enumerate(await queued(chat.thread), 1)]
    return columns(rows, 4) or [note("Nothing is queued. During a turn, Tab queues what you have typed.")]


async def _unqueue(chat: Chat, number: str) -> Block:
    if not (waiting := await queued(chat.thread)):
        return [note("Nothing is queued.")]
    if number and number not in map(str, range(1, len(waiting) + 1)):
        raise InvalidInputError(f"/unqueue takes a number from 1 to {len(waiting)}. /queue lists them.")
    taken = waiting[int(number or 0) - 1]
    draft = await asyncio.to_thread(as_draft, taken, chat.thread.transcript.cwd)  # first, since this can fail
    if not (await chat.thread.request("thread/queue/delete", queuedSubmissionId=taken["id"]))["deleted"]:
        raise InvalidInputError("That message has just left the queue. If its turn has begun, Esc interrupts it.")
    chat.screen.give_back(draft)
    return []


COMMANDS = [
    Command("queue", "[MESSAGE]", "list the queue, or add a message for a later turn", _list, sends=True),
    Command("unqueue", "[N]", "take a queued message back into the input", _unqueue),
]
