"""Ranking paths by how well a few typed letters fit them."""

import heapq
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

_SHORTLIST = 400
_CHUNK = 5000
_MOST_PLACES = 16
"""How many places of one letter in one path are tried, counted from its end."""
_LETTER, _WORD_START, _NEIGHBOUR, _IN_NAME, _GAP = 16, 10, 12, 4, 3
_TIER = 10_000


class Match(NamedTuple):
    """A path that fits, with the positions of the letters that matched."""

    score: int
    path: str
    indices: list[int]


def folded(text: str) -> str:
    """Strips text of case and accents, and keeps its length."""
    return text.lower() if text.isascii() else "".join(map(_folded_character, text))


def best_matches(query: str, paths: Sequence[str], most: int, should_stop: Callable[[], bool]) -> list[Match]:
    """Ranks the paths in which each word of the query occurs, its letters in order.

    It blocks. A directory ends in a slash.
    """
    words = folded(unicodedata.normalize("NFC", query)).replace("\\", "/").removeprefix("./").split()
    if not words:
        return []
    fits = re.compile("".join(f"(?={_scattered(word)})" for word in words)).match
    last, fits_name = words[-1], re.compile(_scattered(words[-1])).match
    rough = []
    for start in range(0, len(paths), _CHUNK):
        if should_stop():
            return []
        for path in paths[start : start + _CHUNK]:
            if fits(text := folded(path)):
                name = text.rstrip("/").rpartition("/")[2]
                tier = _tier(last, text, name) or bool(fits_name(name))
                rough.append((-tier, len(path), path))
    matches = [_scored(words, path, -tier) for tier, _, path in heapq.nsmallest(_SHORTLIST, rough) if not should_stop()]
    return sorted(matches, key=rank)[:most]


def rank(match: Match) -> tuple[int, int, str]:
    return -match.score, len(match.path), match.path


@lru_cache(maxsize=4096)
def _folded_character(character: str) -> str:
    base = unicodedata.normalize("NFD", character)[0]
    return (base if base.isascii() else character).lower()[0]


def _scattered(word: str) -> str:
    """Makes a pattern for a word's letters in order. It leaves the search no choices, so its time is linear."""
    return "".join(f"[^{letter}]*{letter}" for letter in map(re.escape, word))


def _tier(word: str, path: str, name: str) -> int:
    if word not in path:
        return 0
    if name == word or name.startswith(f"{word}.") or f"/{path}".endswith(f"/{word}"):
        return 5
    return 4 if name.startswith(word) else 3 if word in name else 2


def _scored(words: list[str], path: str, tier: int) -> Match:
    alignments = [_aligned(word, path) for word in words]
    indices = {index for _, places in alignments for index in places if index < len(path.rstrip("/"))}
    return Match(tier * _TIER + sum(score for score, _ in alignments), path, sorted(indices))


def _aligned(word: str, path: str) -> tuple[int, tuple[int, ...]]:
    """Finds the best places for the letters: side by side, at the starts of words, and in the file's name."""
    text, name_start = folded(path), path.rstrip("/").rfind("/") + 1
    latest = [len(text)]
    for letter in reversed(word):
        latest.append(text.rindex(letter, 0, latest[-1]))
    ways: dict[int, tuple[int, tuple[int, ...]]] = {-2: (0, ())}
    earliest = -1
    for letter, end in zip(word, reversed(latest), strict=False):
        earliest = text.index(letter, earliest + 1)
        places = [index for index in range(earliest, end + 1) if text[index] == letter]
        earlier, ways = ways, {}
        for index in (places[0], *places[1:][-_MOST_PLACES:]):
            score, taken = max(
                (score + (_NEIGHBOUR if at == index - 1 else -_GAP), taken)
                for at, (score, taken) in earlier.items()
                if at < index
            )
            begins_word = (
                not index or not path[index - 1].isalnum() or (path[index].isupper() and path[index - 1].islower())
            )
            ways[index] = (
                score + _LETTER + _WORD_START * begins_word + _IN_NAME * (index >= name_start),
                (*taken, index),
            )
    return max(ways.values())
