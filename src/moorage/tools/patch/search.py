"""Finding a run of lines in a file, exactly or loosely, and the text most like it when it is not there."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from heapq import nlargest
from itertools import accumulate

_PLAIN = {
    **dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-"),
    **dict.fromkeys(range(0x2018, 0x201C), "'"),
    **dict.fromkeys(range(0x201C, 0x2020), '"'),
    **dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000], " "),
    **dict.fromkeys([0x200B, 0xFEFF], ""),
    0x2026: "...",
}
_WORD = re.compile(r"\w+")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_MAX_VOTES = 500_000


def fold(line: str) -> str:
    """Gives a line in the loosest form that is compared: with plain punctuation, and no space at either end."""
    if not line.isascii():
        line = unicodedata.normalize("NFC", line).translate(_PLAIN)
    return line.strip()


def _as_printed(line: str) -> str:
    """Gives a line of a single-byte file as the model saw it in a command's output, with U+FFFD for all but ASCII."""
    return _NOT_ASCII.sub("\ufffd", line).strip()


class View:
    """A file's lines under one notion of equality, joined so that `str.find` searches in linear time."""

    def __init__(self, keys: list[str], key: Callable[[str], str]) -> None:
        self.keys = keys
        self._key = key
        self._last = {line: number for number, line in enumerate(keys)}
        self._text = "\n".join(["", *keys, ""])
        self._starts = list(accumulate((len(line) + 1 for line in keys), initial=0))

    def find(self, lines: Sequence[str], start: int) -> int | None:
        wanted = list(map(self._key, lines))
        if any(self._last.get(line, -1) < start for line in wanted):
            return None
        return self._line(self._text.find("\n".join(["", *wanted, ""]), self._starts[start]))

    def find_opening(self, words: str, start: int) -> int | None:
        """The first line that starts with these whole words."""
        found = re.compile("\n" + re.escape(self._key(words)) + r"(?!\w).*\n").search(self._text, self._starts[start])
        return self._line(found.start()) if found else None

    def has_at(self, lines: Sequence[str], at: int) -> bool:
        return at >= 0 and self.keys[at : at + len(lines)] == list(map(self._key, lines))

    def _line(self, offset: int) -> int | None:
        return None if offset < 0 else bisect_left(self._starts, offset)


class Finder:
    """Searches one file's lines, ever more loosely."""

    def __init__(self, lines: list[str], is_single_byte: bool) -> None:
        self.lines = lines
        self._is_single_byte = is_single_byte
        self._views: dict[Callable[[str], str], View] = {}

    def views(self, lines: Sequence[str]) -> Iterator[View]:
        """The ways to look for these lines, strictest first. Each is built when it is first needed."""
        for key in (str, str.rstrip, str.strip, fold):
            yield self._view(key, key)
        if self._is_single_byte and not all(map(str.isascii, lines)):
            yield self._view(_as_printed, fold)

    @property
    def folded(self) -> View:
        return self._view(fold, fold)

    def _view(self, of_file: Callable[[str], str], of_patch: Callable[[str], str]) -> View:
        if of_file not in self._views:
            self._views[of_file] = View(list(map(of_file, self.lines)), of_patch)
        return self._views[of_file]

    def nearest(self, lines: Sequence[str], start: int) -> int | None:
        """Where the text most like these lines begins. Of equals, one at or after `start` wins."""
        wanted = list(map(fold, lines))
        places: dict[str, list[int]] = {line: [] for line in wanted if line}
        for number, line in enumerate(self.folded.keys):
            if line in places:
                places[line].append(number)
        # Each line found votes for the start that it implies. Rare lines say most, and vote first.
        votes: dict[int, float] = {}
        budget = _MAX_VOTES
        found = [(offset, places[line]) for offset, line in enumerate(wanted) if places.get(line)]
        for offset, numbers in sorted(found, key=lambda each: len(each[1])):
            if budget < 0:
                break
            budget -= len(numbers)
            for number in numbers:
                votes[number - offset] = votes.get(number - offset, 0) + 1 / len(numbers)
        if absent := [offset for offset, line in enumerate(wanted) if line and not places[line]]:
            offset = max(absent, key=lambda each: len(wanted[each]))
            for number, likeness in self._alike(wanted[offset], start):
                votes[number - offset] = votes.get(number - offset, 0) + 0.9 * likeness
        return max(votes, key=lambda at: (votes[at], at >= start, -at)) if votes else None

    def _alike(self, line: str, start: int) -> list[tuple[int, float]]:
        from difflib import SequenceMatcher

        keys = self.folded.keys
        words = set(_WORD.findall(line[:200]))
        shared = {at: len(words.intersection(_WORD.findall(key[:200]))) for at, key in enumerate(keys) if key}
        # difflib is quadratic, so it judges only the heads of the lines that share most words.
        few = nlargest(100, shared, key=lambda at: (shared[at], -abs(len(keys[at]) - len(line)), at >= start))
        rated = [(at, SequenceMatcher(None, keys[at][:120], line[:120]).ratio()) for at in few]
        return [(at, likeness) for at, likeness in rated if likeness >= 0.4]
