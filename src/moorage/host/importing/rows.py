"""Reading files of JSON lines, which may be compressed, half written or damaged."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

LONGEST_LINE = 256 << 20

Row = dict[str, Any]


class Rows:
    """Reads rows, and counts the lines that it has to leave out."""

    def __init__(self) -> None:
        self.damaged = 0

    def of(self, path: str) -> Iterator[Row]:
        """Raises OSError."""
        with (zstd.open if path.endswith(".zst") else open)(path, "rb") as file:
            try:
                while line := file.readline(LONGEST_LINE):
                    while len(line) == LONGEST_LINE and not line.endswith(b"\n"):
                        line = file.readline(LONGEST_LINE) or b"?"
                    with self.forgiving():
                        if line.strip():
                            yield _row(line)
            except (EOFError, zstd.ZstdError):
                self.damaged += 1

    @contextmanager
    def forgiving(self) -> Iterator[None]:
        """Counts a row as damaged if it does not have the shape that the code within expects."""
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            self.damaged += 1


def _row(line: bytes) -> Row:
    try:
        return msgspec.json.decode(line, type=Row)
    except ValueError:  # JavaScript writes half of a surrogate pair where it has cut a text
        value = json.loads(line.decode("utf-8-sig", "replace").lstrip("\0"))
        return msgspec.json.decode(json.dumps(value, ensure_ascii=False).encode(errors="replace"), type=Row)
