"""Whether the person is looking at this terminal."""

import asyncio
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from subprocess import DEVNULL

from prompt_toolkit.application import Application
from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys

from moorage.cli.chat.output import write_unseen

_REPORT, _DO_NOT_REPORT = "\x1b[?1004h", "\x1b[?1004l"
_GAINED, _LOST = "\x1b[I", "\x1b[O"
_LOOKING_SECONDS = 30
"""Where a terminal does not report its focus, the person counts as looking for this long after a key."""
_IN_FRONT = "#{&&:#{session_attached},#{&&:#{window_active},#{pane_active}}}"
_TMUX_SECONDS = 1

ANSI_SEQUENCES[_GAINED] = ANSI_SEQUENCES[_LOST] = Keys.Ignore


class Focus:
    """Follows the terminal's focus reports, or the person's keys until one has come."""

    def __init__(self, app: Application[str], keys: KeyBindings, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._is_focused: bool | None = None
        self._is_in_front: bool | None = None
        self._is_lent = self._was_report = False
        self._last_key = time.monotonic()
        keys.add(Keys.Ignore, eager=True, save_before=lambda _: False)(self._note_report)
        app.key_processor.after_key_press += self._note_key
        cooked_mode = app.input.cooked_mode

        @contextmanager
        def lent() -> Iterator[None]:
            """Lends the terminal to an editor, a form or the shell, which would take a report for typing."""
            self._lend(is_lent=True)
            try:
                with cooked_mode():
                    yield
            finally:
                self._lend(is_lent=False)

        app.input.cooked_mode = lent  # type: ignore[method-assign]
        raw_mode = app.input.raw_mode

        @contextmanager
        def reporting() -> Iterator[None]:
            """Asks for reports only while the terminal does not echo them."""
            with raw_mode():
                write_unseen(_REPORT)
                try:
                    yield
                finally:
                    write_unseen(_DO_NOT_REPORT)

        app.input.raw_mode = reporting  # type: ignore[method-assign]

    @property
    def is_looking(self) -> bool:
        is_typing = time.monotonic() < self._last_key + _LOOKING_SECONDS
        known = next((each for each in (self._is_focused, self._is_in_front) if each is not None), is_typing)
        return known and not self._is_lent

    async def follow_tmux(self, has_news: Callable[[], bool]) -> None:
        """Asks tmux whether this pane is in front while the thread is not idle, since by default it reports nothing."""
        while (pane := os.environ.get("TMUX_PANE")) and self._is_focused is None:
            self._is_in_front = await _ask_tmux(pane) if has_news() else None
            await asyncio.sleep(_TMUX_SECONDS)

    def _note_report(self, event: KeyPressEvent) -> None:
        if event.data in (_GAINED, _LOST):
            self._is_focused, self._was_report = event.data == _GAINED, True

    def _note_key(self, _: object) -> None:
        if not self._was_report:
            self._last_key, self._is_in_front = time.monotonic(), None
            self._is_focused = None if self._is_focused is None else True
        self._was_report = False
        self._on_change()

    def _lend(self, *, is_lent: bool) -> None:
        self._is_lent, self._is_focused = is_lent, None if self._is_focused is None else True
        write_unseen(_DO_NOT_REPORT if is_lent else _REPORT)
        self._last_key = time.monotonic()
        if is_lent:  # on its return, the chat may be about to leave the thread unseen
            self._on_change()


async def _ask_tmux(pane: str) -> bool | None:
    with suppress(OSError, subprocess.SubprocessError):
        asking = ["tmux", "display-message", "-p", "-t", pane, _IN_FRONT]
        said = await asyncio.to_thread(
            subprocess.check_output, asking, stdin=DEVNULL, stderr=DEVNULL, timeout=_TMUX_SECONDS
        )
        return said.strip() == b"1"
    return None
