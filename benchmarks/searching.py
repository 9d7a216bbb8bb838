"""Made-up conversations, and what is searched for among them on both stores."""

import random
from itertools import accumulate

from msgspec.structs import replace

from moorage.domain.events import ItemCompleted, Record
from moorage.domain.items import AgentMessage, Text, UserMessage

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


def conversation(sample: list[Record], number: int) -> tuple[str, list[Record]]:
    """Gives a prompt, and the log of one turn with that prompt and a new answer.

    They take 1 KB together, and their words are as unevenly common as those of a language.
    """
    chance = random.Random(number)
    prompt, answer = (chance.choices(_VOCABULARY, cum_weights=_WEIGHTS, k=_WORDS_IN_A_TEXT) for _ in range(2))
    planted = [word for word, every in _PLANTED.items() if number % every == 0]
    asked, answered = " ".join(prompt), " ".join([*answer, *planted])

    def reworded(record: Record) -> Record:
        match record.event:
            case ItemCompleted(item=UserMessage() as item) as event:
                return replace(record, event=replace(event, item=replace(item, content=(Text(asked),))))
            case ItemCompleted(item=AgentMessage() as message) as event:
                return replace(record, event=replace(event, item=replace(message, text=answered)))
        return record

    return asked, [*map(reworded, sample)]


def indexing(seconds: float, before: int, after: int) -> str:
    return f"Indexing them all took {seconds:.0f} s, and the store grew from {before >> 20} MiB to {after >> 20} MiB."
