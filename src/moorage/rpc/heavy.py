"""Reading a message of any size without stalling the loop: a light one on the spot, and a heavy one in a worker."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from moorage.wire import jsonrpc
from moorage.wire.bulk import LIGHT_BYTES, MAX_VALUES, Bulk, RawJson, separators, with_skeleton
from moorage.wire.jsonrpc import BadFrameError, Frame

T = TypeVar("T")

QUICK_BYTES = 8 << 20
"""Valid JSON of this length is still read on the loop if it has few values, as a text or an image has."""
_END_BYTES = 512

Parse = Callable[[bytes], Frame]
Rewrite = Callable[..., bytes | None]


def light(chunks: Sequence[bytes]) -> bytes | None:
    """Joins the chunks of a message, unless it is heavy."""
    size = sum(map(len, chunks))
    if size <= LIGHT_BYTES:
        return b"".join(chunks)
    if size > QUICK_BYTES or sum(map(separators, chunks)) > MAX_VALUES:
        return None
    try:
        msgspec.json.decode(text := b"".join(chunks), type=msgspec.Raw)
    except (ValueError, RecursionError, MemoryError):  # repairing it is slow, and a worker has memory of its own
        return None
    return text


async def read(chunks: Sequence[bytes]) -> Frame:
    """Reads one frame. Raises BadFrameError."""
    return jsonrpc.parse(text) if (text := light(chunks)) is not None else await read_heavy(_one_frame, chunks)


async def read_heavy(find: Callable[[bytes, Parse], T], chunks: Sequence[bytes]) -> T:
    """Has a worker give a message to `find`, with a parser that gives heavy parts a skeleton. Raises BadFrameError."""
    from moorage.runtime.worker import WorkerError, in_worker  # most daemons never need it

    try:
        found = await in_worker(_found, find, chunks)
    except WorkerError as error:
        message = f"The message cannot be read: {error}"
        raise jsonrpc.unreadable(jsonrpc.INTERNAL_ERROR, message, *ends(chunks)) from None
    if isinstance(found, BadFrameError):
        raise found
    result: T = found[0]
    return result


async def rewritten(rewrite: Rewrite, payload: RawJson, *arguments: Any) -> RawJson | None:
    """Gives what `rewrite` makes of all of a payload, in a worker if that is heavy. Raises ValueError."""
    if not isinstance(payload, Bulk):
        text = rewrite(payload, *arguments)
        return None if text is None else msgspec.Raw(text)
    from moorage.runtime.worker import in_worker  # most daemons never need it

    return await in_worker(_rewritten, rewrite, payload.whole, *arguments)


def ends(chunks: Sequence[bytes]) -> tuple[bytes, bytes]:
    """Gives the two ends of a message, which are enough to find whose it is."""
    head = b"".join(each[:_END_BYTES] for each in chunks[:_END_BYTES])
    tail = b"".join(each[-_END_BYTES:] for each in chunks[-_END_BYTES:])
    return head[:_END_BYTES], tail[-_END_BYTES:]


def _found(find: Callable[[bytes, Parse], Any], chunks: Sequence[bytes]) -> tuple[Any] | BadFrameError:
    try:
        return (find(b"".join(chunks), jsonrpc.parse_heavy),)
    except BadFrameError as error:
        return error


def _one_frame(text: bytes, parse: Parse) -> Frame:
    return parse(text)


def _rewritten(rewrite: Rewrite, *arguments: Any) -> RawJson | None:
    text = rewrite(*arguments)
    return None if text is None else with_skeleton(text)
