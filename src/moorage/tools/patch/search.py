"""Finding a run of lines in a file, exactly or loosely, and the text most like it when it is not there."""

import re
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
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
_IN_A_WORD = re.compile(r"\w\w")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_OTHER = "\0"
_MOST_VOTES = 50_000
_MOST_PLACES = 2_000
_MOST_WORDS = 12
_LIKELY_BLOCKS = 8
_MAY_BE_CUT = 60
"""An anchor of this length may end inside a word, as the ones that git writes do."""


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
        return next(self.fits(lines, start), None)

    def fits(self, lines: Sequence[str], start: int, last: int | None = None) -> Iterator[int]:
        """Each place from `start` to `last` where these lines begin."""
        word, end = self._spelt(lines), None if last is None else last + len(lines)
        while word and (start := self._text.find(word, start, end)) >= 0:
            yield start
            start += 1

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

    def __init__(self, document: Document, sought: Sequence[str], anchors: Sequence[str] = ()) -> None:
        self.document, self._sought, self._anchors = document, sought, anchors
        self._is_single_byte = document.encoding.codec in (WINDOWS, UNKNOWN)
        self._views: dict[tuple[object, object], View] = {}

    def views(self, lines: Sequence[str]) -> Iterator[View]:
        """The ways to look for these lines, strictest first. Each is built when it is first needed."""
        yield self._view(str, None, str)
        for trim in (str.rstrip, str.strip):
            yield self._view(str, trim, trim)
        yield self.folded
        if self._is_single_byte and not all(map(str.isascii, lines)):
            yield self._view(_as_printed, str.strip, fold)

    @property
    def folded(self) -> View:
        return self._view(_plain, str.strip, fold)

    def anchors(self, anchor: str) -> Iterator[Iterator[int]]:
        """The lines that an anchor names, for each way to look for it, strictest first."""
        for view in self.views([anchor]):
            yield view.fits([anchor], 0)
        yield iter(self.openings(anchor))

    def openings(self, anchor: str) -> list[int]:
        """The lines that start with an anchor of the patch. A short one must not end in the middle of a word."""
        return self._openings.get(fold(anchor), [])

    @cached_property
    def _openings(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {fold(anchor): [] for anchor in self._anchors}
        lengths = sorted({len(anchor) for anchor in found} - {0})
        heads = {anchor[: lengths[0]] for anchor in found if anchor}
        for block in self.document.blocks_from(0) if lengths else ():
            for at, text in paced(self._rows(block, _plain(self.document.text(block)))):
                if (line := text.strip())[: lengths[0]] in heads:
                    for length in lengths[: bisect_right(lengths, len(line))]:
                        if line[:length] in found and (length >= _MAY_BE_CUT or not _IN_A_WORD.match(line, length - 1)):
                            found[line[:length]].append(at)
        return found

    def nearest(self, lines: Sequence[str], start: int, last: int | None, *, is_opening: bool) -> int | None:
        """Where the text most like these lines begins. Of equals, one at or after `start` wins.

        With `last`, it begins between the two. `is_opening` says that the one line may be only the start of a line.
        """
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
            allowed = (at for at in paced(votes) if last is None or start <= at <= last)
            return max(allowed, key=lambda at: (votes[at], at >= start, -at), default=None)

        if absent := [offset for offset, count in counts.items() if not count]:
            offset = max(absent, key=lambda each: len(fold(lines[each])))
            expected = start if (leader := best()) is None else leader + offset
            for number, likeness in self._alike(fold(lines[offset]), start, expected, is_opening):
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

    def _alike(self, line: str, start: int, expected: int, is_opening: bool) -> list[tuple[int, float]]:
        from difflib import SequenceMatcher

        words = set(_WORD.findall(line[:200]))

        def rank(row: tuple[int, str]) -> tuple[int, int, bool]:
            at, key = row
            return len(words.intersection(_WORD.findall(key[:200]))), -abs(len(key) - len(line)), at >= start

        def likeness(key: str) -> float:
            whole = SequenceMatcher(None, key[:120], line[:120]).ratio()
            if not is_opening:
                return whole
            return 0.2 * whole + 0.8 * SequenceMatcher(None, key[: len(line)][:120], line[:120]).ratio()

        blocks = self._likely_blocks(nlargest(_MOST_WORDS, sorted(words), key=len), expected)
        rows = chain.from_iterable(self._rows(block, _plain(self.document.text(block))) for block in blocks)
        # difflib is quadratic, so it judges only the heads of the lines that share most words.
        few = nlargest(100, ((at, key) for at, text in paced(rows) if (key := text.strip())), key=rank)
        return [(at, rating) for at, key in paced(few) if (rating := likeness(key)) >= 0.4]

    def _likely_blocks(self, words: list[str], expected: int) -> list[Block]:
        """The few blocks that have most of these words, or lie nearest to the expected line."""

        def rank(block: Block) -> tuple[bool, int, int]:
            text = self.document.text(block)
            return expected in block.numbers, sum(word in text for word in words), -abs(block.numbers.start - expected)

        return sorted(nlargest(_LIKELY_BLOCKS, self.document.blocks_from(0), key=rank), key=lambda block: block.start)
