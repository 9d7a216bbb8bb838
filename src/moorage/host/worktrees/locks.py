"""Locks by name, which hold between the tasks of a process and between the processes of a home."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from hashlib import blake2b
from pathlib import Path

from moorage.domain.errors import InvalidInputError
from moorage.home import try_lock

_POLL_SECONDS = 0.02


@asynccontextmanager
async def locked(home: Path, what: str, seconds: float = 900) -> AsyncIterator[None]:
    """Holds the lock of this name, which leaves no file behind. Raises InvalidInputError after `seconds`."""
    path = f"{home}/run/worktree-{blake2b(os.fsencode(what), digest_size=12).hexdigest()}.lock"
    try:
        async with asyncio.timeout(seconds):
            while (fd := _take(path)) is None:
                await asyncio.sleep(_POLL_SECONDS)
    except TimeoutError:
        raise InvalidInputError(f"Another thread has been busy with {what} for {seconds:g} s. Try again.") from None
    except OSError as error:
        raise InvalidInputError(f"{path} cannot be made: {error.strerror}. Check its disk.") from None
    try:
        yield
    finally:
        with suppress(OSError):
            os.unlink(path)
        os.close(fd)


def _take(path: str) -> int | None:
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    if (fd := try_lock(path)) is not None and not os.fstat(fd).st_nlink:  # its last holder has just deleted it
        os.close(fd)
        return None
    return fd
