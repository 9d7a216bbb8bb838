"""Output of any length in bounded memory."""

import re
from collections.abc import Iterable

from moorage.tools.output.spill import PIECE_BYTES, Spill, SpillFile
from moorage.wire.codec import valid_text

WHERE_SAVED = re.compile(r"(?<= bytes here\. )(All of it is|The first \d+ bytes are) in [^\n]+\]")
# The parts of a UTF-8 character on either side of a cut.
_CUT_END = re.compile(rb"(?:[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})\Z")
_CUT_START = re.compile(rb"\A[\x80-\xbf]{1,3}")
_LONGEST_USUAL_LINE = 4096


class Excerpt:
    """Keeps the first and the last lines of an output. Only a newline ends a line, as for `sed -n`."""

    def __init__(self, budget: int) -> None:
        self._half = max(budget // 2, 1)
        self._head = self._tail = b""
        """The tail has one byte more than is shown, which tells whether it begins with a whole line."""
        self.size = self._newlines = 0
        self._has_gap = False

    @property
    def _is_whole(self) -> bool:
        return self.size <= 2 * self._half and not self._has_gap

    def add(self, data: bytes) -> bytes:
        """Returns what a file needs next to have the whole output, which is nothing until something is left out."""
        unsaved = self._head + self._tail if self._is_whole else b""
        self.size += len(data)
        self._newlines += data.count(b"\n")
        room = 0 if self._has_gap else self._half - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[max(room, len(data) - self._half - 1) :])[-self._half - 1 :]
        return b"" if self._is_whole else unsaved + data

    def skip(self, data: bytes) -> bytes:
        """Counts output that is left out in any case, and returns what a file needs next."""
        unsaved = self._head + self._tail if self._is_whole else b""
        self.size += len(data)
        self._newlines += data.count(b"\n")
        self._tail, self._has_gap = data[-1:], True
        return unsaved + data

    def finish(self, file: SpillFile | None = None) -> str:
        """Gives the text, with notes on what is left out of it and of the `file`."""
        if self._is_whole:
            return (self._head + self._tail).decode(errors="replace")
        head, tail = _first_lines(self._head), _last_lines(self._tail)
        note = f"[moorage cut {self._place(head, tail)}: {self.size - len(head) - len(tail)} of {self.size} bytes here"
        saved = file.size if file else 0
        if file and saved:
            note += f". {'All of it is' if saved == self.size else f'The first {saved} bytes are'} in {file.path}"
        if file and (dropped := self.size - len(tail) - max(saved, len(head))) > 0:
            note += f"]\n[moorage dropped the {dropped} bytes before the end below, unsaved: {file.why_stopped}"
        return (head.removesuffix(b"\n") + valid_text(f"\n{note}]\n").encode() + tail).decode(errors="replace")

    def _place(self, head: bytes, tail: bytes) -> str:
        """Names the first and the last line that are left out, and says if a part of them is shown."""
        starts_inside = head[-1:] not in b"\n"
        ends_inside = not self._tail.endswith(b"\n" + tail)
        first, last = head.count(b"\n") + 1, self._newlines - tail.count(b"\n") + ends_inside
        total = self._newlines + (not self._tail.endswith(b"\n"))
        place = f"line {first} of {total}" if first == last else f"lines {first} to {last} of {total}"
        inside = [f"starting inside line {first}, after byte {len(head)} of the output"] * starts_inside
        return ", ".join([place, *inside, *[f"ending inside line {last}"] * (ends_inside and bool(tail))])


def _first_lines(head: bytes) -> bytes:
    end = head.rfind(b"\n") + 1
    return head[:end] if end and not _is_giant(len(head) - end, head) else _CUT_END.sub(b"", head)


def _last_lines(tail: bytes) -> bytes:
    start = tail.find(b"\n", 0, -1) + 1
    return tail[start:] if start and not _is_giant(start, tail) else _CUT_START.sub(b"", tail[1:])


def _is_giant(size: int, side: bytes) -> bool:
    """Whether the part of a line is so much of one side that it is better shown than left out."""
    return size > max(len(side) * 3 // 4, _LONGEST_USUAL_LINE)


def shorten(text: str, budget: int, spill: Spill | None = None) -> str:
    """Cuts the middle out of a text that is over `budget` bytes. With a `spill` it saves the whole, which blocks."""
    pieces = (text[start : start + PIECE_BYTES].encode() for start in range(0, len(text), PIECE_BYTES))
    return shorten_pieces(pieces, budget, spill)


def shorten_pieces(pieces: Iterable[bytes], budget: int, spill: Spill | None) -> str:
    """Shortens a text that comes in pieces, between which other threads get their turns."""
    excerpt, file = Excerpt(budget), SpillFile(spill) if spill else None
    for piece in pieces:
        if (to_save := excerpt.add(piece)) and file:
            file.append(to_save)
    return excerpt.finish(file)
