"""Working on a stored thread without loading it."""

from contextlib import suppress

from moorage.domain.commands import Command, decide
from moorage.domain.errors import NotFoundError, StoreError
from moorage.domain.events import Mutated, Record
from moorage.domain.ids import now_ms
from moorage.domain.state import ThreadState, apply, fold, summarise
from moorage.host.services import Services
from moorage.store.base import Store

_PAGE = 2000


async def read(store: Store, thread_id: str, after: int = 0, limit: int | None = None) -> list[Record]:
    if not (records := await store.read(thread_id, after, limit)):
        raise NotFoundError(f"no rollout found for thread id {thread_id}; thread/list gives the stored ones")
    return records


async def load(store: Store, thread_id: str) -> ThreadState:
    """Page by page, so that a long thread neither holds up other clients nor lies in memory twice."""
    state = fold(thread_id, page := await read(store, thread_id, 0, _PAGE))
    while len(page) == _PAGE:
        for record in (page := await store.read(thread_id, state.seq, _PAGE)):
            apply(state, record)
    return state


async def amend(store: Store, thread_id: str, command: Command) -> ThreadState:
    epoch = await store.claim(thread_id)
    try:
        state = await load(store, thread_id)
        records = [Record(seq, now_ms(), event) for seq, event in enumerate(decide(state, command), state.seq + 1)]
        if records:
            await store.append(epoch, summarise(state, records), records)
    finally:
        await release(store, thread_id, epoch)
    for record in records:
        apply(state, record)
    return state


async def delete(services: Services, thread_id: str, receipt: Mutated | None) -> None:
    """It need not be readable."""
    epoch = await services.store.claim(thread_id)
    try:
        await services.store.delete(thread_id, receipt)
    finally:
        await release(services.store, thread_id, epoch)
    await discard_spill(services, thread_id)


async def discard_spill(services: Services, thread_id: str) -> None:
    """A fork's history names its ancestors' files, which then stay until they are old."""
    from moorage.tools.spill import Spill

    with suppress(StoreError):
        if not await services.store.has_forks(thread_id):
            Spill(services.home, thread_id).discard()


async def release(store: Store, thread_id: str, epoch: int) -> None:
    with suppress(StoreError):  # the claim then lapses with this process
        await store.release(thread_id, epoch)
