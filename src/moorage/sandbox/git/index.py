"""Finds the submodules in git's index. The writer imports this, so it imports next to nothing.

`git status` enters each of them and obeys its config. A command can make a repository in the workspace, so it must not
also enter that into the index.
"""

import struct

_KIND, _SUBMODULE, _DIRECTORY = 0o170000, 0o160000, 0o040000
_EXTENDED, _LENGTH = 0x4000, 0xFFF
_PLAIN_EXTENSIONS = (b"TREE", b"REUC", b"UNTR", b"FSMN")


def submodules(index: bytes, hash_size: int) -> set[bytes] | None:
    """The paths of the submodules, or None if git might find further entries, as in a split or sparse index."""
    try:
        return _read(index[:-hash_size], hash_size)
    except (struct.error, ValueError, IndexError):
        return None


def _read(body: bytes, hash_size: int) -> set[bytes] | None:
    magic, version, count = struct.unpack_from("!4sII", body)
    # Git looks for EOIE from the end, and then reads from the offsets that it is given.
    if magic != b"DIRC" or version not in (2, 3, 4) or body[-32:-28] == b"EOIE":
        return None
    head, found, path, at = struct.Struct(f"!24xI{12 + hash_size}xH"), set(), b"", 12
    for _ in range(count):
        mode, flags = head.unpack_from(body, at)
        start, kept = at + head.size + (2 if flags & _EXTENDED else 0), b""
        if version == 4:  # it gives how much of the previous path to drop
            dropped, start = _number(body, start)
            kept = path[: max(len(path) - dropped, 0)]
        end = body.index(0, start)
        path, at = kept + body[start:end], end + 1 if version == 4 else at + ((end - at + 8) & ~7)
        if flags & _LENGTH != min(len(path), _LENGTH) or mode & _KIND == _DIRECTORY:
            return None
        if mode & _KIND == _SUBMODULE:
            found.add(path)
    while at < len(body):
        name, size = struct.unpack_from("!4sI", body, at)
        if name not in _PLAIN_EXTENSIONS:
            return None
        at += 8 + size
    return found


def _number(body: bytes, start: int) -> tuple[int, int]:
    """Reads a number of varying length, and gives the offset after it too."""
    value = -1
    for at in range(start, start + 4):
        value = (value + 1) << 7 | body[at] & 0x7F
        if body[at] < 0x80:
            return value, at + 1
    raise ValueError
