"""A session's messages in pages, from the end, for a viewer that holds only those that it shows."""

from collections.abc import Iterator
from itertools import dropwhile, islice

from msgspec import Raw

from moorage.domain.errors import InvalidInputError, NotFoundError
from moorage.domain.items import Call
from moorage.domain.state import Place, Turn
from moorage.fronts.gateway.render import events as render
from moorage.host.thread.transcript import Transcript
from moorage.wire.codec import encode
from moorage.wire.mcp import JsonObject

LARGEST_PAGE = 500
PAGE_BYTES = 8 << 20
"""A page ends with the message that takes it past this."""


async def page(transcript: Transcript, before: str | None, limit: int) -> JsonObject:
    """Gives the last `messages` before a cursor, in order, and the cursor for those that are `earlier`."""
    entries = _backwards(transcript)
    if before is not None:
        entries = dropwhile(lambda each: each[0] != before, entries)
        if next(entries, None) is None:
            raise InvalidInputError("before must be the `earlier` of a page; resume the session to get a new one")
    limit = min(limit, LARGEST_PAGE)
    chosen, messages, size, count = list(islice(entries, limit + 1)), [], 0, 0
    async for turn, items, _ in transcript.read([(turn, places) for _, turn, places in chosen[:limit]]):
        count += 1
        if shown := render.in_history(turn, items[0]) if items else render.bad_end(turn):
            messages.append(Raw(encode(shown)))
            if (size := size + len(messages[-1])) >= PAGE_BYTES:
                break
    return {"messages": messages[::-1], "earlier": chosen[count - 1][0] if count < len(chosen) else None}


async def image(transcript: Transcript, turn_id: str, call_id: str, index: int) -> str:
    """Gives one of a call's images, which its message only counts. Raises NotFoundError."""
    if (turn := transcript.turns.get(turn_id)) and (place := turn.places.get(call_id)):
        [[call]] = [each.items async for each in transcript.read([(turn, [place])])]
        if isinstance(call, Call) and index < len(call.images):
            return call.images[index].url
    raise NotFoundError("this session has no such image")


def _backwards(transcript: Transcript) -> Iterator[tuple[str, Turn, list[Place]]]:
    """Yields the id and the place of each item. The notice of a turn's bad end has no place."""
    for turn in reversed(transcript.turns.values()):
        if notice := render.bad_end(turn):
            yield notice["id"], turn, []
        for key, place in reversed(turn.places.items()):
            yield key, turn, [place]
