"""The folders of the home that confined commands may write: a thread's temporary one, and a project's caches."""

import os
import shutil
import stat
import time
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

TEMPORARY, CACHES = "tmp", "package-caches"
KEEP_TEMPORARY_SECONDS = 7 * 24 * 3600
KEEP_CACHES_SECONDS = 30 * 24 * 3600
MAX_CACHE_BYTES = 10 << 30
IN_USE_SECONDS = 3600

_DISCARDED = ".discarded-"


def temporary_folder(home: Path, thread_id: str) -> Path:
    # The name is short, since the path of a socket inside it can have only 107 bytes.
    return home / TEMPORARY / blake2b(thread_id.encode(), digest_size=6).hexdigest()


def cache_folder(home: Path, project: Path) -> Path:
    return home / CACHES / blake2b(os.fsencode(project), digest_size=12).hexdigest()


def use(folder: str) -> None:
    """Makes a folder, or marks it as used just now. Raises OSError."""
    try:
        os.utime(folder)
    except FileNotFoundError:
        os.makedirs(folder, 0o700, exist_ok=True)


def prune(home: Path) -> None:
    """Deletes the folders that nothing has used for long, and then the least used caches that are over the total."""
    for age, folder in _by_age(home / TEMPORARY):
        if age > KEEP_TEMPORARY_SECONDS:
            discard(folder)
    total = 0
    for age, folder in _by_age(home / CACHES):
        size = 0 if age > KEEP_CACHES_SECONDS else _size(folder)
        if age > KEEP_CACHES_SECONDS or (total + size > MAX_CACHE_BYTES and age > IN_USE_SECONDS):
            discard(folder)
        else:
            total += size


def give_way(home: Path, wanted: int) -> int:
    """Frees `wanted` bytes of the least used caches, but none that is in use, and returns how many it could."""
    freed = 0
    for age, folder in reversed(_by_age(home / CACHES)):
        if freed < wanted and age > IN_USE_SECONDS:
            size = _size(folder)
            discard(folder)
            freed += 0 if folder.exists() else size
    return freed


def discard(folder: Path) -> None:
    """Deletes a folder, and blocks meanwhile. It is renamed first, so that no command finds half a cache."""
    with suppress(OSError, RecursionError):
        aside = folder.rename(folder.with_name(_DISCARDED + os.urandom(6).hex()))
        for _, _, _, fd in os.fwalk(aside):
            with suppress(OSError):
                os.fchmod(fd, stat.S_IRWXU)  # go makes its modules read-only
        shutil.rmtree(aside, ignore_errors=True)


def _by_age(parent: Path) -> list[tuple[float, Path]]:
    found = []
    with suppress(OSError):
        for folder in parent.iterdir():
            with suppress(OSError):
                is_left_over = folder.name.startswith(_DISCARDED)
                found.append((float("inf") if is_left_over else abs(time.time() - folder.lstat().st_mtime), folder))
    return sorted(found)


def _size(folder: Path) -> int:
    size = 0
    with suppress(OSError, RecursionError):
        for _, _, files, fd in os.fwalk(folder):
            for name in files:
                with suppress(OSError):
                    size += os.lstat(name, dir_fd=fd).st_blocks * 512
    return size
