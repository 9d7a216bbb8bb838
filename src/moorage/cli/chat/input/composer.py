"""Carrying out what is typed into a chat."""

import asyncio
import os
import re
from contextlib import suppress

from prompt_toolkit.document import Document
from prompt_toolkit.key_binding import KeyPressEvent
from rich.text import Text

from moorage.cli.chat.commands.base import Chat, Command, columns
from moorage.cli.chat.commands.table import BY_NAME, COMMANDS
from moorage.cli.connect.threads import error_text
from moorage.cli.ui.items import Block
from moorage.cli.ui.styled import failure
from moorage.client import ClientError, Event
from moorage.domain.errors import InvalidInputError, MoorageError
from moorage.runtime.tasks import Tasks

_COMMAND = re.compile(r"/([A-Za-z]+)(?:\s+(.*))?", re.S)
"""A path such as /etc/hosts is no command."""
_MOST_UNSENT = 64
_LAST_SEND_SECONDS = 5


class Composer:
    """The listener of a chat's input. It sends messages, runs commands, completes both, and interrupts turns."""

    def __init__(self, chat: Chat, side_calls: Tasks) -> None:
        self._chat, self._side_calls = chat, side_calls
        self._typed: asyncio.Queue[str] = asyncio.Queue(_MOST_UNSENT)
        self._wants_interrupt = self.is_carrying_out = False
        chat.screen.composer = self
        chat.screen.keys.add("tab", filter=chat.screen.is_writing)(self._complete)

    async def run(self, prompt: str) -> None:
        """Carries out what was typed, a line at a time, so that a message follows the command typed before it."""
        if prompt:
            self._typed.put_nowait(f" {prompt}")
        while True:
            text = await self._typed.get()
            self.is_carrying_out = True
            try:
                await self._carry_out(text)
            except (ClientError, MoorageError) as error:
                self._wants_interrupt = False
                self._chat.thread.transcript.print([failure(error_text(error))])
                if not _COMMAND.fullmatch(text):
                    self._chat.screen.give_back(text)
            self.is_carrying_out = False
            self._typed.task_done()
            self._chat.screen.refresh()

    async def finish(self) -> None:
        """Waits for what was typed just before leaving."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._typed.join(), _LAST_SEND_SECONDS)

    def hear(self, event: Event) -> None:
        """Takes an event of the open thread, after the transcript has."""
        if event.kind == "turn/started" and self._wants_interrupt:
            self._wants_interrupt = False
            self.interrupt()

    def submit(self, text: str) -> None:
        if text.rstrip().lower() in ("/quit", "/exit"):
            self._chat.screen.leave()
        elif self._typed.full():
            self._chat.thread.transcript.print([failure("The earlier messages have not been taken yet. Try again.")])
        else:
            self._typed.put_nowait(text)

    def interrupt(self) -> bool:
        transcript = self._chat.thread.transcript
        if transcript.turn_id:
            self._side_calls.start(self._interrupt(transcript.turn_id))
        else:
            self._wants_interrupt = bool(transcript.steers)  # the turn is about to begin
        return bool(transcript.turn_id or transcript.steers)

    def _complete(self, event: KeyPressEvent) -> None:
        if names := [f"/{each.name} " for each in _fitting(event.current_buffer.text)]:
            event.current_buffer.document = Document(os.path.commonprefix(names))  # noqa: RUF071 - these are no paths

    def moving(self, draft: str) -> Block:
        """Returns what is drawn between the transcript and the status line."""
        fitting = _fitting(draft)
        return [Text(), *columns((each.usage, each.summary) for each in fitting)] if fitting else []

    async def _interrupt(self, turn_id: str) -> None:
        with suppress(ClientError):  # the turn may have ended
            await self._chat.server.interrupt_turn(self._chat.thread.id, turn_id)

    async def _carry_out(self, text: str) -> None:
        thread = self._chat.thread
        if text.startswith("!"):
            await thread.request("thread/shellCommand", command=text[1:].strip())
        elif not (typed := _COMMAND.fullmatch(text)):
            await thread.send(text.removeprefix(" ").rstrip())
        elif not (command := BY_NAME.get(name := typed[1].lower())):
            raise InvalidInputError(f"There is no command /{name[:50]}. See /help, or begin with a space to send it.")
        elif (words := (typed[2] or "").strip()) and not command.takes:
            raise InvalidInputError(f"/{name} takes nothing after it. Begin with a space to send that as a message.")
        else:
            block = await command.run(self._chat, words)
            self._chat.thread.transcript.print(block)


def _fitting(draft: str) -> list[Command]:
    """Returns the slash commands that the input may become."""
    return [each for each in COMMANDS if draft.startswith("/") and f"/{each.name} ".startswith(draft)]
