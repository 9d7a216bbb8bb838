"""How large values leave an event on its way into the store, and return on its way out.

A payload is a run of bytes that is stored once, under its SHA-256. The log holds the event's outline, which is the
event with those values emptied, and a Cut for each that says how to put it together from payloads. An image is stored
as binary, and a value that repeats another of its event, as an MCP result repeats its output, shares that payload.
"""

import asyncio
import binascii
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing
from hashlib import sha256
from typing import Literal, NamedTuple

from msgspec import Raw, Struct
from msgspec.json import Decoder

from moorage.domain.errors import StoreError
from moorage.domain.events import Cut, Event, Payload, Record
from moorage.domain.items import NO_RESULT
from moorage.domain.payloads import LARGE, Path, large_values, value_at, with_value
from moorage.domain.state import PREVIEW_LENGTH
from moorage.store.base import PAGE_BYTES, PAGE_RECORDS, Log, no_such_thread
from moorage.wire.codec import encode

_CHUNK = 3 << 19
"""The most bytes in one payload, and in one write, so that other threads' commits get in between."""
_QUICK = 256 << 10
"""Work on less than this costs less than handing it to a system thread."""
_LONGEST_SEARCHED = 16 << 20
_MOST_SOUGHT = 16
_DATA_URL = re.compile(r"data:[\w/.+;=-]{0,200};base64,")

Part = str | Payload


class DamagedPayloadError(StoreError):
    """A payload is missing or cannot be read, though the store itself works."""


class Outline(Struct, frozen=True, tag="outline"):
    """An event with payloads, as it is stored. A release from before payloads fails on the tag, as it should."""

    event: Event
    cuts: tuple[Cut, ...]


class Packed(NamedTuple):
    """Records as the bodies of their rows, and the payloads that those name, in batches of one write each."""

    bodies: list[bytes]
    batches: list[dict[str, bytes]]


decode_body = Decoder(Event | Outline).decode


def record_of(seq: int, at_ms: int, stored: Event | Outline) -> Record:
    return Record(seq, at_ms, stored.event, stored.cuts) if isinstance(stored, Outline) else Record(seq, at_ms, stored)


def digests_in(records: Sequence[Record]) -> set[str]:
    return {part.digest for record in records for cut in record.cuts for part in cut.parts if isinstance(part, Payload)}


def digest_of(data: bytes) -> str:
    return sha256(data).hexdigest()


async def packed(records: Sequence[Record]) -> Packed:
    found = [(each.event, large_values(each.event)) for each in records]

    def pack() -> Packed:
        packer = _Packer()
        bodies = [encode(packer.outline(event, values) if values else event) for event, values in found]
        return Packed(bodies, packer.batches)

    is_quick = sum(len(value) for _, values in found for _, value in values) < _QUICK
    return pack() if is_quick else await asyncio.to_thread(pack)


async def outlines(log: Log, thread_id: str, seqs: Sequence[int]) -> AsyncIterator[list[Record]]:
    """Yields the records of these numbers without their payloads, in pages. Raises NotFoundError or StoreError."""
    done = 0
    while done < len(seqs):
        if not (page := await log.outline(thread_id, seqs[done : done + PAGE_RECORDS])):
            raise no_such_thread(thread_id)
        done += len(page)
        yield page


async def pages(log: Log, thread_id: str, seqs: Sequence[int]) -> AsyncIterator[list[Record]]:
    """Yields the records of these numbers whole, in pages. Raises NotFoundError or StoreError."""
    async for outlined in outlines(log, thread_id, seqs):
        async for page in filled(log, thread_id, outlined):
            yield page


async def read_page(log: Log, thread_id: str, after: int, limit: int) -> list[Record]:
    """Reads whole the first page of the `limit` records after number `after`. It is empty at the end of the log."""
    outlined = await log.outline(thread_id, range(after + 1, after + 1 + min(limit, PAGE_RECORDS)))
    async with aclosing(filled(log, thread_id, outlined)) as reading:
        return await anext(reading, [])


async def filled(log: Log, thread_id: str, records: list[Record]) -> AsyncGenerator[list[Record]]:
    """Yields outlined records with what their cuts stand for, in pages. Raises StoreError."""
    for page, size in _by_size(records):
        if not (digests := digests_in(page)):
            yield page
            continue
        found: dict[str, bytes] = {}
        for batch in _requests(page):
            found |= await log.payloads(batch)
        try:
            if digests - found.keys():
                raise ValueError("it is missing")
            page = _whole(page, found) if size < _QUICK else await asyncio.to_thread(_whole, page, found)
        except (ValueError, LookupError, AttributeError) as error:
            raise DamagedPayloadError(
                f"An image or a long text of thread {thread_id} cannot be read from the thread store: {error}. "
                "Unless the thread has just been deleted, restore the store from a backup."
            ) from None
        del found
        yield page


class _Packer:
    """Outlines events, and gathers their payloads."""

    def __init__(self) -> None:
        self.batches: list[dict[str, bytes]] = []
        self._digests: set[str] = set()
        self._room = 0
        self._sought: list[tuple[bytes, list[Payload]]] = []
        """The event's smaller values, which a larger one may repeat."""

    def outline(self, event: Event, values: list[tuple[Path, str | Raw]]) -> Outline:
        cuts, self._sought = [], []
        for path, value in sorted(values, key=lambda each: len(each[1])):
            # The beginning of a message stays, since a thread's preview is made from it.
            kept = NO_RESULT if isinstance(value, Raw) else value[: PREVIEW_LENGTH if path[-1] == "text" else 0]
            cuts.append(Cut(path, len(value) - len(kept), tuple(self._parts(value))))
            event = with_value(event, path, kept)
        return Outline(event, tuple(cuts))

    def _parts(self, value: str | Raw) -> Sequence[Part]:
        if isinstance(value, Raw):
            return self._split(memoryview(value), is_json=True)
        data = value.encode()
        if (head := _DATA_URL.match(value)) and head[0].isascii() and (chunks := _binary(data[head.end() :])):
            self._sought.append((data[head.end() :], payloads := [self._add(each, "base64") for each in chunks]))
            return [head[0], *payloads]
        parts = self._split(memoryview(data), is_json=False)
        if len(parts) == 1 and isinstance(parts[0], Payload):
            self._sought.append((data, [parts[0]]))
        return parts

    def _split(self, data: memoryview, *, is_json: bool) -> list[Part]:
        if len(data) > _LONGEST_SEARCHED or not self._sought:
            return self._plain(data)
        runs: list[bytes | Payload] = [bytes(data)]
        for sought, payloads in self._sought[::-1][:_MOST_SOUGHT]:
            if is_json and payloads[0].form == "text":
                sought, payloads = _escaped(sought), [Payload(payloads[0].digest, "json")]
            runs = [each for run in runs for each in _without(run, sought, payloads)]
        return [part for run in runs for part in (self._plain(memoryview(run)) if isinstance(run, bytes) else [run])]

    def _plain(self, data: memoryview) -> list[Part]:
        if len(data) < LARGE:
            return [str(data, "utf-8")] if data else []
        return [self._add(bytes(data[at : at + _CHUNK]), "text") for at in range(0, len(data), _CHUNK)]

    def _add(self, data: bytes, form: Literal["text", "base64"]) -> Payload:
        if (digest := digest_of(data)) not in self._digests:
            if len(data) > self._room:
                self.batches.append({})
                self._room = _CHUNK
            self._digests.add(digest)
            self.batches[-1][digest] = data
            self._room -= len(data)
        return Payload(digest, form)


def _binary(encoded: bytes) -> list[bytes] | None:
    """Decodes base64 in chunks, or gives None if encoding those again would not give the same bytes."""
    chunks, step = [], _CHUNK // 3 * 4
    for at in range(0, len(encoded), step):
        try:
            chunks.append(binascii.a2b_base64(part := encoded[at : at + step]))
        except ValueError:
            return None
        if binascii.b2a_base64(chunks[-1], newline=False) != part:
            return None
    return chunks


def _without(run: bytes | Payload, sought: bytes, payloads: list[Payload]) -> list[bytes | Payload]:
    if isinstance(run, Payload):
        return [run]
    runs: list[bytes | Payload] = []
    for between in run.split(sought):
        runs += [*payloads, between] if runs else [between]
    return runs


def _escaped(text: bytes) -> bytes:
    return encode(text.decode())[1:-1]


def _by_size(records: list[Record]) -> Iterator[tuple[list[Record], int]]:
    start = size = 0
    for end, record in enumerate(records, 1):
        if record.cuts and (size := size + sum(cut.length for cut in record.cuts)) >= PAGE_BYTES:
            yield records[start:end], size
            start, size = end, 0
    if start < len(records):
        yield records[start:], size


def _requests(page: list[Record]) -> Iterator[list[str]]:
    """Groups a page's digests so that no one read is long: a value of many chunks is read a few at a time."""
    usual: set[str] = set()
    for cut in (cut for record in page for cut in record.cuts):
        digests = [part.digest for part in cut.parts if isinstance(part, Payload)]
        if cut.length < PAGE_BYTES:
            usual.update(digests)
        else:
            yield from (digests[at : at + 4] for at in range(0, len(digests), 4))
    if usual:
        yield list(usual)


def _whole(records: list[Record], payloads: Mapping[str, bytes]) -> list[Record]:
    def written(part: Part) -> bytes:
        if isinstance(part, str):
            return part.encode()
        data = payloads[part.digest]
        if part.form == "base64":
            return binascii.b2a_base64(data, newline=False)
        return _escaped(data) if part.form == "json" else data

    def whole(record: Record) -> Record:
        event = record.event
        for cut in record.cuts:
            data = b"".join(map(written, cut.parts))
            event = with_value(event, cut.path, Raw(data) if type(value_at(event, cut.path)) is Raw else data.decode())
        return Record(record.seq, record.at_ms, event)

    return [whole(each) if each.cuts else each for each in records]
