"""Changing a file: a reader sees the old file or the new one, and two writers take turns."""

import errno
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from moorage.domain.errors import ConfigError
from moorage.files.disk import why_full
from moorage.home import try_lock
from moorage.runtime.clock import clock

_LOCK_SECONDS = 10
_PRIVATE = 0o600


def rewrite(path: Path, content: Callable[[], bytes], *, is_secret: bool = False, lock_in: Path | None = None) -> None:
    """Replaces a file with what `content` gives, under a lock. It blocks, and raises ConfigError.

    If `content` raises, nothing is written. A link at `path` stays a link.
    The lock's file stays behind, so `lock_in` keeps it out of a directory that is not moorage's.
    """
    deadline = clock.now() + _LOCK_SECONDS
    try:
        while (lock := try_lock(str((lock_in or path.parent) / f".{path.stem}.lock"))) is None:
            if clock.now() > deadline:
                raise ConfigError(f"{path} is locked by another process. Try again.")
            time.sleep(0.01)
        try:
            real, data = Path(os.path.realpath(path)), content()
            earlier = real.stat() if real.exists() and not is_secret else None
            if earlier and not os.access(real, os.W_OK):
                raise PermissionError(errno.EACCES, "it is read-only")
            write_atomically(real, data, like=earlier)
        finally:
            os.close(lock)
    except OSError as error:
        is_denied = error.errno in (errno.EACCES, errno.EPERM, errno.EROFS)
        fix = "Make it and its directory writable." if is_denied else "Check that its disk has room."
        raise ConfigError(f"{path} cannot be written: {error.strerror}.{why_full(path.parent)} {fix}") from None
    except UnicodeError:
        raise ConfigError(f"{path} cannot be written: a name or a value is not valid text. Change it.") from None


def write_atomically(path: Path, data: bytes, *, like: os.stat_result | None = None) -> None:
    """Puts a whole new file at `path`, private to its user unless it takes the owner and mode of `like`.

    It blocks until the data is on the disk, and raises OSError. The caller keeps other writers out.
    """
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, _PRIVATE)) as file:
            file.write(data)
            file.flush()
            if like:
                with suppress(PermissionError):
                    os.fchown(file.fileno(), like.st_uid, like.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(like.st_mode))
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
