"""When a file was made, which Python's own `os.stat` does not say on Linux."""

import ctypes
import os
import struct
from contextlib import suppress

_statx = getattr(ctypes.CDLL(None), "statx", None)
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
_STATX = struct.Struct("=I76xqI164x")
"""Of `struct statx`, the mask of the fields that were filled in, and the time of birth."""
_LAG_SECONDS = 0.02
"""Files are stamped by a clock that is up to one tick behind."""


def is_older(path: str | bytes, when: float) -> bool:
    """Whether a file was surely made before a `time.time`. A move keeps its age, and some file systems keep none."""
    if _statx is None:
        with suppress(OSError):
            return getattr(os.lstat(path), "st_birthtime", when) < when - _LAG_SECONDS
        return False
    status = ctypes.create_string_buffer(_STATX.size)
    _statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, status)  # a failure fills in nothing
    filled, seconds, nanoseconds = _STATX.unpack(status.raw)
    return bool(filled & _STATX_BTIME and seconds + nanoseconds / 1e9 < when - _LAG_SECONDS)
