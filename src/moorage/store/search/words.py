"""How texts are compared: folding, the terms of a search, grams and excerpts.

The index stores what `fold` and `grams` give, so changing either takes a new format.
"""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from zlib import crc32

from moorage.domain.errors import InvalidInputError

LONGEST_SEARCH = 1000
MOST_TERMS = 100
_ACCENTS = re.compile("[\u0300-\u036f]")
_TERM = re.compile(r'(?<!\S)["“]([^"“”]+)["”](?!\S)|(\S+)')
_RARE_PAIR = re.compile(r"(?=((?:(?![aeiou])[!-~]){2}|[0-9jqxz][aeiou]|[aeiou][0-9jqxz]|[aeiou]{2}))")
"""What may be rare though it has only two characters, such as db, s3, qa or ui."""
_COMMON_CHARACTERS = frozenset("abcdefghiklmnoprstuvwy \n")
_EXCERPT, _LEAD = 200, 40


def fold(text: str) -> str:
    """Takes case and accents out of a text."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", text).casefold()))


def terms_of(search: str) -> list[str]:
    """Splits a search into its words and quoted phrases, folded. Raises InvalidInputError if it is too long."""
    if len(search) <= LONGEST_SEARCH:
        terms = {fold(" ".join((phrase or word).split())): None for phrase, word in _TERM.findall(search)}
        if len(terms) <= MOST_TERMS:
            return [each for each in terms if each]
    raise InvalidInputError(f"A search takes at most {MOST_TERMS} words and {LONGEST_SEARCH:,} characters. Shorten it.")


def grams(folded: str) -> list[int]:
    """Gives a number of 15 bits for each run of three characters, and each shorter one that may be rare.

    A text has all the grams of each part of it.
    """
    runs = {folded[at : at + 3] for at in range(len(folded) - 2)}
    runs.update(_RARE_PAIR.findall(folded), set(folded) - _COMMON_CHARACTERS)
    return sorted({crc32(each.encode()) & 0x7FFF for each in runs})


def excerpt(passage: str, terms: Sequence[str]) -> str:
    """Gives the words around the first match, in the line that has the most terms."""
    line = max(passage.split("\n"), key=lambda each: sum(map(fold(each).__contains__, terms)))
    folded = fold(line)
    place = min((folded.find(term) for term in terms if term in folded), default=0)
    place = bisect_right(range(1, len(line)), place, key=lambda end: len(fold(line[:end])))  # folding changes lengths
    start = max(0, place - _LEAD)
    start = start and max(start, line.find(" ", start, place) + 1)
    return "..." * bool(start) + line[start : start + _EXCERPT] + "..." * (len(line) > start + _EXCERPT)
