"""One line on stderr that says what a command is waiting for, if that is a terminal and the wait is long."""

import os
import sys
import threading
import time
from contextlib import suppress
from typing import Any, Self, TextIO

from moorage.cli.ui.terminal import one_line

QUIET_SECONDS = 0.8
"""How long a command must have been silent for the line to appear."""
_TICK_SECONDS = 0.2
_ERASE = "\r\x1b[K"


class ProgressLine:
    """A context manager that shows what a command is waiting for, whenever the command has been silent for a while.

    Inside its `with`, a command prints as usual: output erases the line, and an unfinished line, such as a question,
    keeps it away. These blocks do not nest.
    """

    def __init__(self, text: str) -> None:
        self._text, self._count = text, ""
        self._began = self._last_output = time.monotonic()
        self._is_shown = False
        self._mid_line: set[TextIO] = set()
        self._lock, self._ended = threading.RLock(), threading.Event()
        self._drawer: threading.Thread | None = None

    def update(self, text: str | None = None, *, done: int | None = None, total: int | None = None) -> None:
        """Notes what the line is to say. It draws nothing, so it can be called for every item.

        A new text starts the clock again.
        """
        if text is not None and text != self._text:
            self._text, self._began = text, time.monotonic()
        self._count = "" if done is None else f": {done:,}" if total is None else f": {done:,} of {total:,}"

    def __enter__(self) -> Self:
        if sys.stderr.isatty() and os.environ.get("TERM", "dumb") not in ("", "dumb"):
            self._stdout, self._stderr = sys.stdout, sys.stderr
            # Even a piped stdout may end on this terminal.
            sys.stdout, sys.stderr = _Watched(sys.stdout, self), _Watched(sys.stderr, self)
            self._drawer = threading.Thread(target=self._keep_drawing, daemon=True)
            self._drawer.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._drawer:
            self._ended.set()
            sys.stdout, sys.stderr = self._stdout, self._stderr
            with self._lock:
                self._erase()

    def give_way(self, stream: TextIO, text: str) -> int:
        """Erases the line, and writes the command's own output."""
        with self._lock:
            if text:
                self._erase()
                self._last_output = time.monotonic()
                (self._mid_line.discard if text.endswith("\n") else self._mid_line.add)(stream)
            return stream.write(text)

    def _keep_drawing(self) -> None:
        while not self._ended.wait(_TICK_SECONDS):
            with self._lock, suppress(OSError):
                is_quiet = time.monotonic() - self._last_output >= QUIET_SECONDS and not self._mid_line
                if is_quiet and not self._ended.is_set() and _is_in_foreground(self._stderr.fileno()):
                    self._draw()

    def _draw(self) -> None:
        end = f"{self._count} ({time.monotonic() - self._began:.0f} s)"
        room = (os.get_terminal_size(self._stderr.fileno()).columns or 80) - 1 - len(end)
        text = one_line(self._text, max(4, room if self._text.isascii() else room // 2))  # a wrapped line would stay
        self._is_shown = True
        print(f"{_ERASE}{text}{end}", end="", file=self._stderr, flush=True)

    def _erase(self) -> None:
        if self._is_shown:
            self._is_shown = False
            with suppress(OSError):
                print(_ERASE, end="", file=self._stderr, flush=True)


class _Watched:
    """A stream whose writes first erase the progress line."""

    def __init__(self, stream: TextIO, progress: ProgressLine) -> None:
        self._stream, self._progress = stream, progress

    def write(self, text: str) -> int:
        return self._progress.give_way(self._stream, text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _is_in_foreground(terminal: int) -> bool:
    """Says whether this job has the terminal. One in the background would draw over the shell's prompt."""
    try:
        return os.tcgetpgrp(terminal) == os.getpgrp()
    except OSError:  # not the controlling terminal, so there is no job control
        return True
