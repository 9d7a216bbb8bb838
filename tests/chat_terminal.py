"""The real command on a pty, with pyte as the terminal that draws it."""

import os
import re
import select
import subprocess
import termios
import threading

import pyte
import pytest
from harness import MOORAGE, PATIENCE, until

_ROWS = 24
_KEYS = {"Enter": "\r", "BSpace": "\x7f", "Up": "\x1b[A", "C-c": "\x03", "C-d": "\x04"}
_BRACKETED_PASTE = 2004 << 5  # pyte shifts the numbers of private modes
# The first terminal that a session's leader opens becomes its controlling one. `cat` keeps the window open.
_IN_A_WINDOW = 'exec <>"$0" >&0 2>&0; "$@"; echo "exit $?"; exec cat'


class _Screen(pyte.Screen):
    """A screen that keeps the rows that scroll off, and remembers which rows it wrapped."""

    def __init__(self, columns, reply):
        super().__init__(columns, _ROWS)
        self.write_process_input = reply
        self._scrolled_off, self._is_drawing = [], False

    def draw(self, data):
        self._is_drawing = True
        super().draw(data)
        self._is_drawing = False

    def index(self):
        self.buffer[self.cursor.y].is_wrapped = self._is_drawing
        if self.cursor.y == self.lines - 1:
            self._scrolled_off.append(self._row(0))
        super().index()

    def text(self):
        return "".join([*self._scrolled_off, *map(self._row, range(self.lines))])

    def _row(self, y):
        row = self.buffer[y]
        text = "".join(row[x].data for x in range(self.columns))
        return text if getattr(row, "is_wrapped", False) and text.strip() else text.rstrip() + "\n"


class Watching:
    """Waits for what a terminal shows. A subclass gives `text()`, which includes what has scrolled off."""

    def wait_for(self, pattern):
        try:
            return until(lambda: re.search(pattern, self.text(), re.M))
        except AssertionError:
            pytest.fail(f"{pattern!r} never appeared on:\n{self.text()}")

    def wait_until_idle(self):
        self.wait_for(r"^scripted.* · .*\n> *\n\s*\Z")


class Terminal(Watching):
    """A window that runs `moorage`, and then shows `exit` and its status. Like xterm, it cuts rows when it narrows."""

    def __init__(self, world, *arguments, env=None, width=100):
        self._ours, self._theirs = os.openpty()
        termios.tcsetwinsize(self._ours, (_ROWS, width))
        self._screen, self._written, self._text = _Screen(width, self.press), b"", ""
        self._drawing, self._is_closed = threading.Lock(), threading.Event()
        env = world.env | {"TERM": "xterm-256color", "XTERM_VERSION": "XTerm(379)"} | (env or {})
        world.warm_up(arguments or ("chat",), {"env": env})
        self._shell = subprocess.Popen(
            ["sh", "-c", _IN_A_WINDOW, os.ttyname(self._theirs), MOORAGE, *arguments],
            cwd=world.workspace,
            env=env,
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._draw, daemon=True)
        self._reader.start()

    def _draw(self):
        stream = pyte.ByteStream(self._screen)
        while not self._is_closed.is_set():
            if select.select([self._ours], [], [], 0.05)[0]:
                data = os.read(self._ours, 1 << 16)
                with self._drawing:
                    stream.feed(data)
                    self._written, self._text = self._written + data, None

    def text(self):
        with self._drawing:
            if self._text is None:
                self._text = self._screen.text()
            return self._text

    def written(self):
        """Every byte that the terminal has been sent."""
        return self._written

    def press(self, *keys):
        """Types keys, which are named in `_KEYS` or else are plain text."""
        data = "".join(_KEYS.get(key, key) for key in keys).encode()
        while data:
            data = data[os.write(self._ours, data) :]

    def submit(self, text):
        """Pastes the text, and presses Enter."""
        until(lambda: _BRACKETED_PASTE in self._screen.mode)
        self.press("\x1b[200~", text.replace("\n", "\r"), "\x1b[201~", "Enter")

    def answer(self, key):
        self.wait_for(r"\[y\] yes")
        self.press(key)

    def resize(self, width):
        with self._drawing:
            self._screen.resize(_ROWS, width)
            termios.tcsetwinsize(self._ours, (_ROWS, width))
            self._text = None

    def close(self):
        """Closes the window, which hangs up on whatever runs in it."""
        if not self._is_closed.is_set():
            self._is_closed.set()
            self._reader.join()
            os.close(self._theirs)
            os.close(self._ours)
            self._shell.wait(PATIENCE)
