"""The pause before another try, which doubles with each failure."""

import math

_MOST_DOUBLINGS = 16


def backoff(first: float, doublings: int, longest: float = math.inf) -> float:
    """Doubles the `first` pause that many times, up to `longest`. Jitter is the caller's to add."""
    return min(first * 2.0 ** min(doublings, _MOST_DOUBLINGS), longest)
