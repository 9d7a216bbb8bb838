"""The commands that show and stop what runs in a thread's background."""

from collections.abc import Mapping
from typing import Any

from rich.text import Text

from moorage.cli.chat.commands.base import Chat, Command
from moorage.cli.ui import items
from moorage.cli.ui.items import Block
from moorage.cli.ui.styled import Hanging, note, plain
from moorage.cli.ui.terminal import counted, one_line
from moorage.domain.command_line import without_shell
from moorage.domain.errors import InvalidInputError

_NONE = "No command of this thread runs in the background."
_LINES = 5
_LINES_OF_ONE = 200


async def _ps(chat: Chat, which: str) -> Block:
    running = await chat.thread.find_background()
    if which:
        return _drawn(_find(running, which), _LINES_OF_ONE)
    if not running:
        return [note(_NONE)]
    rows = [line for each in running for line in _drawn(each, _LINES)]
    return [*rows, note("/ps ID shows more output, /stop ID stops one, and /stop all stops every one.")]


async def _stop(chat: Chat, which: str) -> Block:
    if not (running := await chat.thread.find_background()):
        return [note(_NONE)]
    if which.lower() == "all" or not which:
        await chat.thread.request("thread/backgroundTerminals/clean")
        await chat.thread.find_background()
        return [note(f"Stopped {counted(len(running), 'command')}.")]
    found = _find(running, which)
    reply = await chat.thread.request("thread/backgroundTerminals/terminate", processId=found["processId"])
    await chat.thread.find_background()
    return [note(f"Stopped command {found['processId']}." if reply["terminated"] else "It had ended already.")]


def _find(running: list[Mapping[str, Any]], which: str) -> Mapping[str, Any]:
    for each in running:
        if each["processId"] == which:
            return each
    raise InvalidInputError(f"No background command of this thread has the id {which[:50]!r}. /ps lists them.")


def _drawn(command: Mapping[str, Any], most_lines: int) -> Block:
    inside = {outer: f" ({port} in the sandbox)" for port, outer in command["publishedPorts"].items()}
    facts = ["it has exited, and left processes behind"] if command["hasExited"] else []
    facts += [f"port {port}{inside.get(port, '')}" for port in command["ports"]]
    facts += [f"{command['rssKb'] * 1024 / 1e6:,.0f} MB"] if command["rssKb"] else []
    facts += [f"pid {command['osPid']}"] if command["osPid"] else []
    line = Text.assemble(
        plain(one_line(without_shell(command["command"]), 300)), ("".join(f" · {each}" for each in facts), "cyan")
    )
    mark = plain(f"[{command['processId']}] ", "bold magenta")
    return [Hanging(mark, line), *items.output(command["outputTail"], most_lines)]


COMMANDS = [
    Command("ps", "[ID]", "show background commands, with their ports, memory and output", _ps),
    Command("stop", "[ID]", "stop a background command, or all of them", _stop, ("clean",)),
]
