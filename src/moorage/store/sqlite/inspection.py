"""What must be known before SQLite opens the store, since opening it can change it.

SQLite moves the write-ahead log into the file when it closes it, and takes a log with a bad header for an empty one.
"""

import os
import sqlite3
import struct
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

from moorage.domain.errors import StoreError
from moorage.store.sqlite.schema import check_known
from moorage.store.sqlite.worker import connect, damaged

_LOG_HEADER = 32
_FRAME_HEADER = 24
_VERSION_AT = 60
_BYTE_ORDERS = {b"\x37\x7f\x06\x82": "<", b"\x37\x7f\x06\x83": ">"}


def inspect(path: Path, *, only_reads: bool = False) -> None:
    """Checks that SQLite may open the store, and otherwise raises StoreError, having written nothing."""
    if not path.exists():
        return
    log = Path(f"{path.resolve()}-wal")
    for each in (path, log, Path(f"{path.resolve()}-shm")):
        if not only_reads and not os.access(each, os.R_OK | os.W_OK) and each.exists():
            raise StoreError(f"The thread store {each} cannot be written. Make it and its disk writable, then retry.")
    # Other faults are for the real opening to find: this look ignores the log, which may make them good.
    with suppress(sqlite3.Error), closing(connect(path, immutable=True)) as database:
        check_known(database.execute("PRAGMA user_version").fetchone()[0], path)
    with suppress(FileNotFoundError), log.open("rb", buffering=0) as file:
        _inspect_log(file, path)


def _inspect_log(file: BinaryIO, path: Path) -> None:
    header = file.read(_LOG_HEADER)
    if len(header) < _LOG_HEADER or not any(header):  # as a full disk or a power cut leaves it, before any commit
        return
    if not _is_sound(header) and file.seek(0) == 0 and file.read(_LOG_HEADER) == header:  # not caught mid-write
        raise StoreError(
            f"{file.name}, which holds the latest changes to the thread store, is damaged. Restore the store from a "
            "backup, or move that file aside to go on without those changes."
        )
    if path.stat().st_size == 0:
        raise damaged(path, "it is empty, though its write-ahead log is not")
    page_size, salts = int.from_bytes(header[8:12]), header[16:24]
    file.seek(place := _LOG_HEADER)
    while (frame := file.read(_FRAME_HEADER + _VERSION_AT + 4))[8:16] == salts:
        if int.from_bytes(frame[:4]) == 1 and _is_first_page(page := frame[_FRAME_HEADER:]):
            check_known(int.from_bytes(page[_VERSION_AT:]), path)
        file.seek(place := place + _FRAME_HEADER + page_size)


def _is_first_page(page: bytes) -> bool:
    return page.startswith(b"SQLite format 3\0")


def _is_sound(header: bytes) -> bool:
    if (order := _BYTE_ORDERS.get(header[:4])) is None:
        return False
    first = second = 0
    for one, other in struct.iter_unpack(f"{order}II", header[:24]):
        first = (first + one + second) & 0xFFFFFFFF
        second = (second + other + first) & 0xFFFFFFFF
    return struct.pack(">II", first, second) == header[24:]
