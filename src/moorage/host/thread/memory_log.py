"""The log of an ephemeral thread, which goes when the thread unloads."""

import asyncio
from collections.abc import Sequence
from itertools import takewhile

from moorage.domain.attention import Attention
from moorage.domain.events import Record
from moorage.domain.state import Summary
from moorage.store.payloads import decode_body, packed, record_of


class MemoryLog:
    """A log that is a list in memory. Like a store, it keeps each payload once."""

    def __init__(self, records: Sequence[Record] = ()) -> None:
        self._records = list(records)
        self._payloads: dict[str, bytes] = {}

    async def append(
        self, epoch: int, summary: Summary, records: Sequence[Record], mark: Attention | None = None
    ) -> None:
        await self.extend(records)

    async def extend(self, records: Sequence[Record]) -> None:
        bodies, batches = await packed(records)
        for batch in batches:
            self._payloads |= batch
        for record, body in zip(records, bodies, strict=True):
            self._records.append(record_of(record.seq, record.at_ms, decode_body(body)) if batches else record)

    async def outline(self, thread_id: str, seqs: Sequence[int]) -> list[Record]:
        await asyncio.sleep(0)  # whoever reads a long log page by page must not hold up the loop
        return [self._records[seq - 1] for seq in takewhile(lambda seq: seq <= len(self._records), seqs)]

    async def payloads(self, digests: Sequence[str]) -> dict[str, bytes]:
        return {each: self._payloads[each] for each in digests}
