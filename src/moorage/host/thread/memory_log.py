"""The log of an ephemeral thread, which goes when the thread unloads."""

import asyncio
from collections.abc import Sequence

from moorage.domain.events import Record
from moorage.domain.payloads import weight
from moorage.domain.state import Summary
from moorage.store.base import PAGE_BYTES


class MemoryLog:
    """A log that is a list in memory."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._records = list(records)

    async def append(self, epoch: int, summary: Summary, records: Sequence[Record]) -> None:
        self._records += records

    async def outline(self, thread_id: str, seqs: Sequence[int]) -> list[Record]:
        """Gives the records whole, since it keeps no payloads apart."""
        await asyncio.sleep(0)  # whoever reads a long log page by page must not hold up the loop
        page, size = [], 0
        for seq in seqs:
            if seq > len(self._records) or size >= PAGE_BYTES:
                break
            page.append(self._records[seq - 1])
            size += weight(page[-1].event)
        return page

    async def payloads(self, digests: Sequence[str]) -> dict[str, bytes]:
        return {}
