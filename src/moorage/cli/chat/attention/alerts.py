"""The bell, the notification and the title with which a terminal calls for its person."""

import asyncio
import json
import os
import time
from contextlib import suppress

from moorage import home as files
from moorage.cli.chat.output import write_unseen
from moorage.cli.ui.terminal import one_line

_SAVE_TITLE, _RESTORE_TITLE = "\x1b[22;0t", "\x1b[23;0t"
_SAME_EVENT_SECONDS = 3
"""Chats that hear the same news of a thread within this time have heard of one event."""


class Title:
    """The terminal's title, which is put back at the end."""

    def __init__(self) -> None:
        self._shown: str | None = None

    def show(self, text: str) -> None:
        if text != self._shown:
            write_unseen(f"{_SAVE_TITLE if self._shown is None else ''}\x1b]0;{one_line(text, 120)}\x1b\\")
            self._shown = text

    def restore(self) -> None:
        if self._shown is not None:
            write_unseen(f"\x1b]0;\x1b\\{_RESTORE_TITLE}")  # a terminal that saves no titles then shows its default
            self._shown = None


def ring(text: str, method: str) -> None:
    """Rings the bell, sends a notification, or for the method "auto" does both.

    The text must begin with a word, since some terminals take a number there for a command.
    """
    text = one_line(text, 200)
    if method == "auto" and ("VTE_VERSION" in os.environ or os.environ.get("TERM", "").startswith("rxvt")):
        notification = f"\x1b]777;notify;moorage;{text.replace(';', ',')}\x1b\\"
    else:
        notification = f"\x1b]9;{text}\x1b\\"
    if "TMUX" in os.environ:
        notification = "\x1bPtmux;" + notification.replace("\x1b", "\x1b\x1b") + "\x1b\\"
    write_unseen(("" if method == "bel" else notification) + ("" if method == "osc9" else "\a"))


async def claim(event: str) -> bool:
    """Says whether this chat is the first of the home's to announce an event. If that cannot be known, it is."""
    with suppress(OSError):
        for _ in range(50):
            if (fd := files.try_lock(os.path.join(files.find_home(), "run", "chat-alerts"))) is not None:
                return _claim_in(fd, event)
            await asyncio.sleep(0.02)
    return True


def _claim_in(fd: int, event: str) -> bool:
    now, claims = time.time(), {}
    with open(fd, "r+") as file:
        with suppress(ValueError, TypeError):
            claims = {name: (pid, at) for name, pid, at in json.load(file) if abs(now - at) < _SAME_EVENT_SECONDS}
        if event in claims and claims[event][0] != os.getpid():
            return False
        claims[event] = os.getpid(), now
        file.seek(0)
        file.truncate()
        json.dump([(name, *claimed) for name, claimed in claims.items()], file)
    return True
