"""Output of any length in bounded memory."""

import re
from collections.abc import Iterable

from moorage.tools.output.spill import PIECE_BYTES, Spill, SpillFile
from moorage.wire.codec import valid_text

WHERE_SAVED = re.compile(r"(?<= bytes here\. )(All of it is|The first \d+ bytes are) in [^\n]+\]")
# The parts of a UTF-8 character on either side of a cut.
_CUT_END = re.compile(rb"(?:[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})\Z")
_CUT_START = re.compile(rb"\A[\x80-\xbf]{1,3}")


class Excerpt:
    """Keeps the head and the tail of an output."""

    def __init__(self, budget: int) -> None:
        self._half = max(budget // 2, 1)
        self._head = self._tail = b""
        self.size = 0

    def add(self, data: bytes) -> bytes:
        """Returns what a file needs next to have the whole output, which is nothing until something is left out."""
        was_whole = self.size <= 2 * self._half
        self.size += len(data)
        to_save = b"" if self.size <= 2 * self._half else self._head + self._tail + data if was_whole else data
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[max(room, len(data) - self._half) :])[-self._half :]
        return to_save

    def finish(self, file: SpillFile | None = None) -> str:
        """Gives the text, with notes on what is left out of it and of the `file`."""
        head, tail = self._head, self._tail
        if self.size == len(head) + len(tail):
            return (head + tail).decode(errors="replace")
        head, tail = _CUT_END.sub(b"", head), _CUT_START.sub(b"", tail)
        note = f"[moorage cut {self.size - len(head) - len(tail)} of {self.size} bytes here"
        saved = file.size if file else 0
        if file and saved:
            note += f". {'All of it is' if saved == self.size else f'The first {saved} bytes are'} in {file.path}"
        if file and (dropped := self.size - len(tail) - max(saved, len(head))) > 0:
            note += f"]\n[moorage dropped the {dropped} bytes before the end below, unsaved: {file.why_stopped}"
        return (head + valid_text(f"\n{note}]\n").encode() + tail).decode(errors="replace")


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
