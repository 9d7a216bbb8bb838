"""Output of any length in bounded memory."""

import re
from typing import BinaryIO

from moorage.tools.output.spill import MAX_FILE_BYTES, Spill
from moorage.wire.codec import valid_text

WHERE_SAVED = re.compile(r"(?<= bytes here\. )(All of it is|The first \d+ bytes are) in [^\n]+\]")
# The parts of a UTF-8 character on either side of a cut.
_CUT_END = re.compile(rb"(?:[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})\Z")
_CUT_START = re.compile(rb"\A[\x80-\xbf]{1,3}")


class Excerpt:
    """Keeps the head and the tail. Once something would fall between them, all of it goes to a file as well."""

    def __init__(self, budget: int, spill: Spill | None = None) -> None:
        self._half, self._spill = max(budget // 2, 1), spill
        self._head = self._tail = b""
        self._file: BinaryIO | None = None
        self._saved = 0
        self.size = 0

    def add(self, data: bytes) -> None:
        if self._spill and self.size + len(data) > 2 * self._half:
            self._save(self._spill, data)
        self.size += len(data)
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[max(room, len(data) - self._half) :])[-self._half :]

    def finish(self) -> str:
        head, tail = self._head, self._tail
        if self.size > len(head) + len(tail):
            head, tail = _CUT_END.sub(b"", head), _CUT_START.sub(b"", tail)
        left_out = self.size - len(head) - len(tail)
        where = ""
        if self._file:
            self._file.close()
            how_much = "All of it is" if self._saved == self.size else f"The first {self._saved} bytes are"
            where = valid_text(f". {how_much} in {self._file.name}")
        note = f"\n[moorage cut {left_out} of {self.size} bytes here{where}]\n".encode() if left_out else b""
        return (head + note + tail).decode(errors="replace")

    def _save(self, spill: Spill, data: bytes) -> None:
        try:
            if self._file is None:
                self._file, data = spill.new_file(), self._head + self._tail + data
            self._saved += self._file.write(data[: MAX_FILE_BYTES - self._saved])
        except OSError:
            self._spill = None


def shorten(text: str, budget: int, spill: Spill | None = None) -> str:
    """Cuts the middle out of a text that is over `budget` bytes, and saves the whole if there is a `spill`."""
    excerpt = Excerpt(budget, spill)
    excerpt.add(text.encode())
    return excerpt.finish()
