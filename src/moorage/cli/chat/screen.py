"""The terminal of a chat: the transcript scrolls by, and below it are what still moves and the input."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Protocol

from prompt_toolkit import PromptSession
from prompt_toolkit.application import in_terminal
from prompt_toolkit.application.current import set_app
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from rich.console import Console, Group
from rich.text import Text

from moorage.cli.chat.history import InputHistory
from moorage.cli.chat.output import ScrollingOutput
from moorage.cli.ui.items import Block
from moorage.cli.ui.styled import clipped, marked, new_console, plain
from moorage.home import find_home
from moorage.runtime.tasks import settle

_PAUSE_SECONDS = 1.0
"""Keys that follow one another more closely than this are part of a text, and no answer."""
_REACTION_SECONDS = 0.25
"""A key that comes sooner after a question was on its way before it."""
_MOST_MOVING_ROWS = 14


class InputListener(Protocol):
    """What a screen needs of whatever takes its input."""

    def submit(self, text: str) -> None: ...

    def interrupt(self) -> bool:
        """Interrupts the turn. Returns False if there is nothing to interrupt."""

    def moving(self, draft: str) -> Block: ...


class ScreenListener(Protocol):
    """What a screen needs of its chat for each frame."""

    def advance(self, console: Console) -> None:
        """Prints what has become final. This is the last chance to print before a frame."""

    def moving(self) -> Block: ...

    def status(self, width: int) -> Block: ...


class Screen:
    """A prompt_toolkit input line, with a status and the unfinished output above it, and single-key questions."""

    listener: ScreenListener
    composer: InputListener

    def __init__(self, *, keeps_history: bool, draft: str = "") -> None:
        self._put_aside = draft
        """What the input gets when it is next free: at the start, or after an answer has been typed."""
        self._console, self._output = new_console(is_styled=True), ScrollingOutput()
        self.keys = self._bindings()
        """Of several bindings that fit a key, the one that was added last gets it."""
        self.is_writing = Condition(lambda: not (self._choices or self._line)) & ~is_searching
        """Whether the input is a message or a command, and no answer or search."""
        self.is_reading_line = Condition(lambda: bool(self._line) and not self._can_switch) | is_searching
        """Whether the input is one that has to be finished before the chat can go to another thread."""
        self._session: PromptSession[str] = PromptSession(
            self._above_input,
            multiline=True,
            is_password=Condition(lambda: self._is_secret),
            prompt_continuation="  ",
            history=InputHistory(find_home()) if keeps_history else None,
            key_bindings=self.keys,
            enable_open_in_editor=Condition(lambda: not self._is_secret),
            enable_suspend=True,
            tempfile_suffix=".md",
            erase_when_done=True,
            reserve_space_for_menu=0,
            output=self._output,
        )
        self.app, self.input = self._session.app, self._session.default_buffer
        self.app.min_redraw_interval = 1 / 30
        self.app.key_processor.after_key_press += self._note_key
        for buffer in (self.input, self._session.search_buffer):
            buffer.on_text_changed += self._note_writing
            buffer.on_cursor_position_changed += self._note_writing
        self.input.accept_handler = self._accept
        self.app.before_render += self._advance
        self._output.serve(self.app)
        self._was_drawn = asyncio.Event()
        self.app.after_render += lambda _: self._was_drawn.set()
        self._last_key = 0.0
        self._choices: Mapping[str, str] = {}
        self._answer: asyncio.Future[str] | None = None
        self._line: asyncio.Future[str] | None = None
        self._line_prompt = ""
        self._is_secret = self._can_switch = False
        self._deaf_until = self._holds_until = 0.0
        self._hint = ""
        self._is_leaving = False

    async def run(self) -> None:
        """Draws the screen and reads keys until the person leaves."""
        try:
            with suppress(EOFError):
                if not self._is_leaving:
                    await self._session.prompt_async(
                        default=self._put_aside, handle_sigint=False, set_exception_handler=False
                    )
        finally:
            if self._line:
                self.input.text = self.take_draft()
            self._output.print_waiting()

    def leave(self) -> None:
        self._is_leaving = True
        if self.app.is_running and not self.app.is_done:
            self.app.exit(result="")

    def print(self, block: Block) -> None:
        self._output.print(self._drawn(block, self._output.get_size().columns, crop=False))
        self.refresh()

    def print_waiting(self) -> None:
        """Prints what was queued after the last frame."""
        self._output.print_waiting()

    def refresh(self) -> None:
        self.app.invalidate()

    def hint(self, text: str) -> None:
        """Shows text in place of the status, for a moment."""
        self._hint = text
        asyncio.get_running_loop().call_later(2, self._drop_hint)
        self.refresh()

    def give_back(self, text: str) -> None:
        """Puts text that could not be sent back into the input."""
        if self._line:
            self._put_aside = "\n".join(filter(None, [text, self._put_aside]))
        else:
            self.input.document = Document("\n".join(filter(None, [text, self.input.text])))
        self.refresh()

    def take_draft(self) -> str:
        """Empties the input, and returns all that was being written but a secret."""
        texts = [self._put_aside if self._line else "", "" if self._is_secret else self.input.text]
        self._put_aside = ""
        self.input.reset()
        return "\n".join(filter(None, texts))

    async def choose(self, choices: Mapping[str, str], *, is_expected: bool = False) -> str:
        """Shows the choices, and returns the first of their keys that is pressed after that.

        Choices are expected if the last keys asked for them. Those keys then need no pause after them.
        """
        if is_expected and not self.input.text:
            self._last_key = 0
        await self.pause_in_typing()
        self._choices, self._answer = choices, asyncio.get_running_loop().create_future()
        self._deaf_until = 0
        self.refresh()
        try:
            return await self._answer
        finally:
            self._choices, self._answer = {}, None
            self.refresh()

    async def read_line(self, prompt: str, *, is_secret: bool = False, can_switch: bool = False) -> str:
        """Takes the next input as an answer, which may be empty. What was being written comes back afterwards.

        So does half an answer whose question is withdrawn, unless it is secret.
        """
        self._is_secret, self._can_switch = is_secret, can_switch
        self._put_aside, self.input.document = self.input.text, Document()
        self._line, self._line_prompt = asyncio.get_running_loop().create_future(), prompt
        self.refresh()
        try:
            line = await self._line
            self.input.reset()  # which also forgets what could be undone
            return line
        finally:
            self.input.document = Document(self.take_draft())
            self._line, self._is_secret = None, False
            if self.input.text:  # a second Enter must not send the draft that has come back
                self._holds_until = time.monotonic() + 2 * _REACTION_SECONDS
            self.refresh()

    async def pause_in_typing(self) -> None:
        """Waits until the person has stopped typing.

        The pause counts from when what was printed is on the screen, which at the start or under an editor is not at
        once.
        """
        self._was_drawn.clear()
        self.refresh()
        await self._was_drawn.wait()
        await asyncio.sleep(_REACTION_SECONDS)
        while (left := self._last_key + _PAUSE_SECONDS - time.monotonic()) > 0:
            await asyncio.sleep(left)

    @asynccontextmanager
    async def suspended(self) -> AsyncIterator[None]:
        """Gives the terminal back as it is without a chat, for code that reads whole lines."""
        with set_app(self.app):
            async with in_terminal():
                self._output.print_waiting()
                yield

    def _advance(self, _: object) -> None:
        self._console.size = (self._output.get_size().columns, 25)
        self.listener.advance(self._console)

    def _drawn(self, block: Block, width: int, *, crop: bool) -> str:
        self._console.size = (width, 25)
        with self._console.capture() as capture:
            self._console.print(Group(*block), crop=crop)
        return capture.get()

    def _above_input(self) -> ANSI:
        rows, columns = self._output.get_size()
        width = max(columns - 1, 1)
        if self._choices:
            keys = (Text.assemble((f"[{key}] ", "bold yellow"), plain(text)) for key, text in self._choices.items())
            block: Block = [Text(), *_packed(list(keys), width)]
        elif self._line:
            block = [Text(), Text(self._line_prompt, "bold yellow")]
        else:
            status = [clipped(Text(self._hint, "dim"))] if self._hint else self.listener.status(width)
            block = [*self.listener.moving(), *self.composer.moving(self.input.text), Text(), *status]
        # What has scrolled off the screen cannot be erased, so this part must never come near its height.
        most = max(rows - 2, 1) if self._choices else max(min(_MOST_MOVING_ROWS, rows // 2), 1)
        lines = self._drawn(block, width, crop=True).split("\n")[:-1][-most:]
        return ANSI("\n".join([*lines, "\x1b[1;36m> \x1b[0m"]))

    def _accept(self, _: object) -> bool:
        self.composer.submit(self.input.text)
        return False

    def _note_key(self, _: object) -> None:
        if not self._choices:
            self._last_key = time.monotonic()

    def _note_writing(self, _: object) -> None:
        """Ignores answers for a moment, since somebody who is writing may not have looked up at a question."""
        self._deaf_until = time.monotonic() + _PAUSE_SECONDS

    def _bindings(self) -> KeyBindings:
        keys, is_asking = KeyBindings(), Condition(lambda: bool(self._choices))
        is_typing = ~is_asking & ~is_searching

        @keys.add("enter", filter=is_typing)
        def send(_: KeyPressEvent) -> None:
            if self.input.document.text_before_cursor.endswith("\\") and not self._is_secret:
                self.input.delete_before_cursor()
                self.input.insert_text("\n")
            elif self._line:
                settle(self._line, self.input.text.strip())
            elif self.input.text.strip() and time.monotonic() >= self._holds_until:
                self.input.validate_and_handle()

        @keys.add("escape", "enter", filter=is_typing)
        def new_line(_: KeyPressEvent) -> None:
            self.input.insert_text("\n")

        @keys.add("c-c", filter=~is_searching)
        def interrupt(_: KeyPressEvent) -> None:
            if self.composer.interrupt():
                return
            if self.input.text:
                self.input.reset(append_to_history=not self._is_secret)
            else:
                self.hint("Nothing is running. Ctrl-D leaves.")

        @keys.add("c-d", filter=is_asking | Condition(lambda: not self.input.text))
        def leave(_: KeyPressEvent) -> None:
            if self.input.text.strip():
                self.print([Text(), marked("Not sent: ", self.input.text, "dim")])
                self.input.reset(append_to_history=True)
            self.leave()

        @keys.add("enter", filter=is_asking)
        @keys.add(Keys.BracketedPaste, filter=is_asking)
        @keys.add(Keys.Any, filter=is_asking)
        def answer(event: KeyPressEvent) -> None:
            key, now = event.key_sequence[0].key, time.monotonic()
            if self._answer and key.lower() in self._choices and now >= self._deaf_until:
                settle(self._answer, key.lower())
            elif key == Keys.BracketedPaste:
                event.current_buffer.insert_text(event.data.replace("\r\n", "\n").replace("\r", "\n"))
            elif len(key) == 1:
                event.current_buffer.insert_text(key)

        return keys

    def _drop_hint(self) -> None:
        self._hint = ""
        self.refresh()


def _packed(choices: list[Text], width: int) -> list[Text]:
    """Puts as many choices on each line as fit."""
    lines = [choices[0]]
    for choice in choices[1:]:
        if lines[-1].cell_len + 2 + choice.cell_len <= width:
            lines[-1] = Text.assemble(lines[-1], "  ", choice)
        else:
            lines.append(choice)
    return lines
