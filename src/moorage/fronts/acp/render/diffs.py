"""A patch's stored changes as the old and new texts that editors compare."""

import re
from collections.abc import Iterator

from moorage.domain.items import FileChange
from moorage.wire.mcp import JsonObject

_HEADER = re.compile(r"^@@ -\S+ \+(\d+)\S* @@\n", re.M)
_NO_NEWLINE = "\n\\ No newline at end of file\n"


def diffs(change: FileChange) -> list[JsonObject]:
    """Shows an added or deleted file whole, and a changed one as an excerpt for each hunk."""
    texts: list[tuple[str | None, str]]
    if change.kind == "update":
        texts = [(_side(rows, "-"), _side(rows, "+")) for _, rows in _hunks(change.diff)]
    else:
        texts = [(None, change.diff) if change.kind == "add" else (change.diff, "")]
    return [{"type": "diff", "path": change.path, "oldText": old, "newText": new} for old, new in texts]


def location(change: FileChange) -> JsonObject:
    """Finds the first line that differs, in the file as the patch leaves it."""
    shown: JsonObject = {"path": change.moved_to or change.path}
    if change.kind == "update" and (first := next(_hunks(change.diff), None)):
        start, rows = first
        shown["line"] = max(start, 1) + next((n for n, row in enumerate(rows) if not row.startswith(" ")), 0)
    return shown


def _hunks(diff: str) -> Iterator[tuple[int, list[str]]]:
    """Yields each hunk's first line and rows. A row has its mark, and its line ending if the file has one there."""
    _, *parts = _HEADER.split(diff)
    for start, body in zip(parts[::2], parts[1::2], strict=True):
        yield int(start), [row for piece in body.split(_NO_NEWLINE) for row in re.findall(r"[^\n]+\n?", piece)]


def _side(rows: list[str], mark: str) -> str:
    return "".join(row[1:] for row in rows if row[0] in (" ", mark))
