"""What the reason for a reply's end means, in the words of any API or server."""

import re
from typing import Literal

Stop = Literal["refused", "too_long", "no_room", "broken"]
"""The reply was refused or filtered, reached the output limit, filled the context, or ended early for another cause."""

_STOPS: dict[Stop, re.Pattern[str]] = {
    "refused": re.compile(
        r"refus|content.filter|safety|sensitive|guardrail|recitation|prohibited|blocklist|spii", re.I
    ),
    "no_room": re.compile(r"context|model_length", re.I),
    "too_long": re.compile(r"length|tokens|deadline", re.I),
    "broken": re.compile(r"malformed|failed|error|abort|cancel|repetition|pause", re.I),
}


def stop_of(reason: str) -> Stop | None:
    """Gives None for a reason that names no trouble. What follows a colon is only an explanation."""
    word = reason.partition(":")[0]
    return next((stop for stop, pattern in _STOPS.items() if pattern.search(word)), None)
