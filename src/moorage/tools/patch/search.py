"""Finding a run of lines in a file, exactly or loosely, and the text most like it when it is not there."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from heapq import nlargest
from itertools import chain, islice, repeat

from moorage.files.text import UNKNOWN, WINDOWS
from moorage.tools.patch.document import Block, Document
from moorage.tools.patch.pace import paced

_PLAIN = {
    **dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-"),
    **dict.fromkeys(range(0x2018, 0x201C), "'"),
    **dict.fromkeys(range(0x201C, 0x2020), '"'),
    **dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000], " "),
    **dict.fromkeys([0x200B, 0xFEFF], ""),
    0x2026: "...",
}
_TYPOGRAPHIC = re.compile(f"[{''.join(map(chr, _PLAIN))}]")
_WORD = re.compile(r"\w+")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_OTHER = "\0"
_MOST_VOTES = 50_000
_MOST_PLACES = 2_000
_MOST_WORDS = 12
_LIKELY_BLOCKS = 8


def fold(line: str) -> str:
    """Gives a line in the loosest form that is compared: with plain punctuation, and no space at either end."""
    return _plain(line).strip()


def _plain(text: str) -> str:
    if text.isascii():
        return text
    return _TYPOGRAPHIC.sub(lambda found: _PLAIN[ord(found[0])], unicodedata.normalize("NFC", text))


def _as_printed(text: str) -> str:
    """Gives a single-byte file's text as the model saw it in a command's output, with U+FFFD for all but ASCII."""
    return _NOT_ASCII.sub("\ufffd", text)


class View:
    """A file's lines under one notion of equality, as one character for each, so that `str.find` finds a run.

    Only the lines that the patch seeks are told apart.
    """

    def __init__(self, blocks: Iterable[list[str | None]], sought: Iterable[str], key: Callable[[str], str]) -> None:
        self._key = key
        self._letters: dict[str | None, str] = {}
        self._counts: Counter[str] = Counter()
        wanted, parts = set(map(key, paced(sought))), []
        for keys in blocks:
            if found := wanted.intersection(keys):
                for line in found:
                    self._letters.setdefault(line, chr(len(self._letters) + 1))
                parts.append("".join(map(self._letters.get, keys, repeat(_OTHER))))
                self._counts.update(parts[-1].replace(_OTHER, ""))
            else:
                parts.append(_OTHER * len(keys))
        self._text = "".join(parts)

    def find(self, lines: Sequence[str], start: int) -> int | None:
        at = self._text.find(word, start) if (word := self._spelt(lines)) else -1
        return None if at < 0 else at

    def has_at(self, lines: Sequence[str], at: int) -> bool:
        return at >= 0 and bool(word := self._spelt(lines)) and self._text.startswith(word, at)

    def count(self, line: str) -> int:
        return self._counts[self._spelt([line])]

    def places(self, line: str, start: int) -> Iterator[int]:
        """Where the line is, from `start` to the end and then from the top."""
        letter = self._spelt([line])
        for at, end in ((start, len(self._text)), (0, start)):
            while letter and (at := self._text.find(letter, at, end)) >= 0:
                yield at
                at += 1

    def filled_length(self) -> int:
        """How many lines there are without the blank ones at the end, if the patch seeks a blank line."""
        return len(self._text.rstrip(self._spelt([""])))

    def _spelt(self, lines: Sequence[str]) -> str:
        """These lines' characters, or none if the file lacks one of the lines."""
        word = "".join(map(self._letters.get, map(self._key, lines), repeat(_OTHER)))
        return "" if _OTHER in word else word


class Finder:
    """Searches one file for the lines in `sought`, ever more loosely."""

    def __init__(self, document: Document, sought: Sequence[str]) -> None:
        self.document, self._sought = document, sought
        self.is_single_byte = document.encoding.codec in (WINDOWS, UNKNOWN)
        self._views: dict[tuple[object, object], View] = {}
        self._opens_none: dict[str, int] = {}

    def views(self, lines: Sequence[str]) -> Iterator[View]:
        """The ways to look for these lines, strictest first. Each is built when it is first needed."""
        yield self._view(str, None, str)
        for trim in (str.rstrip, str.strip):
            yield self._view(str, trim, trim)
        yield self.folded
        if self.is_single_byte and not all(map(str.isascii, lines)):
            yield self._view(_as_printed, str.strip, fold)

    @property
    def folded(self) -> View:
        return self._view(_plain, str.strip, fold)

    def find_opening(self, words: str, start: int) -> int | None:
        """The first line from `start` on that starts with these whole words."""
        if start >= self._opens_none.get(words, len(self.document)):
            return None
        opening = re.compile(re.escape(plain := fold(words)) + r"(?!\w)")
        for block in self.document.blocks_from(start):
            if plain in (text := _plain(self.document.text(block))):
                rows = islice(self._rows(block, text), max(start - block.numbers.start, 0), None)
                if (at := next((at for at, line in rows if opening.match(line.strip())), None)) is not None:
                    return at
        self._opens_none[words] = start
        return None

    def nearest(self, lines: Sequence[str], start: int) -> int | None:
        """Where the text most like these lines begins. Of equals, one at or after `start` wins."""
        view = self.folded
        counts = {offset: view.count(line) for offset, line in paced(enumerate(lines)) if fold(line)}
        # Each line found votes for the start that it implies. Rare lines say most, and vote first.
        ballots = (
            (number - offset, 1 / counts[offset])
            for offset in sorted(counts, key=counts.__getitem__)
            for number in islice(view.places(lines[offset], start), _MOST_PLACES)
        )
        votes: dict[int, float] = {}
        for at, weight in paced(islice(ballots, _MOST_VOTES)):
            votes[at] = votes.get(at, 0) + weight

        def best() -> int | None:
            return max(paced(votes), key=lambda at: (votes[at], at >= start, -at), default=None)

        if absent := [offset for offset, count in counts.items() if not count]:
            offset = max(absent, key=lambda each: len(fold(lines[each])))
            expected = start if (leader := best()) is None else leader + offset
            for number, likeness in self._alike(fold(lines[offset]), start, expected):
                votes[number - offset] = votes.get(number - offset, 0) + 0.9 * likeness
        return best()

    def _view(self, whole: Callable[[str], str], trim: Callable[[str], str] | None, key: Callable[[str], str]) -> View:
        """The view in which `whole` changes the file's text, `trim` each of its lines, and `key` a patch's line."""
        document = self.document

        def keys(block: Block) -> list[str | None]:
            if document.is_long(block):
                return [None]
            text = whole(document.text(block))
            lines = text.split(document.separator)[: len(block.numbers)]
            if trim:
                return [*map(trim, lines)]
            return [*map(str.rstrip, lines, repeat("\r"))] if "\r" in text and text.endswith("\n") else [*lines]

        if (whole, trim) not in self._views:
            self._views[whole, trim] = View(map(keys, document.blocks_from(0)), self._sought, key)
        return self._views[whole, trim]

    def _rows(self, block: Block, text: str) -> Iterator[tuple[int, str]]:
        return zip(block.numbers, text.split(self.document.separator), strict=False)

    def _alike(self, line: str, start: int, expected: int) -> list[tuple[int, float]]:
        from difflib import SequenceMatcher

        words = set(_WORD.findall(line[:200]))

        def rank(row: tuple[int, str]) -> tuple[int, int, bool]:
            at, key = row
            return len(words.intersection(_WORD.findall(key[:200]))), -abs(len(key) - len(line)), at >= start

        blocks = self._likely_blocks(nlargest(_MOST_WORDS, sorted(words), key=len), expected)
        rows = chain.from_iterable(self._rows(block, _plain(self.document.text(block))) for block in blocks)
        # difflib is quadratic, so it judges only the heads of the lines that share most words.
        few = nlargest(100, ((at, key) for at, text in paced(rows) if (key := text.strip())), key=rank)
        rated = [(at, SequenceMatcher(None, key[:120], line[:120]).ratio()) for at, key in paced(few)]
        return [(at, likeness) for at, likeness in rated if likeness >= 0.4]

    def _likely_blocks(self, words: list[str], expected: int) -> list[Block]:
        """The few blocks that have most of these words, or lie nearest to the expected line."""

        def rank(block: Block) -> tuple[bool, int, int]:
            text = self.document.text(block)
            return expected in block.numbers, sum(word in text for word in words), -abs(block.numbers.start - expected)

        return sorted(nlargest(_LIKELY_BLOCKS, self.document.blocks_from(0), key=rank), key=lambda block: block.start)
