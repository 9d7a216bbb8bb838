"""The log of an ephemeral thread, which goes when the thread unloads."""

from collections.abc import Sequence

from moorage.domain.events import Record
from moorage.domain.state import Summary


class MemoryLog:
    """A log that is a list in memory."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._records = list(records)

    async def append(self, epoch: int, summary: Summary, records: Sequence[Record]) -> None:
        self._records += records

    async def read(self, thread_id: str, after: int = 0, limit: int | None = None) -> list[Record]:
        return self._records[after : after + limit if limit else None]
