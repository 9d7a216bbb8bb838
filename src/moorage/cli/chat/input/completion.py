"""The menu that completes a `/command`, an `@file` or a `$skill`."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from rich.text import Text

from moorage.cli.chat.commands.base import Chat
from moorage.cli.chat.commands.table import COMMANDS, saved_commands
from moorage.cli.chat.sending.images import written
from moorage.cli.chat.sending.messages import skills
from moorage.cli.ui.items import Block
from moorage.cli.ui.styled import clipped, plain
from moorage.cli.ui.terminal import one_line
from moorage.client import ClientError

_WORD = re.compile(r"""(?:\A/[\w:.+-]*|(?<![^\s(])(?:@"[^"\n]*|@(?:\\ |[^\s"])*|\$[\w:.-]*))\Z""")
_LONGEST_WORD = 256
_ROWS = 6


class Choice(NamedTuple):
    """One row of the menu."""

    text: str
    """What replaces the word. It ends in a space if nothing more can follow."""
    label: str
    about: str = ""


class Menu:
    """The choices for the word before the cursor. It opens on typing, so that Up still goes through the history."""

    def __init__(self, chat: Chat) -> None:
        self._chat, self._input = chat, chat.screen.input
        self.word = ""
        """What is being completed, or nothing while the menu is closed."""
        self.choices: list[Choice] = []
        self._place = 0
        self._known: list[Choice] | None = None
        """The commands or skills, which are read once each time that the menu opens."""
        self._is_stale, self._wants_choice = asyncio.Event(), False
        self._input.on_text_insert += self.open
        self._input.on_text_changed += self._follow
        chat.screen.app.key_processor.after_key_press += self._follow  # sending clears the input without an event

    async def run(self) -> None:
        """Keeps the choices current, with one search at a time."""
        while await self._is_stale.wait():
            word, choices = self.word, []
            with suppress(ClientError):
                choices = await self._find(word) if word else []
            if word == self.word:
                self._is_stale.clear()
                self.choices, self._place = choices, 0
                if self._wants_choice:
                    self.choose()
                self._chat.screen.refresh()

    def open(self, _: object = None) -> None:
        before = self._input.document.text_before_cursor
        found = None if before.startswith("!") else _WORD.search(before, max(len(before) - _LONGEST_WORD, 0))
        if (word := found[0] if found else "") != self.word:
            if word[:1] != self.word[:1]:
                self.close()
            self.word, self._wants_choice = word, False
            self._is_stale.set()

    def close(self) -> None:
        self.word, self.choices, self._known, self._wants_choice = "", [], None, False

    def move(self, rows: int) -> None:
        self._place = (self._place + rows) % len(self.choices)

    @property
    def would_change_word(self) -> bool:
        """Whether a choice is shown that says more than what was typed."""
        if not self.choices or self._is_stale.is_set():
            return False
        return self.choices[self._place].text.rstrip() != self.word and (self.word != "$" or self._place > 0)

    def choose(self) -> None:
        """Takes the selected choice, but never one from a list that the last keys have outdated."""
        self._wants_choice = self._is_stale.is_set()
        if self.choices and not self._wants_choice:
            text = self.choices[self._place].text
            self._input.delete_before_cursor(len(self.word))
            self._input.insert_text(text)

    def drawn(self) -> Block:
        if not self.choices:
            is_searching = self.word in ("@", '@"') or self._is_stale.is_set()
            hint = "  Type part of a file's name" if is_searching else "  No file fits"
            return [clipped(Text(hint, "dim"))] if self.word.startswith("@") else []
        first, room = max(self._place - _ROWS + 1, 0), self._chat.screen.app.output.get_size().columns - 3
        shown = self.choices[first : first + _ROWS]
        width = min(max(len(each.label) for each in shown) + 2, room // 2)
        block: Block = []
        for place, each in enumerate(shown, first):
            label = one_line(each.label, max(width - 1, len(each.text)) if each.about else 4096)
            if not each.about and len(label) > room:  # the end of a path says most
                label = "…" + label[1 - room :]
            mark, style = ("→ ", "bold cyan") if place == self._place else ("  ", "cyan")
            name = plain(mark + (f"{label} ".ljust(width) if each.about else label), style)
            block.append(clipped(Text.assemble(name, plain(one_line(each.about, 200), "dim"))))
        if len(self.choices) > _ROWS:
            block.append(Text(f"  {self._place + 1} of {len(self.choices)}", "dim"))
        return block

    def _follow(self, _: object) -> None:
        if self.word:
            self.open()

    async def _find(self, word: str) -> list[Choice]:
        if word[0] == "@":
            return await self._files(word[1:].removeprefix('"').replace("\\ ", " "))
        read: Callable[[], Awaitable[list[Choice]]] = self._commands if word[0] == "/" else self._skills
        known = self._known or await read()
        if word[0] == self.word[:1]:
            self._known = known
        # In "$5" or "$HOME" nobody means a skill that merely has those letters.
        part = word[1:].lower() if word[0] == "/" else word
        fitting = [each for each in known if part in each.text]
        whole = f"{word.lower()} "
        return sorted(
            fitting,
            key=lambda each: (
                each.text != whole,
                not each.text.endswith(f":{whole[1:]}"),
                not each.text.startswith(word),
            ),
        )

    async def _commands(self) -> list[Choice]:
        commands = list(COMMANDS)
        with suppress(ClientError):
            commands += (await saved_commands(self._chat))[0]
        own = [Choice(f"/{each.name} ", each.usage, each.summary) for each in commands]
        return own + [Choice(f"/{name} ", f"/{name}", each.summary) for each in commands for name in each.aliases]

    async def _skills(self) -> list[Choice]:
        return [
            Choice(f"${written(each['name'])} ", f"${each['name']}", each["shortDescription"] or each["description"])
            for each in (await skills(self._chat.thread))["skills"]
            if each["enabled"]
        ]

    async def _files(self, query: str) -> list[Choice]:
        cwd = self._chat.thread.transcript.cwd
        if not query or query.startswith(("/", "~/", "./", "../")):
            paths = await asyncio.to_thread(_listed, query, cwd)
        else:
            found = (await self._chat.server.request("fuzzyFileSearch", {"query": query, "roots": [cwd]}))["files"]
            paths = [each["path"] + "/" * (each["match_type"] == "directory") for each in found]
        # A folder's word stays open, quote and all, so that the search goes on inside it.
        return [
            Choice("@" + (written(path).removesuffix('"') if path.endswith("/") else f"{written(path)} "), path)
            for path in sorted(paths, key=lambda path: path != query)
        ]


def _listed(start: str, cwd: str) -> list[str]:
    """Lists the paths that begin so, as a shell would. Unlike the search, it reaches outside the project."""
    folder, name = os.path.split(start)
    try:
        with os.scandir(os.path.join(cwd, os.path.expanduser(folder))) as entries:
            fitting = (each for each in entries if each.name.startswith(name) and (name or each.name[0] != "."))
            return sorted(os.path.join(folder, each.name) + "/" * each.is_dir() for each in fitting)
    except (OSError, ValueError):
        return []
