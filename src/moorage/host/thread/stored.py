"""Working on a stored thread without loading it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from msgspec.structs import replace

from moorage.config.load import Config
from moorage.domain.commands import Command, decide
from moorage.domain.errors import NotFoundError, OwnedElsewhereError, StoreError
from moorage.domain.events import Mutated, Record, ThreadCreated
from moorage.domain.ids import now_ms
from moorage.domain.imports import is_only_imported
from moorage.domain.settings import ThreadSettings
from moorage.domain.state import ThreadState, apply_all, fold, held_seqs, recalled, refill, summarise
from moorage.host.services import Services
from moorage.store.base import PAGE_RECORDS, Log, Store, no_such_thread


async def load(store: Store, thread_id: str) -> ThreadState:
    """Folds a thread's log into its state, page by page. It reads only the payloads of items that are still open."""
    from moorage.host.thread import checkpoints  # a daemon that only serves the hub does without
    from moorage.store.payloads import pages

    with folding(thread_id):
        state = await checkpoints.restore(store, thread_id)
        while page := await store.outline(thread_id, range(seq := state.seq + 1 if state else 1, seq + PAGE_RECORDS)):
            if state:
                apply_all(state, page)
            else:
                state = fold(thread_id, page)
        if state is None:
            raise no_such_thread(thread_id)
        async for page in pages(store, thread_id, held_seqs(state)):
            for record in page:
                refill(state, record.event)
    return state


async def creation(store: Store, thread_id: str) -> ThreadCreated | None:
    """Reads a thread's first event, if the store has the thread."""
    first = await store.outline(thread_id, range(1, 2))
    return first[0].event if first and isinstance(first[0].event, ThreadCreated) else None


async def present_settings(store: Store, state: ThreadState, config: Config) -> ThreadSettings:
    """Gives a thread's settings. One that was imported and never used has today's defaults, as a new thread would."""
    if is_only_imported(state) and (created := await creation(store, state.id)) and created.settings == state.settings:
        return config.moved(config.defaults, state.settings.cwd)
    return state.settings


async def read_to_show(log: Log, state: ThreadState, after: int, limit: int) -> list[Record]:
    """Reads a page of records with the items that each recalls. It is empty at the end of the log."""
    from moorage.store.payloads import pages, read_page

    records = await read_page(log, state.id, after, limit)
    wanted = [[place.seq for place in recalled(state, each.event).values()] for each in records]
    found: dict[int, Any] = {each.seq: each.event for each in records}
    with suppress(NotFoundError):
        async for page in pages(log, state.id, sorted({seq for seqs in wanted for seq in seqs} - found.keys())):
            found |= {each.seq: each.event for each in page}
        return [
            replace(record, recalled=tuple(found[seq].item for seq in seqs))
            for record, seqs in zip(records, wanted, strict=True)
        ]
    return []


@contextmanager
def folding(thread_id: str) -> Iterator[None]:
    """Reports a failure to fold as a damaged store: a well-formed event can still name a turn that never was."""
    try:
        yield
    except (AssertionError, LookupError, TypeError, ValueError) as error:
        raise StoreError(
            f"The events of thread {thread_id} in the thread store do not fit together ({error!r:.200}). "
            "Restore the store from a backup, or delete the thread."
        ) from None


async def amend(
    store: Store, thread_id: str, *commands: Command | Callable[[ThreadState], Awaitable[Command]]
) -> ThreadState:
    """Claims a thread for just long enough to commit these commands, and returns its new state."""
    epoch = await store.claim(thread_id)
    try:
        state = await load(store, thread_id)
        for given in commands:
            each = await given(state) if callable(given) else given
            records = [Record(seq, now_ms(), event) for seq, event in enumerate(decide(state, each), state.seq + 1)]
            if records:
                await store.append(epoch, summarise(state, records), records)
            apply_all(state, records)
    finally:
        await release(store, thread_id, epoch)
    return state


async def delete(services: Services, thread_id: str, receipt: Mutated | None, last_epoch: int | None = None) -> None:
    """Deletes a thread and its saved outputs. Its log need not be readable.

    With `last_epoch`, it raises OwnedElsewhereError if anyone has claimed the thread since that epoch.
    """
    store, lineage = services.store, None
    epoch = await store.claim(thread_id)
    try:
        if last_epoch not in (None, epoch - 1):
            raise OwnedElsewhereError(f"thread {thread_id} has been used meanwhile")
        with suppress(StoreError):
            lineage = created.lineage if (created := await creation(store, thread_id)) else None
        await store.delete(thread_id, receipt)
    except BaseException:
        await release(store, thread_id, epoch)
        raise
    await services.patches.discard(thread_id)
    services.unfinished.discard(thread_id)
    await discard_spill(services, thread_id)
    if lineage and await store.deletion(lineage):
        await discard_spill(services, lineage)


async def discard_spill(services: Services, thread_id: str) -> None:
    """Deletes a thread's temporary files and record of changes, and its saved outputs unless a fork names them."""
    from moorage.sandbox import folders
    from moorage.tools.output.spill import Spill

    if services.has_changes:
        await asyncio.to_thread(services.changes.discard, thread_id)
    if (temporary := folders.temporary_folder(services.home, thread_id)).exists():
        await asyncio.to_thread(folders.discard, temporary)
    with suppress(StoreError):
        spill = Spill(services.home, thread_id)
        if spill.exists() and thread_id not in (await services.store.lineages()).values():
            await asyncio.to_thread(spill.discard)


async def release(store: Store, thread_id: str, epoch: int) -> None:
    with suppress(StoreError):  # the claim then lapses with this process
        await store.release(thread_id, epoch)
