"""What a search needs of a store. Every method raises StoreError if the store fails."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from moorage.domain.state import Summary
from moorage.store.base import Query

MARKED_BYTES = 64
"""An event's type is within so many bytes of its start."""


class Passage(NamedTuple):
    """Some of the texts of one turn, each on a line."""

    seq: int
    """The number of the event that it begins with, or 0 for the thread's name and directory."""
    folded: bytes
    written: bytes
    """The lines as they were written, for excerpts. Compressed against `folded`, they take next to nothing."""
    grams: list[int]


class Stretch(NamedTuple):
    """The events of a thread that the index lacks: those after number `after`, up to number `last`."""

    summary: Summary
    after: int
    last: int


class Update(NamedTuple):
    """What a stretch changes in the index."""

    stretch: Stretch
    passages: list[Passage]
    kept: int
    """The last number whose passages stay. It is less than the stretch's `after` if turns were reverted."""


class Index(Protocol):
    """A store's passages, and for each gram those that have it."""

    async def count_behind(self) -> int:
        """Counts the threads that have events which the index lacks."""

    async def behind(self, after_id: str, limit: int) -> list[Stretch]:
        """Gives a page of those threads, in the order of their ids."""

    async def events(self, stretches: Sequence[Stretch], types: Sequence[str]) -> list[tuple[str, int, bytes]]:
        """Gives the thread, number and body of the stretches' events that have these types, in order."""

    async def update(self, updates: Sequence[Update]) -> set[str]:
        """Stores the updates, and names the threads that it could not, since another process was in the way."""

    async def count(self, grams: Sequence[int], most: int) -> int:
        """Counts the passages that have all these grams, up to `most`."""

    async def walk(self, query: Query, kinds: Sequence[bool], terms: Sequence[bytes], reach: int) -> list[Summary]:
        """Finds a page by reading the next `reach` threads in order. `kinds` stands in for the query's `archived`."""

    async def look_up(
        self, query: Query, kinds: Sequence[bool], terms: Sequence[bytes], grams: Sequence[Sequence[int]]
    ) -> list[Summary]:
        """Finds a page by reading only the threads that have a passage for each of these sets of grams."""

    async def best_passages(self, thread_ids: Sequence[str], terms: Sequence[bytes]) -> dict[str, tuple[bytes, bytes]]:
        """Gives for each thread `folded` and `written` of its passage with the most terms, if possible a turn's."""
