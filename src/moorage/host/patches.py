"""Recovering the patches that a killed process was writing. `tools/patch/record.py` describes their records."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from moorage.domain.commands import Recover
from moorage.domain.items import OUTCOME_UNKNOWN, PatchOutcome, PatchRun
from moorage.domain.state import ThreadState
from moorage.store.base import Store

if TYPE_CHECKING:
    from moorage.tools.patch.record import Records

log = logging.getLogger(__name__)

_EPHEMERAL = "ephemeral"
_KEEP_SECONDS = 30 * 24 * 3600
_SETTLE_SECONDS = 30
_BEGIN_SECONDS = 60
"""How long a record may be empty, since its writer makes the file before it can lock it."""


class Patches:
    """The home's records of patches. Each lasts from before its first write until the thread's log has the outcome.

    The code that reads records is imported only if there is one, since a daemon that serves the hub does without.
    """

    def __init__(self, home: Path, store: Store) -> None:
        self._directory, self._store = home / "patches", store
        self._settled: set[str] = set()
        self._sweeping = asyncio.Lock()
        self.is_clustered = False

    def records(self, state: ThreadState) -> Records:
        return self._records(_owner(state))

    def unowned(self) -> Records:
        """For a write that is in no thread's log. Its record goes as soon as it is settled."""
        return self._records(_EPHEMERAL)

    async def sweep(self) -> None:
        """Settles the files of every patch whose writer is gone, since its own thread may never be loaded again."""
        if self._unsettled():
            with suppress(TimeoutError):
                async with asyncio.timeout(_SETTLE_SECONDS), self._sweeping:
                    self._settled |= await asyncio.to_thread(self._sweep, self._unsettled())

    async def recovery(self, state: ThreadState) -> Recover:
        """Settles the patch that a thread's last owner left open, and gives the command that closes its turn."""
        outcomes = {}
        for item in [each for each in state.open_items.values() if isinstance(each, PatchRun)]:
            if not item.changes:
                outcomes[item.id] = PatchOutcome("failed", "The patch was not applied: it was found to be faulty.")
            elif item.trace and (not self.is_clustered or os.path.isdir(state.settings.cwd)):
                from moorage.tools.patch.recovery import outcome

                try:
                    work = asyncio.to_thread(outcome, self.records(state), item, item.trace)
                    outcomes[item.id] = await asyncio.wait_for(work, _SETTLE_SECONDS)
                except OSError as error:  # which includes running out of time
                    log.warning("a patch of thread %s cannot be recovered: %r", state.id, error)
        return Recover(outcomes)

    def forget(self, state: ThreadState, item: PatchRun) -> None:
        """Removes the record of a patch whose item has been completed, unless it may still be needed."""
        if item.trace and not item.output.startswith(OUTCOME_UNKNOWN):
            self._remove(f"{_owner(state)}.{item.trace.token}")

    async def discard(self, thread_id: str) -> None:
        """Settles the patches of a thread that has been deleted, and removes their records."""
        await self.sweep()
        for name in [each for each in self._settled if each.startswith(f"{thread_id}.")]:
            self._remove(name)

    def _records(self, owner: str) -> Records:
        from moorage.tools.patch.record import Records

        return Records(self._directory, self._store.secret, owner, self.is_clustered and owner != _EPHEMERAL)

    def _unsettled(self) -> set[str]:
        try:
            return set(os.listdir(self._directory)) - self._settled
        except OSError:
            return set()

    def _sweep(self, names: set[str]) -> set[str]:
        """Returns the names of the records that are settled, and wait for their threads."""
        from moorage.tools.patch.record import BusyError
        from moorage.tools.patch.recovery import settle

        waiting = set()
        for name in names:
            path, owner = self._directory / name, name.rpartition(".")[0]
            try:
                age = time.time() - path.stat().st_mtime
                if not settle(self._records(owner), path):
                    if age > _BEGIN_SECONDS:
                        path.unlink()
                elif owner == _EPHEMERAL or age > _KEEP_SECONDS:
                    path.unlink()
                else:
                    waiting.add(name)
            except (BusyError, FileNotFoundError):
                pass  # its writer is alive, or has just finished
            except OSError as error:
                log.warning("the patch that %s records cannot be recovered: %s", path, error)
        return waiting

    def _remove(self, name: str) -> None:
        self._settled.discard(name)
        with suppress(OSError):
            os.unlink(self._directory / name)


def _owner(state: ThreadState) -> str:
    return _EPHEMERAL if state.is_ephemeral else state.id
