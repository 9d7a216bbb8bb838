"""Printing above a prompt that stays in place, in an ordinary scrolling terminal."""

import asyncio
import os
import sys
from collections import deque
from contextlib import suppress

from prompt_toolkit.application import Application
from prompt_toolkit.data_structures import Size
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output

_BEGIN_FRAME, _END_FRAME = "\x1b[?2026h", "\x1b[?2026l"
_MOST_WAITING = 10_000
"""Blocks that are kept while a form or an editor has the terminal."""
_RESIZE_SECONDS = 0.5
"""A size that has lasted this long is taken for the window's. tmux reports a new one up to 0.25 s late."""


class ScrollingOutput(Vt100_Output):
    """An output that prints above the prompt.

    Erasing the prompt, printing and drawing the prompt again go out as one write, so nothing flickers.
    """

    def __init__(self) -> None:
        depth = ColorDepth.DEPTH_1_BIT if os.environ.get("NO_COLOR") else ColorDepth.DEPTH_4_BIT
        super().__init__(sys.stdout, _size, os.environ.get("TERM"), depth, enable_bell=True, enable_cpr=False)
        self._waiting: deque[str] = deque(maxlen=_MOST_WAITING)
        self._is_in_frame = False
        self._drawn_at = self._last_seen = _size()
        self._resizing: asyncio.TimerHandle | None = None

    def serve(self, app: Application[str]) -> None:
        """Hooks this output into the application's drawing of each frame."""
        app.before_render += self._begin_frame
        app.after_render += self._end_frame
        # Its own handler erases as many rows as it drew, though the terminal may have wrapped them into more.
        app._on_resize = app.invalidate  # type: ignore[method-assign]
        redraw = app._redraw

        def redraw_unless_resizing(render_as_done: bool = False) -> None:
            self._watch_size(app)
            if render_as_done or not self._resizing:
                redraw(render_as_done)

        app._redraw = redraw_unless_resizing  # type: ignore[method-assign]

    def get_size(self) -> Size:
        """Returns the terminal's size, which is held still during a frame so that it is erased and drawn alike."""
        return self._drawn_at if self._is_in_frame else _size()

    def print(self, text: str) -> None:
        """Queues text, to be printed with the next frame."""
        self._waiting.append(text)

    def print_waiting(self) -> None:
        """Prints the queued text now. No prompt may be on the screen."""
        while self._waiting:
            self.write_raw(self._waiting.popleft())
        self.flush()

    def flush(self) -> None:
        if not self._is_in_frame:
            with suppress(OSError):  # the terminal was closed, which the input reports
                super().flush()

    def _watch_size(self, app: Application[str]) -> None:
        """Holds drawing back while the window is being resized.

        Erasing for a width that the window has already left would take rows of the transcript with it.
        """

        def settled() -> None:
            self._resizing = None
            app.invalidate()

        if (size := _size()) != self._last_seen:
            if self._resizing:
                self._resizing.cancel()
            self._last_seen, self._resizing = size, asyncio.get_running_loop().call_later(_RESIZE_SECONDS, settled)

    def _begin_frame(self, app: Application[str]) -> None:
        self._is_in_frame, size = True, self._last_seen
        if self._waiting or size != self._drawn_at:
            self.write_raw(_BEGIN_FRAME)
            # xterm cuts long rows, where nearly every other terminal wraps them.
            if size.columns < self._drawn_at.columns and "XTERM_VERSION" not in os.environ:
                self.cursor_up(_rows_gained(app, size.columns))
            app.renderer.erase(leave_alternate_screen=False)
            self.print_waiting()
        self._drawn_at = size

    def _end_frame(self, _: Application[str]) -> None:
        self._is_in_frame = False
        self.write_raw(_END_FRAME)
        self.flush()


def write_unseen(sequence: str) -> None:
    """Sends the terminal a sequence that draws nothing, and so need not wait for a frame."""
    with suppress(OSError):  # the terminal was closed, which the input reports
        sys.stdout.buffer.write(sequence.encode(errors="replace"))
        sys.stdout.flush()


def _size() -> Size:
    try:
        columns, rows = os.get_terminal_size(1)
    except OSError:
        columns = rows = 0
    return Size(rows or 24, columns or 80)


def _rows_gained(app: Application[str], columns: int) -> int:
    """Counts the rows that are added above the cursor when the last frame is wrapped at a smaller width."""
    if (screen := app.renderer.last_rendered_screen) is None:
        return 0
    cursor = screen.get_cursor_position(app.layout.current_window)
    rows = (screen.data_buffer[y] for y in range(cursor.y))
    last_cells = (max((x for x, cell in row.items() if cell.char != " "), default=0) for row in rows)
    return sum(x // columns for x in (*last_cells, cursor.x))
