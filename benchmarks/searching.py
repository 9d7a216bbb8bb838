"""Made-up conversations, and what is searched for among them on both stores."""

import random
from itertools import accumulate

_LETTERS = "eeeeeetttttaaaaooooiiiinnnnsssrrrhhlllddccuummfpgwybvk"
_WORDS_IN_A_TEXT = 75
_PLANTED = {"zeppelin": 10_007, "migration": 101, "timeout": 13, "parser": 11, "function": 2}
"""Each is in one thread of so many."""
_chance = random.Random(1)
_VOCABULARY = ["".join(_chance.choices(_LETTERS, k=_chance.randint(2, 9))) for _ in range(30_000)]
_WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(_VOCABULARY) + 1)))

SEARCHES = {
    "a search that finds nothing": "no such words",
    "a word in 10 threads": "zeppelin",
    "a word in 1% of them": "migration",
    "a word in half of them": "function",
    "a rare and a common word": "function zeppelin",
    "two words, each in 8%": "timeout parser",
    "a phrase of those, in none": '"parser timeout"',
    "a part of a word": "ppeli",
}


def conversation(number: int) -> tuple[str, str]:
    """Gives a prompt and an answer of 1 KB together, whose words are as unevenly common as those of a language."""
    chance = random.Random(number)
    prompt, answer = (chance.choices(_VOCABULARY, cum_weights=_WEIGHTS, k=_WORDS_IN_A_TEXT) for _ in range(2))
    planted = [word for word, every in _PLANTED.items() if number % every == 0]
    return " ".join(prompt), " ".join([*answer, *planted])
