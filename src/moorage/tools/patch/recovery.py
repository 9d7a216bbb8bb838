"""Settling a patch whose writer was killed, and saying what became of it. All of this blocks."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePath

from moorage.domain.items import OUTCOME_UNKNOWN, PatchOutcome, PatchRun, PatchTrace
from moorage.tools.patch import disk
from moorage.tools.patch.operations import PatchError
from moorage.tools.patch.record import Begun, BusyError, Record, Records, Settled, Swapped
from moorage.tools.patch.site import Site
from moorage.wire.codec import valid_text

_LOCK_SECONDS = 10
_STOPPED = "moorage was stopped in the middle of this patch"


def settle(records: Records, path: Path) -> bool:
    """Completes or rolls back the patch of a record, and returns False if the file holds none.

    Raises BusyError if the patch is still being written, and OSError.
    """
    with Record(records, path.suffix[1:]) as record:
        record.take_over(path, (), 0)
        return bool(_settled(record))


def outcome(records: Records, item: PatchRun, trace: PatchTrace) -> PatchOutcome:
    """Settles the patch of an item that was left open. Raises OSError if its record cannot be read."""
    paths = sorted({path for each in item.changes for path in (each.path, each.moved_to) if path})
    above = map(os.fsencode, PurePath(paths[0]).parents) if records.is_copied else ()
    with Record(records, trace.token) as record:
        try:
            record.take_over(next(records.directory.glob(f"*.{trace.token}"), None), above, _LOCK_SECONDS)
        except BusyError:
            return PatchOutcome(
                "failed", f"{OUTCOME_UNKNOWN} Another process may still be writing it. {_spares(trace)}"
            )
        if not (found := _settled(record)):
            return _without_record(paths, trace)
        site, begun, faults = found
        changed = _changed(begun.entries[number].name for number in site.changed() if number not in faults)
        rest = changed + "".join(f"\n{faults[number]}." for number in sorted(faults))
        if record.stage(Swapped):
            return PatchOutcome("completed", f"{begun.summary}{_STOPPED}, and has since completed it.{rest}")
        but = ", except as follows" if rest else ". Every file is as it was before, so the patch can be sent again"
        return PatchOutcome(
            "failed", f"The patch was not applied: {_STOPPED}, and has since rolled it back{but}.{rest}"
        )


def _settled(record: Record) -> tuple[Site, Begun, dict[int, str]] | None:
    if not (begun := record.stage(Begun)):
        return None
    site, count = Site(record, begun), len(begun.entries)
    if settled := record.stage(Settled):
        return site, begun, settled.faults
    if record.stage(Swapped):
        faults = site.tidy(range(count))
    else:
        # If the copy is gone, another node has had the thread, and its model may have built on the files as they are.
        faults = site.roll_back(count, may_restore=record.has_copy or not begun.copy_in)
    with suppress(OSError):  # then the work is repeated
        record.add(Settled(faults))
    return site, begun, faults


def _without_record(paths: list[str], trace: PatchTrace) -> PatchOutcome:
    """Judges by the files alone, and changes none. The patch had not begun, or its record is on another machine."""
    patched: list[str] = []
    unpatched: list[str] = []
    changed: list[str] = []
    for path, before, after in zip(paths, trace.before, trace.after, strict=True):
        try:
            found = disk.read(path, path)
            now = disk.digest(path, found.data if found else None)
        except PatchError:
            now = ""
        if now not in (before, after):
            changed.append(path)
        elif before != after:
            (patched if now == after else unpatched).append(path)
    if unpatched and not patched:
        lead = f"The patch was not applied: {_STOPPED}, and no file has its changes."
        return PatchOutcome("failed", lead + _changed(changed))
    if not unpatched and not changed:
        return PatchOutcome("completed", f"Success. {_STOPPED}, but every file has its changes.")
    lead = f"{OUTCOME_UNKNOWN} This machine has no record of the patch, and has touched nothing. {_spares(trace)}"
    return PatchOutcome("failed", lead + _listed("These files have the patch:", patched) + _changed(changed))


def _spares(trace: PatchTrace) -> str:
    return f"Temporary files named .moorage-{trace.token}* may lie beside its files."


def _changed(names: Iterable[str]) -> str:
    return _listed("These files have changed since, and were left alone. Read them before you go on:", names)


def _listed(heading: str, names: Iterable[str]) -> str:
    rows = "".join(f"\n  {valid_text(name)}" for name in names)
    return rows and f"\n{heading}{rows}"
