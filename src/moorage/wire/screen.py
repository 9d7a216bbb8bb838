"""Turning what a command prints into the text that a terminal would show.

A full emulator keeps a grid of styled cells, which is far too slow for a flood, wraps long lines and turns tabs into
spaces. This keeps lines of text, and obeys only the sequences that move the cursor or erase.
"""

import codecs
import re

ROWS, COLUMNS = 40, 160
MOST_MOVES = 500_000
"""After so many in one call's output, escapes are only taken out, which is many times faster."""

_KEPT_ROWS, _KEPT_CHARACTERS = 200, 256 << 10
_LONGEST_ROW = 16 << 10
_LONGEST_ESCAPE = 4096
_FARTHEST = 1000
_KEEP = "surrogateescape"  # bytes that are no text reach the saved file as they were
_CONTROLS = bytes({*range(1, 32), 127} - set(b"\t\n\f"))
# A title or a link that is never closed ends with its line, so that it cannot swallow the rest.
_ESCAPE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])"
_OPEN_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*|[\]PX^_][^\x07\x1b\n]*\x1b?|[ -/]*)\Z")
_COLOUR = re.compile(r"\x1b\[[0-9;:]*m")
_ESCAPES = re.compile(_ESCAPE)
_ACTION = re.compile(rf"({_ESCAPE}|[\x01-\x08\x0b\x0d-\x1f\x7f])")
_SEQUENCE = re.compile(r"\x1b\[(\d{0,9})(?:;(\d{0,9}))?([@-~])")
_OTHER_SCREEN = re.compile(r"\x1b\[\?(?:47|1047|1049)([hl])")
_OVERWRITTEN = re.compile(r"^[^\n]*\r(?=[^\r\n])", re.M)


def is_plain(data: bytes) -> bool:
    """Whether output only adds lines, which takes next to no time."""
    return len(data.translate(None, _CONTROLS)) == len(data)


def without_escapes(text: str) -> str:
    """Roughly what a terminal shows: no escapes, and of each line what follows its last carriage return."""
    text = _ESCAPES.sub("", text)
    return _bytes(_OVERWRITTEN.sub("", text) if "\r" in text else text).translate(None, _CONTROLS).decode(errors=_KEEP)


class Screen:
    """The last lines of a command's output, which it can still redraw."""

    def __init__(self, *, is_terminal: bool = False) -> None:
        self._is_terminal = is_terminal
        self._decoder = codecs.getincrementaldecoder("utf-8")(_KEEP)
        self._unfinished = ""
        self._rows = [""]
        self._row = self._column = self._moves = 0
        self._saved = (0, 0)
        self._new_from = (0, 0)
        """The row and column before which everything has been given out as it is now."""
        self._behind: tuple[list[str], int, int, tuple[int, int]] | None = None
        """The ordinary screen, while a full-screen program has the other one."""
        self._given: list[str] = []

    def feed(self, data: bytes) -> bytes:
        """Takes output, and returns the text that can no longer change."""
        text, self._unfinished = self._unfinished + self._decoder.decode(data), ""
        if "\x1b" not in text and is_plain(data):
            self._write(text)
        else:
            if opened := _OPEN_ESCAPE.search(text, max(len(text) - _LONGEST_ESCAPE, 0)):
                text, self._unfinished = text[: opened.start()], opened[0]
            self._draw(_COLOUR.sub("", text).replace("\r\n", "\n"))
        self._scroll()
        return self._hand_over()

    def take(self, *, is_last: bool) -> bytes:
        """Returns the rest of what is new since the last time. A line that was redrawn comes again, whole."""
        if is_last:
            self._write(self._decoder.decode(b"", final=True))
        self._give_rest()
        self._moves = 0
        return self._hand_over()

    def _hand_over(self) -> bytes:
        given, self._given = self._given, []
        return _bytes("".join(given))

    def _give_rest(self) -> None:
        rows, (row, column) = self._rows, self._new_from
        last = len(rows) - 1
        while last > self._row and not rows[last] and not rows[last - 1]:  # erased, and below the cursor
            last -= 1
        self._given.append("\n".join(rows[row : last + 1])[column:])
        self._new_from = last, len(rows[last])

    def _draw(self, text: str) -> None:
        if self._moves > MOST_MOVES:
            if self._row < len(self._rows) - 1:
                self._move(len(self._rows) - 1, len(self._rows[-1]))
            if "\r" in text.partition("\n")[0].rstrip("\r"):
                self._column = 0
                self._erase_in_row(2)
            self._write(without_escapes(text))
            self._column = 0 if text.endswith("\r") else self._column
            return
        parts = _ACTION.split(text)
        self._moves += len(parts) // 2
        self._write(parts[0])
        for action, words in zip(parts[1::2], parts[2::2], strict=True):
            self._act(action)
            if words:
                self._write(words)

    def _write(self, text: str) -> None:
        rows = self._rows
        while True:
            line, newline, text = text.partition("\n")
            if line:
                old, column = rows[self._row], self._column
                self._replace_row(old[:column].ljust(column) + line + old[column + len(line) :])
                self._column += len(line)
            if not newline:
                return
            self._row, self._column = self._row + 1, 0
            if self._row == len(rows):
                # All but the last lines stay in one piece, which scrolls out at once.
                rows += text.rsplit("\n", _KEPT_ROWS)
                self._row, self._column = len(rows) - 1, len(rows[-1])
                if len(rows) > 2 * _KEPT_ROWS or "\n" in rows[-min(len(rows), _KEPT_ROWS + 1)]:
                    self._scroll()
                return

    def _replace_row(self, text: str) -> None:
        (row, column), old = self._new_from, self._rows[self._row]
        only_adds = self._row == row and self._column >= column and text.startswith(old[:column])
        if self._row <= row and text != old and not only_adds:
            self._new_from = self._row, 0
        self._rows[self._row] = text

    def _act(self, action: str) -> None:
        if action == "\r":  # a terminal has wrapped a long line, and goes back only to the start of its last part
            self._column = max(self._column - 1, 0) // COLUMNS * COLUMNS if self._is_terminal else 0
        elif action == "\b":
            self._column = max(self._column - 1, 0)
        elif action in ("\x1b7", "\x1b[s"):
            self._saved = self._row, self._column
        elif action in ("\x1b8", "\x1b[u"):
            self._move(*self._saved)
        elif action == "\x1bM":
            self._move(self._row - 1, self._column)
        elif action in ("\x1bD", "\x1bE", "\v"):
            self._move(self._row + 1, 0 if action == "\x1bE" else self._column)
        elif action == "\x1bc":
            self._erase_in_screen(2)
            self._move(self._top, 0)
        elif found := _SEQUENCE.fullmatch(action):
            self._obey(found[3], min(int(found[1] or 0), _FARTHEST), min(int(found[2] or 0), _FARTHEST))
        elif found := _OTHER_SCREEN.fullmatch(action):
            self._switch(to_other=found[1] == "h")

    def _obey(self, letter: str, first: int, second: int) -> None:
        row, column, count, text = self._row, self._column, first or 1, self._rows[self._row]
        match letter:
            case "K":
                self._erase_in_row(first)
            case "A" | "F":
                self._move(row - count, column if letter == "A" else 0)
            case "B" | "E":
                self._move(min(row + count, self._top + ROWS - 1), column if letter == "B" else 0)
            case "C" | "D":
                self._move(row, min(column + count, max(len(text), COLUMNS)) if letter == "C" else column - count)
            case "G":
                self._move(row, count - 1)
            case "H" | "f" | "d":
                self._move(self._top + min(count, ROWS) - 1, column if letter == "d" else min(second, COLUMNS) - 1)
            case "J":
                self._erase_in_screen(first)
            case "P":
                self._replace_row(text[:column] + text[column + count :])
            case "@" | "X" if column < len(text):
                rest = text[column + count :] if letter == "X" else text[column:_LONGEST_ROW]
                self._replace_row((text[:column] + " " * count + rest).rstrip(" "))
            case "L" | "M":
                below = [""] * min(count, ROWS) + self._rows[row:] if letter == "L" else self._rows[row + count :]
                self._rows[row:] = below[:_KEPT_ROWS] or [""]
                self._new_from = min(self._new_from, (row, 0))

    @property
    def _top(self) -> int:
        return max(len(self._rows) - ROWS, 0)

    def _move(self, row: int, column: int) -> None:
        self._row, self._column = max(row, 0), max(column, 0)
        self._rows += [""] * (self._row + 1 - len(self._rows))

    def _erase_in_row(self, part: int) -> None:
        text, column = self._rows[self._row], self._column
        after = text[column + 1 :] if part == 1 else ""
        self._replace_row(text[:column] if part == 0 else after and after.rjust(len(text)))

    def _erase_in_screen(self, part: int) -> None:
        if part > 2:  # the lines that have scrolled out are kept
            return
        self._erase_in_row(part)
        for row in range(self._top if part else self._row + 1, self._row if part == 1 else len(self._rows)):
            if row != self._row and self._rows[row]:
                self._rows[row], self._new_from = "", min(self._new_from, (row, 0))

    def _switch(self, *, to_other: bool) -> None:
        if to_other and not self._behind:
            self._give_rest()
            self._behind = self._rows, self._row, self._column, self._new_from
            self._rows, self._row, self._column, self._new_from = [""], 0, 0, (0, 0)
        elif self._behind and not to_other:
            (self._rows, self._row, self._column, self._new_from), self._behind = self._behind, None

    def _scroll(self) -> None:
        """Gives out the oldest rows, and the start of a row that has grown too long."""
        rows = self._rows
        is_long = len(rows[self._row]) > _LONGEST_ROW
        is_full = is_long or sum(map(len, rows[-_KEPT_ROWS:])) > _KEPT_CHARACTERS
        if (count := self._row if is_full else min(len(rows) - _KEPT_ROWS, self._row)) > 0:
            row, column = self._new_from
            if row < count:
                self._given += "\n".join(rows[row:count])[column:], "\n"
            del rows[:count]
            self._row, self._new_from = self._row - count, max((row - count, column), (0, 0))
            self._saved = max(self._saved[0] - count, 0), self._saved[1]
        if is_long:
            self._given.append(rows[0][self._new_from[1] :] if self._new_from[0] == 0 else "")
            rows[0], self._column, self._new_from = "", 0, (0, 0)


def _bytes(text: str) -> bytes:
    return text.encode(errors=_KEEP)
