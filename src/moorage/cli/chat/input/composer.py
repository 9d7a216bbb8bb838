"""Carrying out what is typed into a chat."""

import asyncio
import os
from contextlib import suppress

from rich.text import Text

from moorage.cli.chat.commands.base import COMMAND, Chat
from moorage.cli.chat.commands.table import BY_NAME, carry_out
from moorage.cli.chat.input.completion import Menu
from moorage.cli.chat.sending.images import from_clipboard, images_in
from moorage.cli.chat.sending.messages import queued, text_of
from moorage.cli.connect.threads import error_text
from moorage.cli.ui.items import Block
from moorage.cli.ui.styled import clipped, failure, marked, note, plain
from moorage.cli.ui.terminal import one_line
from moorage.client import ClientError, Event, EventsMissed
from moorage.domain.errors import MoorageError
from moorage.runtime.tasks import Tasks

_MOST_UNSENT = 64
_LAST_SEND_SECONDS = _CLIPBOARD_SECONDS = 5
_QUEUE_ROWS = 3


class Composer:
    """The listener of a chat's input. It carries out what is typed, and shows what is queued and attached."""

    def __init__(self, chat: Chat, side_calls: Tasks) -> None:
        self._chat, self._side_calls = chat, side_calls
        self._typed: asyncio.Queue[str] = asyncio.Queue(_MOST_UNSENT)
        self._in_hand = ""
        self._wants_interrupt = False
        self._queued: list[str] = []
        self._queue_of = chat.thread
        self._draft = ""
        self._images: list[str] = []
        self._has_new_queue, self._has_new_draft = asyncio.Event(), asyncio.Event()
        self.menu = Menu(chat)
        chat.screen.composer = self

    @property
    def is_carrying_out(self) -> bool:
        return bool(self._in_hand) and not self._chat.questions.is_own_open

    @property
    def is_busy(self) -> bool:
        """Whether a turn is running, or about to."""
        return bool(self._chat.thread.transcript.turn_id or self._chat.thread.transcript.steers)

    @property
    def can_interrupt(self) -> bool:
        return self.is_busy or bool(self._chat.thread.children.busy)

    async def run(self, prompt: str) -> None:
        """Carries out what was typed, a line at a time, so that a message follows the command typed before it."""
        self._has_new_queue.set()
        for watcher in (self.menu.run(), self._watch_queue(), self._watch_draft()):
            self._side_calls.start(watcher)
        if prompt:
            self._typed.put_nowait(f" {prompt}")
        while True:
            text = self._in_hand = await self._typed.get()
            try:
                await carry_out(self._chat, text)
            except (ClientError, MoorageError) as error:
                self._wants_interrupt = False
                self._fail(error_text(error), text)
            self._in_hand = ""
            self._typed.task_done()
            self._chat.screen.refresh()

    async def finish(self) -> None:
        """Waits for what was typed just before leaving, and prints what is still unsent then."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._typed.join(), _LAST_SEND_SECONDS)
        waiting = [self._typed.get_nowait() for _ in range(self._typed.qsize())]
        for text in filter(str.strip, [self._in_hand, *waiting, self._chat.screen.input.text]):
            mark = "Perhaps not sent: " if text is self._in_hand else "Not sent: "
            self._chat.thread.transcript.print([marked(mark, text, "dim")])

    def hear(self, event: Event) -> None:
        """Takes an event of the open thread, after the transcript has."""
        if event.kind == "thread/queue/changed" or isinstance(event, EventsMissed):
            self._has_new_queue.set()
        elif event.kind == "turn/started" and self._wants_interrupt:
            self._wants_interrupt = False
            self.interrupt()

    def submit(self, text: str) -> None:
        self._chat.questions.dismiss()  # or this would wait behind the command that asks
        if text.rstrip().lower() in ("/quit", "/exit"):
            self._chat.screen.leave()
        elif self._typed.full():  # the input is about to be cleared, so the text goes back after that
            why = "moorage has not taken the earlier messages yet. Try again soon."
            asyncio.get_running_loop().call_soon(self._fail, why, text)
        else:
            self._typed.put_nowait(text)

    def queue_draft(self) -> None:
        draft = self._chat.screen.input
        if not (draft.text.strip() and _is_message(draft.text)):
            return
        if self.is_busy or self._queued or self._in_hand:
            self.submit(f"/queue {draft.text}")
            draft.reset(append_to_history=True)
        else:
            self._chat.screen.hint("Tab queues during a turn. Enter sends.")

    def interrupt(self) -> bool:
        if turn_id := self._chat.thread.transcript.turn_id:
            self._chat.thread.transcript.is_interrupting = True
            self._side_calls.start(self._interrupt(self._chat.thread.id, turn_id))
        elif self.is_busy:
            self._wants_interrupt = True  # the turn is about to begin
        elif self.can_interrupt:
            self._side_calls.start(self._stop_children())
        return self.can_interrupt

    def paste_image(self) -> None:
        self._side_calls.start(self._paste_image())

    def moving(self, draft: str) -> Block:
        """Returns what is drawn between the transcript and the status line."""
        if self._queue_of is not self._chat.thread:
            self._queue_of, self._queued = self._chat.thread, []
            self._has_new_queue.set()
        if draft != self._draft:
            self._draft = draft
            self._has_new_draft.set()
        if menu := self.menu.drawn():
            return [Text(), *menu]
        rows = [f"queued: {text}" for text in self._queued[-_QUEUE_ROWS:]]
        if rows:
            earlier = len(self._queued) - len(rows)
            rows.append(f"  {f'{earlier} more · ' if earlier else ''}Alt-Up edits the last")
        if self._images:
            rows.append(f"attached: {', '.join(map(os.path.basename, self._images))}")
        if self.is_busy and draft.strip() and _is_message(draft):
            rows.append("Enter steers this turn · Tab queues")
        return [Text(), *(clipped(plain(row, "dim")) for row in rows)] if rows else []

    def _fail(self, why: str, text: str) -> None:
        self._chat.thread.transcript.print([failure(why)])
        is_lone_name = (typed := COMMAND.fullmatch(text)) and not typed[2]
        if text.startswith("!") or (_is_message(text) and not is_lone_name):
            self._chat.screen.give_back(text.removeprefix("/queue "))

    async def _interrupt(self, thread_id: str, turn_id: str) -> None:
        with suppress(ClientError):  # the turn may have ended
            await self._chat.server.interrupt_turn(thread_id, turn_id)

    async def _stop_children(self) -> None:
        thread = self._chat.thread
        try:
            await self._chat.server.interrupt_turn(thread.id, "")
            thread.transcript.print([note("The sub-agents were stopped.")])
        except ClientError as error:
            thread.transcript.print([failure(error_text(error))])

    async def _paste_image(self) -> None:
        screen = self._chat.screen
        try:
            word = await asyncio.wait_for(asyncio.to_thread(from_clipboard), _CLIPBOARD_SECONDS)
        except (MoorageError, TimeoutError) as error:
            self._chat.thread.transcript.print([failure(str(error) or "The clipboard did not answer. Try again.")])
        else:
            screen.input.insert_text(f"{' ' if screen.input.document.char_before_cursor.strip() else ''}{word} ")
            screen.refresh()

    async def _watch_queue(self) -> None:
        while await self._has_new_queue.wait():
            self._has_new_queue.clear()
            with suppress(ClientError):
                found = await queued(thread := self._chat.thread)
                if thread is self._chat.thread:
                    self._queued = [one_line(text_of(each), 200) or "[image]" for each in found]
                    self._chat.screen.refresh()

    async def _watch_draft(self) -> None:
        while await self._has_new_draft.wait():
            self._has_new_draft.clear()
            message = self._draft if _is_message(self._draft) else ""
            images = await asyncio.to_thread(images_in, message, self._chat.thread.transcript.cwd)
            if images != self._images:
                self._images = images
                self._chat.screen.refresh()


def _is_message(text: str) -> bool:
    """Tells whether a text is for the model, by itself or through a command."""
    if not (typed := COMMAND.fullmatch(text)):
        return not text.startswith("!")
    command = BY_NAME.get(typed[1].lower())
    return not command or (command.sends and bool(typed[2]))
