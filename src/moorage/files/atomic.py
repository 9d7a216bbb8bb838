"""Changing a file: a reader sees the old file or the new one, and two writers take turns."""

import errno
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from moorage.domain.errors import ConfigError
from moorage.home import try_lock

_LOCK_SECONDS = 10
_PRIVATE = 0o600


def rewrite(path: Path, content: Callable[[], bytes], *, is_secret: bool = False, lock_in: Path | None = None) -> None:
    """Blocks. `content` runs under the lock, and if it raises, nothing is written. A link at `path` stays a link.

    The lock's file stays behind, so `lock_in` keeps it out of a directory that is not moorage's.
    """
    deadline = time.monotonic() + _LOCK_SECONDS
    try:
        while (lock := try_lock(str((lock_in or path.parent) / f".{path.stem}.lock"))) is None:
            if time.monotonic() > deadline:
                raise ConfigError(f"{path} is locked by another process. Try again.")
            time.sleep(0.01)
        try:
            _replace(Path(os.path.realpath(path)), content(), is_secret)
        finally:
            os.close(lock)
    except OSError as error:
        is_denied = error.errno in (errno.EACCES, errno.EPERM, errno.EROFS)
        fix = "Make it and its directory writable." if is_denied else "Check that its disk has room."
        raise ConfigError(f"{path} cannot be written: {error.strerror}. {fix}") from None
    except UnicodeError:
        raise ConfigError(f"{path} cannot be written: a name or a value is not valid text. Change it.") from None


def _replace(path: Path, data: bytes, is_secret: bool) -> None:
    earlier = path.stat() if path.exists() and not is_secret else None
    if earlier and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "it is read-only")
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, _PRIVATE)) as file:
            file.write(data)
            file.flush()
            if earlier:
                with suppress(PermissionError):
                    os.fchown(file.fileno(), earlier.st_uid, earlier.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(earlier.st_mode))
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
