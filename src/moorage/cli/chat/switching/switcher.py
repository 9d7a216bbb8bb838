"""Moving a chat from one thread to another, while the first goes on without it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol

from prompt_toolkit.application.current import set_app
from prompt_toolkit.input.typeahead import get_typeahead, store_typeahead
from prompt_toolkit.key_binding import KeyPressEvent
from rich.text import Text

from moorage.cli.chat.questions import ChatQuestions
from moorage.cli.chat.recent import Opened
from moorage.cli.chat.screen import Screen
from moorage.cli.chat.switching.picker import Picker
from moorage.cli.chat.thread import OpenThread
from moorage.cli.connect.threads import short_id
from moorage.cli.ui.styled import marked
from moorage.client import AppServer, ClientError

_KEYS = {"c-t": "/resume", "c-n": "/next"}


class MovingChat(Protocol):
    """What a switcher needs of its chat."""

    server: AppServer
    screen: Screen
    questions: ChatQuestions
    thread: OpenThread


class Switcher:
    """Changes which thread a chat has open, and keeps the drafts of the threads that it has left."""

    def __init__(self, chat: MovingChat, on_moved: Callable[[], None]) -> None:
        self._chat, self._on_moved = chat, on_moved
        self.is_settled = asyncio.Event()
        """Clear during a switch, when the events of the next thread have to wait for its history."""
        self.is_settled.set()
        self._drafts: dict[str, str] = {}
        self._efforts: dict[str, str] = {}
        self._joined: set[str] = set()
        """The threads of the open thread's tree that the chat has left, and whose questions it still gets."""
        self._picker: Picker | None = None
        for key in _KEYS:
            chat.screen.keys.add(key, filter=~chat.screen.is_reading_line)(self._press)

    async def pick(self, words: str) -> str | None:
        """Lets the person pick a thread, and returns its id."""
        chat = self._chat
        self._picker = Picker(
            chat.server, chat.thread.transcript.cwd, shows_all=True, words=words, open_id=chat.thread.id
        )
        async with chat.screen.suspended():
            picked = await self._picker.run()
        chat.screen.app.key_processor.feed_multiple(get_typeahead(chat.screen.app.input))
        with set_app(chat.screen.app):
            chat.screen.app.key_processor.process_keys()
        return picked

    async def move(self, open_next: Callable[[], Awaitable[Opened]]) -> None:
        """Opens another thread, and only then leaves the present one, whose questions stay open in the daemon."""
        chat, old = self._chat, self._chat.thread
        self.is_settled.clear()
        try:
            opened = await open_next()
            new_id = opened.thread.id
            settings = await chat.server.request("thread/resume", {"threadId": new_id, "excludeTurns": True})
            old.leave(turn_goes_on=True, is_asking=chat.questions.is_open)
            chat.thread = OpenThread(chat.server, chat.screen, chat.questions, opened)
            chat.thread.settings, chat.thread.next_effort = settings, self._efforts.pop(new_id, None)
            if old.next_effort:
                self._efforts[old.id] = old.next_effort
            if old.transcript.is_empty or old.is_ephemeral:  # it is in no list, so there is no way back to its draft
                self.give_draft_back(old.id)
            self._joined |= {old.id, *old.children.busy}
            if old.root_id != chat.thread.root_id:  # leaving a child would keep its questions from its parent
                while self._joined:
                    with suppress(ClientError):
                        await chat.server.request("thread/unsubscribe", {"threadId": self._joined.pop()})
        finally:
            self.is_settled.set()
        self._on_moved()
        with suppress(ClientError):
            await chat.thread.find_background()
            await chat.thread.catch_up()

    def give_draft_back(self, thread_id: str) -> None:
        if draft := self._drafts.pop(thread_id, None):
            self._chat.screen.give_back(draft)

    def close_picker(self) -> None:
        if self._picker:
            self._picker.close()

    def print_drafts(self) -> None:
        """Prints the drafts that would be lost with the chat."""
        for thread_id, draft in self._drafts.items():
            self._chat.screen.print([Text(), marked(f"Not sent to {short_id(thread_id)}: ", draft, "dim")])

    def _press(self, event: KeyPressEvent) -> None:
        """Runs a key's command. The draft is put aside at once, since what is typed next is for the next thread."""
        screen, thread_id = self._chat.screen, self._chat.thread.id
        if draft := screen.take_draft():
            self._drafts[thread_id] = "\n".join(filter(None, [self._drafts.get(thread_id), draft]))
        screen.composer.submit(command := _KEYS[event.key_sequence[0].key])
        if command == "/resume":  # the keys that came with this one are the picker's
            store_typeahead(event.app.input, event.key_processor.empty_queue())
