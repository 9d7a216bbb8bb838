"""A file's bytes, read as lines one block at a time, so that a large file is never in memory as text."""

import codecs
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from io import BytesIO
from typing import NamedTuple

from moorage.files.text import is_mixed, likely_encodings
from moorage.tools.patch.pace import paced
from moorage.tools.patch.text import Lines, split

BLOCK_BYTES = 1 << 15
LONG_LINE_BYTES = 1 << 18
_HEAD_BYTES = 1000


class Block(NamedTuple):
    """A run of whole lines: where its bytes are, and the numbers of its lines, which count from 0."""

    start: int
    end: int
    numbers: range


class Document:
    """A file's encoding, and an index of its lines.

    A line far longer than `longest_sought` cannot match a hunk. It is read only as its head, and copied as bytes.
    """

    def __init__(self, data: bytes, longest_sought: int = 0) -> None:
        self._data = memoryview(data)
        self._long = max(LONG_LINE_BYTES, 8 * longest_sought)
        self._last: tuple[Block, Lines] | None = None
        for encoding in likely_encodings(data):  # the last fits any bytes
            self.encoding = encoding
            try:
                if self._index("\n") and not self._has_separator:
                    self._index("\r")
            except UnicodeDecodeError:
                continue
            break

    def __len__(self) -> int:
        return self.blocks[-1].numbers.stop if self.blocks else 0

    @cached_property
    def is_mixed(self) -> bool:
        """Whether a file that is read byte by byte also has characters in UTF-8."""
        starts = paced(range(0, len(self._data), BLOCK_BYTES))
        return any(is_mixed(bytes(self._data[at : at + BLOCK_BYTES + 3]), self.encoding) for at in starts)

    def is_long(self, block: Block) -> bool:
        """Whether the block is one line, of which only the head is read."""
        return block.end - block.start > self._long and len(block.numbers) == 1

    def blocks_from(self, line: int) -> Iterator[Block]:
        """The block that has this line, and those after it."""
        first = bisect_right(self.blocks, line, key=lambda block: block.numbers.stop)
        return paced(map(self.blocks.__getitem__, range(first, len(self.blocks))))

    def text(self, block: Block) -> str:
        if not self.is_long(block):
            return str(self._data[block.start : block.end], self.encoding.codec)
        head = str(self._data[block.start : block.start + _HEAD_BYTES], self.encoding.codec, "ignore")
        return f"{head} [cut]{self._ending(block)}"

    def lines(self, start: int, end: int) -> Lines:
        found = Lines([], [])
        for block, part in self._parts(start, end):
            lines = self._split(block)
            found.texts.extend(lines.texts[part])
            found.ends.extend(lines.ends[part])
        return found

    def copy(self, start: int, end: int, out: BytesIO) -> None:
        """Writes these lines as they are."""
        for block, part in self._parts(start, end):
            if block.numbers[part] == block.numbers:
                self._copy_bytes(block.start, block.end, out)
            else:
                lines = self._split(block)
                out.write(Lines(lines.texts[part], lines.ends[part]).joined().encode(self.encoding.codec))

    def write(self, new: Lines, origins: list[int | None], start: int, out: BytesIO) -> None:
        """Writes edited lines. `origins` gives the line that each was kept from, counted from the line `start`."""
        codec = self.encoding.codec
        for text, ending, origin in paced(zip(new.texts, new.ends, origins, strict=True)):
            if origin is not None and (block := self._long_lines.get(start + origin)):
                self._copy_bytes(block.start, block.end - len(self._ending(block).encode(codec)), out)
                text = ""
            out.write((text + ending).encode(codec))

    @cached_property
    def _long_lines(self) -> dict[int, Block]:
        return {block.numbers.start: block for block in self.blocks if self.is_long(block)}

    def _index(self, separator: str) -> bool:
        """Cuts the file into blocks, and returns whether it has a CR. Raises UnicodeDecodeError."""
        codec, size = self.encoding.codec, len(self._data)
        decoder = codecs.getincrementaldecoder(codec)()
        self.separator, self.has_nul, self._has_separator, has_cr = separator, False, False, False
        self.blocks: list[Block] = []
        begun = len(self.encoding.mark)

        def cut(end: int, count: int) -> int:
            if count:
                self.blocks.append(Block(begun, end, range(len(self), len(self) + count)))
            return end

        for at in paced(range(begun, size, BLOCK_BYTES)):
            end = min(at + BLOCK_BYTES, size)
            text = decoder.decode(self._data[at:end], end == size)
            end -= len(decoder.getstate()[0])
            self.has_nul |= "\0" in text
            has_cr |= "\r" in text
            if count := text.count(separator):
                self._has_separator = True
                if at - begun > BLOCK_BYTES:  # a long line gets a block of its own
                    begun, count = cut(end - len(text.partition(separator)[2].encode(codec)), 1), count - 1
                begun = cut(end - len(text.rpartition(separator)[2].encode(codec)), count)
        cut(size, int(begun < size))
        return has_cr

    def _parts(self, start: int, end: int) -> Iterator[tuple[Block, slice]]:
        for block in self.blocks_from(start):
            if (first := block.numbers.start) >= end:
                break
            yield block, slice(max(start - first, 0), end - first)

    def _split(self, block: Block) -> Lines:
        if self._last is None or self._last[0] != block:  # neighbouring hunks ask for the same block
            self._last = block, split(self.text(block), self.separator)
        return self._last[1]

    def _ending(self, block: Block) -> str:
        tail, codec = bytes(self._data[block.end - 8 : block.end]), self.encoding.codec
        endings = ("\r" + self.separator, self.separator) if self.separator == "\n" else ("\r",)
        return next((each for each in endings if tail.endswith(each.encode(codec))), "")

    def _copy_bytes(self, start: int, end: int, out: BytesIO) -> None:
        for at in paced(range(start, end, LONG_LINE_BYTES)):
            out.write(self._data[at : min(at + LONG_LINE_BYTES, end)])
