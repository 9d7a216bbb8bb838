"""Which tools a few words are about: BM25, over terms that are weighted by where they stand."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping

_LONGEST_TEXT = 2000
_MOST_QUERY_TERMS = 32
_SATURATION, _LENGTH_BIAS = 2.0, 0.5
_PARTIAL, _SHORTEST_PREFIX = 0.4, 4

_WORD = re.compile(r"[^\W_]+")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")
_ACCENT = re.compile("[\u0300-\u036f]")
_ENDING = re.compile(r"(?<=\w{3})(ies|ied|ing|ed|es|(?<!s)s|e|y)$")
_FILLERS = frozenset({"a", "an", "and", "for", "in", "is", "mcp", "my", "of", "on", "or", "the", "to", "tool", "with"})


def weighted_terms(*fields: tuple[str, int]) -> Counter[str]:
    terms = Counter[str]()
    for text, weight in fields:
        terms.update(_terms(text) * weight)
    return terms


def ranked(query: str, documents: Mapping[str, Counter[str]]) -> list[str]:
    """The names of those that match at all, the best first."""
    lengths = {name: terms.total() for name, terms in documents.items()}
    usual = sum(lengths.values()) / (len(lengths) or 1) or 1
    vocabulary: set[str] = set().union(*documents.values())
    scores: dict[str, float] = {}
    for term in list(dict.fromkeys(_terms(query)))[:_MOST_QUERY_TERMS]:
        akin = {each for each in vocabulary if _is_akin(term, each)}
        counts = {
            name: count
            for name, terms in documents.items()
            if (count := terms[term] + _PARTIAL * max((terms[each] for each in terms.keys() & akin), default=0))
        }
        rarity = math.log(1 + (len(documents) - len(counts) + 0.5) / (len(counts) + 0.5))
        for name, count in counts.items():
            damping = _SATURATION * (1 - _LENGTH_BIAS + _LENGTH_BIAS * lengths[name] / usual)
            scores[name] = scores.get(name, 0) + rarity * count / (count + damping)
    return sorted(scores, key=lambda name: (-scores[name], name))


def _is_akin(term: str, other: str) -> bool:
    """Whether two terms are near enough to match, as "repo" is to "repository"."""
    shorter, longer = (term, other) if len(term) < len(other) else (other, term)
    return _SHORTEST_PREFIX <= len(shorter) < len(longer) and longer.startswith(shorter)


def _terms(text: str) -> list[str]:
    text = text[:_LONGEST_TEXT]
    pairs = [run[at : at + 2] for run in _UNSPACED.findall(text) for at in range(max(len(run) - 1, 1))]
    words: list[str] = []
    for word in _WORD.findall(_ACCENT.sub("", unicodedata.normalize("NFKD", _UNSPACED.sub(" ", text)))):
        parts = _HUMP.split(word)
        words += [word, *parts] if len(parts) > 1 else parts  # "GitHub" is one word too
    return [_ENDING.sub("", word) for word in map(str.casefold, words) if word not in _FILLERS] + pairs
