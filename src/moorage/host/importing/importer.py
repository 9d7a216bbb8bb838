"""The daemon's part of an import: choosing what to read, and bringing each thread up to what a worker has read."""

import asyncio
import shutil
import tempfile
import time
from bisect import bisect_right
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from moorage.config.load import Config
from moorage.domain import events as e
from moorage.domain.commands import Recover, decide
from moorage.domain.errors import MoorageError, NotFoundError, OwnedElsewhereError, StoreError
from moorage.domain.imports import IMPORTED, is_only_imported
from moorage.domain.settings import ClientContext
from moorage.domain.state import ThreadState, apply_all, fold, summarise
from moorage.host.importing import sources
from moorage.host.importing.converting import Converted, convert_all
from moorage.host.importing.ledger import Entry, Ledger
from moorage.host.importing.sources import Agent, Source
from moorage.host.news import ThreadStatusChanged
from moorage.host.registry import ThreadRegistry
from moorage.host.thread import stored
from moorage.runtime.worker import WorkerError, in_worker
from moorage.wire.codec import valid_text

Status = Literal["imported", "updated", "unchanged", "continued", "deleted", "in_use", "skipped", "failed"]

_BATCH_FILES = 100
_BATCH_BYTES = 16 << 20
_BATCH_RESULTS = 2000
_PAGE_BYTES = 128 << 10
_STALE_SECONDS = 24 * 3600
_decode = msgspec.json.Decoder(e.Record).decode


class Result(msgspec.Struct):
    """What became of one conversation."""

    id: str
    agent: Agent
    path: str
    status: Status
    title: str | None = None
    cwd: str | None = None
    notes: list[str] = []
    """Why it failed, or what was left out of it."""


class Batch(msgspec.Struct, rename="camel"):
    """One step of an import. The next begins after `next_cursor`."""

    results: list[Result]
    total: int
    next_cursor: str | None
    homes: list[str]
    errors: list[str]


class _Run(NamedTuple):
    """What an import's first batch has found, and the arguments with which the next batch goes on from it."""

    arguments: object
    found: list[Source]
    errors: list[str]
    entries: dict[str, Entry]


class Importer:
    """Imports the conversations in a client's Codex and Claude Code homes. It lists them once for all batches."""

    def __init__(self, registry: ThreadRegistry, client: ClientContext) -> None:
        self._registry, self._client, self._store = registry, client, registry.services.store
        self._folder = registry.services.home / "imports"
        self._ledger = Ledger(self._folder, self._store.secret)
        self._under_way: _Run | None = None

    async def batch(
        self, agent: Agent | None = None, ids: Collection[str] | None = None, after: str = "", *, again: bool = False
    ) -> Batch:
        """Imports the next few conversations, of all or of those with these ids. `again` brings deleted ones back."""
        homes = {name: home for name, home in sources.homes_of(self._client).items() if agent in (None, name)}
        run, self._under_way = self._under_way, None
        try:
            if not run or run.arguments != (agent, ids, after):
                run = await asyncio.to_thread(self._list, homes, ids)
            first = bisect_right(run.found, after, key=lambda each: each.id)
            rest = run.found[first : first + _BATCH_RESULTS]
            results = await self._import(rest, run.entries, again, is_chosen=ids is not None) if rest else []
        except OSError as error:
            raise StoreError(
                f"{self._folder} cannot be used: {error.strerror}. Repair that, and import again."
            ) from None
        if changed := [each.id for each in results if each.status in ("imported", "updated")]:
            self._registry.news.publish(ThreadStatusChanged(changed[-1], "not_loaded", None))  # lists are read anew
        cursor = max(each.id for each in results) if first + len(results) < len(run.found) else None
        self._under_way = run._replace(arguments=(agent, ids, cursor)) if cursor else None
        shown = [valid_text(str(each)) for each in homes.values()]
        return Batch(results, len(run.found), cursor, shown, [*map(valid_text, run.errors)])

    async def offers(self, most: int, since_ns: int) -> list[Result]:
        """Describes the latest of Claude Code's conversations that have something new, and imports none."""
        found, _ = await asyncio.to_thread(sources.find, {"claude-code": sources.homes_of(self._client)["claude-code"]})
        known = {(each.id, each.stamp) for each in (await asyncio.to_thread(self._ledger.read)).values()}
        new = (each for each in found if (each.id, each.stamp) not in known and each.changed_ns >= since_ns)
        wanted = sorted(new, key=lambda each: -each.changed_ns)[:most]
        async with self._reading(wanted) as pairs:
            return [
                replace(_result(source, "skipped"), title=read.title, cwd=read.cwd)
                for source, read in pairs
                if not isinstance(read, str) and read.turns
            ]

    def _list(self, homes: dict[Agent, Path], ids: Collection[str] | None) -> _Run:
        found, errors = sources.find(homes)
        found = [each for each in found if ids is None or each.id in ids]
        return _Run(None, found, errors, self._ledger.read() if found else {})

    async def _import(
        self, rest: list[Source], entries: dict[str, Entry], again: bool, *, is_chosen: bool
    ) -> list[Result]:
        results, wanted, size = list[Result](), list[Source](), 0
        for source in rest:
            entry = entries.get(source.id)
            if entry and entry.stamp == source.stamp and not again and not (is_chosen and entry.status == "skipped"):
                is_kept = entry.status in ("imported", "updated", "unchanged")
                results.append(_result(source, "unchanged" if is_kept else msgspec.convert(entry.status, Status)))
            elif wanted and (len(wanted) == _BATCH_FILES or size + source.size > _BATCH_BYTES):
                break
            else:
                wanted.append(source)
                size += source.size
        config = Config(self._registry.services.home, self._client)
        async with self._reading(wanted) as pairs:
            for source, read in pairs:
                if isinstance(read, str):
                    results.append(_result(source, "failed", read))
                    continue
                entry = entries.get(source.id)
                entry = None if entry and entry.status == "skipped" else entry
                if not read.turns or (read.is_sub_agents and not is_chosen):
                    result = _result(source, "skipped")
                else:
                    result = await self._settle(source, read, entry, config, again)
                if result.status not in ("failed", "in_use") and not (entry and result.status == "skipped"):
                    entry = Entry(source.id, source.stamp, result.status, read.name, source.is_archived)
                    await asyncio.to_thread(self._ledger.add, entry)
                results.append(replace(result, title=read.title, cwd=read.cwd or None))
        return results

    @asynccontextmanager
    async def _reading(self, wanted: list[Source]) -> AsyncIterator[list[tuple[Source, Converted | str]]]:
        """Has a worker read the conversations. Their records can be taken until the block ends."""
        if not wanted:
            yield []
            return
        folder = await asyncio.to_thread(self._scratch)
        try:
            yield list(zip(wanted, await _converted(wanted, folder), strict=True))
        finally:
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

    def _scratch(self) -> str:
        """Makes a folder for a worker's files, and removes those that a crash has left."""
        self._folder.mkdir(0o700, exist_ok=True)
        for each in self._folder.glob("tmp*"):
            with suppress(OSError):
                if each.stat().st_mtime < time.time() - _STALE_SECONDS:
                    shutil.rmtree(each)
        return tempfile.mkdtemp(dir=self._folder)

    async def _settle(
        self, source: Source, read: Converted, entry: Entry | None, config: Config, again: bool
    ) -> Result:
        if await self._registry.settled(source.id):
            return _result(source, "in_use")
        try:
            status = await self._registry.begin_transit(source.id, self._write(source, read, entry, config, again))
        except OwnedElsewhereError:
            return _result(source, "in_use")
        except (MoorageError, msgspec.DecodeError) as error:
            return _result(source, "failed", str(error))
        return _result(source, status, *(read.warnings if status in ("imported", "updated") else ()))

    async def _write(self, source: Source, read: Converted, entry: Entry | None, config: Config, again: bool) -> Status:
        """Makes the thread, or claims it, and gives it the turns that it lacks. This is the work of a transit."""
        store, state = self._store, None
        try:
            epoch = await store.claim(source.id)
        except NotFoundError:
            if not again and (entry or await store.deletion(source.id)):
                return "deleted"
            settings = config.moved(config.defaults, read.cwd or self._client.cwd)
            first = [e.Record(1, read.created_ms, e.ThreadCreated(settings, read.client, request_digest=IMPORTED))]
            state, entry = fold(source.id, first), None
            epoch = await store.create(summarise(state), first)
        try:
            state = state or await stored.load(store, source.id)
            if not is_only_imported(state):
                return "unchanged" if _shared(state, read) == len(read.turns) else "continued"
            seq = state.seq
            await self._catch_up(epoch, state, read, _labels(state, source, read, entry), is_listed=bool(entry))
            return "unchanged" if state.seq == seq else "updated" if entry else "imported"
        finally:
            await stored.release(store, source.id, epoch)

    async def _catch_up(
        self, epoch: int, state: ThreadState, read: Converted, labels: list[e.Event], *, is_listed: bool
    ) -> None:
        """Reverts the turns that differ, as after a crash in an import, and adds the rest in small commits."""

        async def commit(records: list[e.Record], is_whole: bool) -> None:
            if records := [replace(each, seq=seq) for seq, each in enumerate(records, state.seq + 1)]:
                summary = replace(summarise(state, records), has_turns=is_listed or is_whole)
                await self._store.append(epoch, summary, records)
                apply_all(state, records)

        def timeless(events: list[e.Event]) -> list[e.Record]:
            return [e.Record(0, state.updated_ms, each) for each in events]

        shared = _shared(state, read)
        offset, end = read.offsets[shared], read.offsets[-1]
        reverts: list[e.Event] = [e.TurnsReverted(each) for each in list(state.turns)[shared : shared + 1]]
        await commit(timeless(decide(state, Recover()) + reverts), offset == end)
        while offset < end:
            page, offset = await asyncio.to_thread(_page, read.path, offset)
            await commit(page, offset == end)
        await commit(timeless(labels), True)


async def _converted(wanted: list[Source], folder: str) -> list[Converted | str]:
    try:
        return await in_worker(convert_all, wanted, folder)
    except WorkerError as error:
        if len(wanted) == 1:
            return [f"It could not be read: {error}."]
        return [read for each in wanted for read in await _converted([each], folder)]  # so that only one fails


def _shared(state: ThreadState, read: Converted) -> int:
    """Counts the first turns that the thread has whole, and as the conversation has them now."""
    own = ((turn.id, len(turn.places), turn.outcome) for turn in state.turns.values())
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(own, read.turns, strict=False))))


def _labels(state: ThreadState, source: Source, read: Converted, last: Entry | None) -> list[e.Event]:
    """Gives the thread the conversation's name and its place in the archive, unless the user has changed them here."""
    last, events = last or Entry(source.id), list[e.Event]()
    if read.name and last.name == state.name != read.name:
        events.append(e.ThreadNamed(read.name))
    if last.is_archived == state.is_archived != source.is_archived:
        events.append(e.ThreadArchived(source.is_archived))
    return events


def _page(path: str, offset: int) -> tuple[list[e.Record], int]:
    with open(path, "rb") as file:
        file.seek(offset)
        return [_decode(line) for line in file.readlines(_PAGE_BYTES)], file.tell()


def _result(source: Source, status: Status, *notes: str) -> Result:
    return Result(source.id, source.agent, valid_text(source.path), status, notes=[*map(valid_text, notes)])
