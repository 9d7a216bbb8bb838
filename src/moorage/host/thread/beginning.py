"""The log that a new thread begins with, which for a fork has its parent's records."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from moorage.domain import events as e
from moorage.domain.background import NOT_FORKED, unseen_end
from moorage.domain.forks import editor_servers, inherited
from moorage.domain.ids import now_ms
from moorage.domain.state import ThreadState, apply, fold, held_seqs, refill
from moorage.host.thread.memory_log import MemoryLog
from moorage.host.thread.stored import folding
from moorage.store.base import Copies, Log
from moorage.store.payloads import digests_in, outlines, pages


class Parent(NamedTuple):
    """The thread that is forked, and the last of its records that the fork takes."""

    log: Log
    state: ThreadState
    last_seq: int


class Beginning(NamedTuple):
    """A new thread's state and log. A store is to write `records` and make `copies`, unless it is in `memory`."""

    state: ThreadState
    records: list[e.Record]
    copies: Copies
    memory: MemoryLog | None


async def begin(
    thread_id: str, created: e.ThreadCreated, parent: Parent | None, events: Sequence[e.Event]
) -> Beginning:
    """Makes a log of `created`, what is inherited, and `events`. Raises NotFoundError or StoreError."""
    records = [e.Record(1, now_ms(), created)]
    memory = MemoryLog() if created.is_ephemeral else None
    new = Beginning(fold(thread_id, records), records, Copies(parent.state.id if parent else ""), memory)
    if parent:
        with folding(parent.state.id):
            await _inherit(new, parent)
            events = [*await _command_ends(new.state, parent), *events]
    for event in (*(editor_servers(parent.state) if parent else ()), *events):
        records.append(e.Record(new.state.seq + 1, now_ms(), event))
        apply(new.state, records[-1])
    await _move_to_memory(new)
    return new


async def _command_ends(fork: ThreadState, parent: Parent) -> list[e.Event]:
    """Ends the commands that ran at the fork's point: as they have ended since, or else as left with the parent."""
    ends: list[e.Event] = []
    for turn_id, item in fork.background.values():
        seq = parent.state.command_ends.get(parent.state.turn(turn_id).places[item.id].seq)
        if item.id in parent.state.background:
            item = parent.state.background[item.id][1]
        if seq and item.id not in parent.state.background:
            ends += [record.event async for page in pages(parent.log, parent.state.id, [seq]) for record in page]
        else:
            ends.append(unseen_end(turn_id, item, NOT_FORKED))
    return ends


async def _move_to_memory(new: Beginning) -> None:
    """Gives an ephemeral thread's log the records so far, since it holds each of their payloads only once."""
    if new.memory:
        await new.memory.extend(new.records)
        new.records.clear()


async def _inherit(new: Beginning, parent: Parent) -> None:
    """Takes the parent's records. Between two stored threads, no payload is read."""
    state, copies = new.state, new.copies
    can_copy = not (state.is_ephemeral or parent.state.is_ephemeral)
    async for page in (outlines if can_copy else pages)(parent.log, parent.state.id, range(2, parent.last_seq + 1)):
        for record in page:
            if (event := inherited(record.event)) is None:
                continue
            apply(state, own := replace(record, seq=state.seq + 1, event=event))
            if can_copy and event is record.event:
                copies.parent_seqs.append(record.seq)
                copies.seqs.append(own.seq)
                copies.digests.update(digests_in([record]) if record.cuts else ())
            else:
                new.records.append(own)
        await _move_to_memory(new)
    if can_copy and (held := held_seqs(state)):
        in_parent = dict(zip(copies.seqs, copies.parent_seqs, strict=True))
        async for page in pages(parent.log, parent.state.id, [in_parent[seq] for seq in held]):
            for record in page:
                refill(state, record.event)
