"""What a slash command is, and what it can use of its chat."""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from moorage.cli.chat.attention.board import Board
from moorage.cli.chat.questions import ChatQuestions
from moorage.cli.chat.screen import Screen
from moorage.cli.chat.switching.switcher import Switcher
from moorage.cli.chat.thread import OpenThread
from moorage.cli.ui.items import Block
from moorage.cli.ui.styled import Hanging, plain
from moorage.client import AppServer

COMMAND = re.compile(r"/(\w[\w:.+-]{0,199})(?:\s+(.*))?", re.S)
"""A path such as /etc/hosts is no command."""


class Chat(Protocol):
    """A chat, as its commands and its input see it."""

    server: AppServer
    screen: Screen
    questions: ChatQuestions
    thread: OpenThread
    board: Board
    switcher: Switcher


class Command(NamedTuple):
    """A slash command. `run` gets the words after its name, and returns what to print."""

    name: str
    takes: str
    """The words that may follow, as the help shows them. If this is empty, any are refused."""
    summary: str
    run: Callable[[Chat, str], Awaitable[Block]]
    aliases: tuple[str, ...] = ()
    sends: bool = False
    """Whether its words are for the model, so that they return to the input if it fails."""

    @property
    def usage(self) -> str:
        return f"/{self.name} {self.takes}".rstrip()


def columns(rows: Iterable[tuple[str, str]], width: int = 24) -> Block:
    """Lays out names with their texts, in two columns."""
    return [Hanging(plain(f"{name} ".ljust(width), "cyan"), plain(text)) for name, text in rows]


def fitted_columns(rows: Sequence[tuple[str, str]]) -> Block:
    """Lays out two columns, of which the first is as wide as its names."""
    return columns(rows, min(max((len(name) for name, _ in rows), default=0) + 2, 32))
