"""Computing in a worker thread without holding up the event loop."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

_SPELL_SECONDS = 0.001


def paced(items: Iterable[T]) -> Iterator[T]:
    """Gives the items, and lets go of the interpreter between them after each millisecond of work.

    Otherwise the loop would wait 5 ms for it after every system call, and one request makes many.
    """
    due = time.monotonic() + _SPELL_SECONDS
    for item in items:
        yield item
        if time.monotonic() > due:
            time.sleep(1e-5)
            due = time.monotonic() + _SPELL_SECONDS
