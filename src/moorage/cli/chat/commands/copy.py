"""The command that copies an answer to the clipboard."""

import asyncio
import os
import subprocess
from base64 import b64encode
from contextlib import suppress

from moorage.cli.chat.commands.base import Chat, Command
from moorage.cli.connect.history import listed_items
from moorage.cli.ui.items import Block
from moorage.cli.ui.styled import note
from moorage.cli.ui.terminal import harmless
from moorage.client import AgentMessage
from moorage.domain.errors import InvalidInputError

_SECONDS = 3
_PROGRAMS = (
    ("WAYLAND_DISPLAY", "wl-copy"),
    ("DISPLAY", "xclip -selection clipboard"),
    ("DISPLAY", "xsel --clipboard --input"),
    ("HOME", "pbcopy"),
)
"""Each has the variable without which it is of no use."""


async def _copy(chat: Chat, number: str) -> Block:
    if number and number not in map(str, range(1, 100)):
        raise InvalidInputError("/copy takes a number up to 99, as in /copy 2 for the answer before the last.")
    left = int(number or 1)
    async for _, item in listed_items(chat.server, chat.thread.id, limit=50, sortDirection="desc"):
        if isinstance(item, AgentMessage) and item.text.strip() and not (left := left - 1):
            # A control character could end the bracketed paste of whatever this is pasted into.
            return [note(await _to_clipboard(chat, harmless(item.text).encode(errors="replace")))]
    raise InvalidInputError("This thread has fewer answers than that." if number else "There is no answer to copy yet.")


async def _to_clipboard(chat: Chat, data: bytes) -> str:
    """Copies with a program of this machine, or else through the terminal. Returns what to tell the person."""
    if not (os.environ.get("SSH_CONNECTION") or os.environ.get("SSH_TTY")):  # or it would be the wrong clipboard
        for variable, line in _PROGRAMS:
            if variable in os.environ and await asyncio.to_thread(_piped, line, data):
                return "The answer was copied."
    # By default tmux drops a program's request, but makes one itself for a buffer.
    if not (bool(os.environ.get("TMUX")) and await asyncio.to_thread(_piped, "tmux load-buffer -w -", data)):
        chat.screen.app.output.write_raw(f"\x1b]52;c;{b64encode(data).decode()}\a")
    return "The answer was sent to the terminal's clipboard. If nothing pastes, allow OSC 52 in the terminal."


def _piped(line: str, data: bytes) -> bool:
    quiet = subprocess.DEVNULL
    with suppress(OSError, subprocess.SubprocessError):
        subprocess.run(line.split(), input=data, stdout=quiet, stderr=quiet, timeout=_SECONDS, check=True)
        return True
    return False


COMMANDS = [Command("copy", "[N]", "copy the last answer, or the Nth from the end", _copy)]
