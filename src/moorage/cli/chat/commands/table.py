"""All of the chat's own slash commands, and the help that lists them."""

from moorage.cli.chat.commands import background, settings, threads, turns
from moorage.cli.chat.commands.base import Chat, Command, columns
from moorage.cli.chat.input.keys import KEYS
from moorage.cli.ui.items import Block


async def _help(chat: Chat, _: str) -> Block:
    return columns([*((each.usage, each.summary) for each in COMMANDS), *KEYS.items()])


COMMANDS = [
    Command("help", "", "show the commands and keys", _help),
    *threads.COMMANDS,
    *settings.COMMANDS,
    *turns.COMMANDS,
    *background.COMMANDS,
]
BY_NAME = {name: each for each in COMMANDS for name in (each.name, *each.aliases)}
