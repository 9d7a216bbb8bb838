"""A long thread's state as it was between two turns, so that loading it need fold only the rest of its log.

A checkpoint is derived from the log. One that is missing, damaged or of another version is simply not used.
"""

import asyncio
import logging
import zlib
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from moorage import __version__
from moorage.domain.errors import StoreError
from moorage.domain.state import ThreadState, Turn
from moorage.store.base import Store
from moorage.wire.codec import encode

log = logging.getLogger(__name__)

LEAST_EVENTS = 2000
_GROWTH = 1.1
"""How much the log grows between checkpoints, which keeps the cost of all of them in proportion to the log."""
_ITEMS_IN_A_PART = 5000
_LARGEST = 256 << 20
_encode = msgspec.msgpack.Encoder().encode
_decode_parts = msgspec.msgpack.Decoder(list[memoryview]).decode
_decode_head = msgspec.json.Decoder(ThreadState).decode
_decode_turns = msgspec.json.Decoder(dict[str, Turn]).decode


def is_due(state: ThreadState) -> bool:
    """Whether the thread is idle, and its log has grown enough for a new checkpoint."""
    wanted = max(state.checkpoint_seq + LEAST_EVENTS, state.checkpoint_seq * _GROWTH)
    return state.seq >= wanted and not (state.active or state.is_ephemeral)


def taken(state: ThreadState) -> list[bytes]:
    """Encodes the state in parts, and notes in it that it has a checkpoint."""
    state.checkpoint_seq = state.seq
    return [encode(each) for each in (replace(state, turns={}), *_parts(state))]


async def save(store: Store, thread_id: str, parts: list[bytes]) -> None:
    body = await asyncio.to_thread(lambda: _encode([zlib.compress(each, 1) for each in parts]))
    try:
        if len(body) <= _LARGEST:
            await store.save_checkpoint(thread_id, __version__, body)
    except StoreError as error:
        log.warning("thread %s will be slower to load: %s", thread_id, error)


async def restore(store: Store, thread_id: str) -> ThreadState | None:
    """Loads the checkpoint, if there is a sound one. It goes part by part, so other clients are served meanwhile."""
    try:
        if (body := await store.load_checkpoint(thread_id, __version__)) is None:
            return None
        head, *parts = _decode_parts(body)
        state = _decode_head(zlib.decompress(head))
        for part in parts:
            state.turns |= _decode_turns(zlib.decompress(part))
            await asyncio.sleep(0)
    except (StoreError, ValueError, TypeError, RecursionError, zlib.error) as error:
        log.warning("thread %s is loaded from its log alone: %s", thread_id, error)
        return None
    return state


def _parts(state: ThreadState) -> Iterator[dict[str, Turn]]:
    part, count = {}, 0
    for turn in state.turns.values():
        part[turn.id] = turn
        if (count := count + len(turn.places)) >= _ITEMS_IN_A_PART:
            yield part
            part, count = {}, 0
    yield part
