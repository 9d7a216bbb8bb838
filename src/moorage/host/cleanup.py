"""Deleting what has grown old in the home, or is in the store's way.

The daily sweep follows a thread's unloading, so an idle daemon never wakes for it.
"""

import asyncio
import logging
import time
from contextlib import suppress
from pathlib import Path

from moorage.files import disk
from moorage.host.services import Services
from moorage.pool.server import log as server_log
from moorage.sandbox import folders
from moorage.tools.output import room

STAMP = ".tidied"
_EVERY_SECONDS = 24 * 3600
_DRAFTS = (".*-*", "seccomp.????????")
"""The files in run/ that a killed process leaves half made: an owner's lock, and a sandbox's filter."""

log = logging.getLogger(__name__)


async def clean_up_if_due(services: Services) -> None:
    stamp = services.home / STAMP
    with suppress(OSError):
        if not stamp.exists() or _is_old(stamp):
            stamp.touch(0o600)
            await asyncio.to_thread(_delete_old_files, services.home)
            if services.has_changes:
                await services.changes.run(services.changes.prune)


def make_room(home: Path) -> bool:
    """Deletes some saved output, or else package caches that are not in use, and says whether it found any. Blocks."""
    try:
        wanted = disk.room_at(home).reserve // 4
    except OSError:
        return False
    freed, what = room.give_way(home, wanted), "saved output"
    if not freed:
        freed, what = folders.give_way(home, wanted), "package caches"
    if freed:
        log.warning("the disk is full, so %s of %s made way for the store", disk.in_units(freed), what)
    return bool(freed)


def _delete_old_files(home: Path) -> None:
    room.prune(home)
    folders.prune(home)
    server_log.prune(str(home / "logs"))
    for pattern in _DRAFTS:
        for path in (home / "run").glob(pattern):
            with suppress(OSError):
                if _is_old(path):
                    path.unlink()


def _is_old(path: Path) -> bool:
    return abs(time.time() - path.stat().st_mtime) > _EVERY_SECONDS
