"""Opening a database whose path is longer than the 512 bytes that SQLite allows.

/proc/self/fd gives any directory a short name, but SQLite resolves links before it opens a file. So this registers
a copy of its default file system that takes names as they are.
"""

import _sqlite3
import ctypes
import os
from functools import cache
from pathlib import Path

from moorage.domain.errors import StoreError

_NAME = "moorage-unresolved"
_FullPathname = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int, ctypes.c_void_p)


class _Vfs(ctypes.Structure):
    """sqlite3_vfs at version 3, whose layout is part of SQLite's stable interface."""

    _fields_ = (
        ("version_and_sizes", ctypes.c_int * 3),
        ("next", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("before", ctypes.c_void_p * 4),
        ("full_pathname", _FullPathname),
        ("after", ctypes.c_void_p * 12),
    )


@cache
def short_uri(path: Path) -> str:
    """Gives a short URI for a long path. Its descriptor stays open for the life of the process."""
    if not os.path.isdir("/proc/self/fd") or _register() is None:
        raise StoreError(f"SQLite cannot open a path as long as {path} here. Set MOORAGE_HOME to a shorter one.")
    return f"file:/proc/self/fd/{os.open(path.parent, os.O_RDONLY)}/{path.name}?vfs={_NAME}"


@cache
def _register() -> _Vfs | None:
    """Registers the file system with SQLite. The cache keeps the structure alive."""
    library = ctypes.CDLL(getattr(_sqlite3, "__file__", None))
    if not hasattr(library, "sqlite3_vfs_register"):
        return None
    library.sqlite3_vfs_find.restype = ctypes.POINTER(_Vfs)
    vfs = _Vfs.from_buffer_copy(library.sqlite3_vfs_find(None).contents)
    vfs.version_and_sizes[0] = 3
    vfs.name, vfs.full_pathname = _NAME.encode(), _FullPathname(_copy_name)
    library.sqlite3_vfs_register(ctypes.byref(vfs), 0)
    return vfs


def _copy_name(vfs: int, name: bytes, room: int, out: int) -> int:
    ctypes.memmove(out, name[: room - 1] + b"\0", min(len(name) + 1, room))
    return 0
