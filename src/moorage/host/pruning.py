"""Choosing the threads to prune, and giving their room back."""

import asyncio
import os
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress

from msgspec import Struct

from moorage.domain.ids import now_ms
from moorage.domain.state import Summary
from moorage.files import disk
from moorage.host.services import Services
from moorage.host.thread import stored
from moorage.store.base import Census, Share, Shrinking
from moorage.tools.output.room import DIRECTORY as SPILL

_MEASURING_SECONDS = 60
_AIM = 0.98
"""Sizes are estimates, so a plan aims a little below its limit."""
_TITLE_LENGTH = 200


class Candidate(Struct, rename="camel"):
    """A thread that a plan would delete."""

    id: str
    epoch: int
    """It rises whenever the thread is loaded or changed."""
    title: str
    cwd: str
    updated_at: int
    is_archived: bool
    size: int
    """The bytes that deleting it frees. What threads share counts for the last of them."""


class Plan(Struct, rename="camel"):
    """What pruning would do now. Its threads are in the order of their last use, and its sizes are in bytes."""

    threads: list[Candidate]
    in_use: int
    """How many more it would delete, if they were not loaded or had no work."""
    size: int
    """What the store and the saved outputs take."""
    frees: int
    size_on_disk: int
    shrinks: Shrinking


async def plan(services: Services, loaded: Collection[str], age_ms: int | None, most_bytes: int | None) -> Plan:
    """Chooses the oldest threads that are past `age_ms`, and only as many as it takes to get under `most_bytes`."""
    census, lineages = await services.store.census(), await services.store.lineages()
    folders = await _saved_outputs(services)
    on_disk = await services.store.size_on_disk() + sum(folders.values())
    members: dict[str, list[str]] = defaultdict(list)
    for tenant in census.tenants:
        members[lineages.get(tenant.summary.id, tenant.summary.id)].append(tenant.summary.id)
    for name, size in folders.items():
        census.size += size
        if name in members or await services.store.deletion(name):  # any other may be an ephemeral thread's
            census.shares.append(Share(members.get(name, []), size))
    return await asyncio.to_thread(_choose, census, loaded, age_ms, most_bytes, on_disk)


async def reclaim(services: Services) -> int:
    """Frees all that deleted threads have left. Returns what the store and the saved outputs then take on disk."""
    with suppress(FileNotFoundError):
        for name in await asyncio.to_thread(os.listdir, services.home / SPILL):
            if name.isascii() and await services.store.deletion(name):
                await stored.discard_spill(services, name)
    if services.has_changes:  # another node may have deleted them
        for thread_id in await asyncio.to_thread(services.changes.threads):
            if await services.store.deletion(thread_id):
                await asyncio.to_thread(services.changes.discard, thread_id)
        await services.changes.run(services.changes.prune)
    await services.store.reclaim()
    return await services.store.size_on_disk() + sum((await _saved_outputs(services)).values())


def _choose(census: Census, loaded: Collection[str], age_ms: int | None, most_bytes: int | None, on_disk: int) -> Plan:
    # A thread and its sub-agents count as one, and those go first.
    last_used, in_use = dict[str, int](), set[str]()
    for it, _, is_held in census.tenants:
        last_used[_root(it)] = max(last_used.get(_root(it), 0), it.updated_ms)
        if is_held or it.waiting or it.id in loaded:
            in_use.add(_root(it))
    tenants = sorted(census.tenants, key=lambda it: (last_used[top := _root(it.summary)], top, -it.summary.depth))
    old = [each for each in tenants if age_ms is None or last_used[_root(each.summary)] <= now_ms() - age_ms]
    idle = [each for each in old if _root(each.summary) not in in_use]
    places = dict.fromkeys((each.summary.id for each in tenants), len(idle))
    places |= {each.summary.id: place for place, each in enumerate(idle)}
    sizes = Counter[int]()
    for users, size in census.shares:
        sizes[max((places.get(each, -1) for each in users), default=-1)] += size

    frees, chosen = census.spare + sizes[-1], list[Candidate]()

    def is_enough() -> bool:
        return most_bytes is not None and census.size - frees <= most_bytes * (_AIM if chosen else 1)

    for place, (it, epoch, _) in enumerate(idle):
        if is_enough() and not (place and _root(idle[place - 1].summary) == _root(it)):
            break
        title = (it.name or it.preview)[:_TITLE_LENGTH]
        chosen.append(Candidate(it.id, epoch, title, it.cwd, it.updated_ms // 1000, it.is_archived, sizes[place]))
        frees += sizes[place]
    return Plan(chosen, 0 if is_enough() else len(old) - len(idle), census.size, frees, on_disk, census.shrinks)


def _root(summary: Summary) -> str:
    return summary.root_id or summary.id


async def _saved_outputs(services: Services) -> dict[str, int]:
    """Gives the size of each folder of saved output, by the lineage that shares it."""
    usage = await asyncio.to_thread(disk.measure, services.home / SPILL, _MEASURING_SECONDS)
    return {name.removesuffix("/"): size for name, size in usage.sizes.items() if name.isascii()}
