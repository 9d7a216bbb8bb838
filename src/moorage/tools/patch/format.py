"""The patch language: text in, a `Patch` out."""

import re

from moorage.tools.patch.invocation import from_shell
from moorage.tools.patch.operations import (
    MAX_FILES,
    MAX_HUNKS,
    MAX_PATCH_CHARACTERS,
    MAX_PATH_CHARACTERS,
    Hunk,
    Operation,
    Patch,
    PatchError,
    clip,
)

__all__ = ["GUIDE", "Patch", "PatchError", "fault_in_path", "from_shell", "parse"]

GUIDE = """\
Create, edit, move and delete files. If any part of the patch fails, no file changes.

*** Begin Patch
*** Add File: notes/todo.txt
+Each line of a new file starts with a plus.
*** Update File: src/shop.py
*** Move to: src/cart.py
@@ def total(items):
     prices = [item.price for item in items]
-    return max(prices)
+    return sum(prices)
*** Delete File: old.txt
*** End Patch

Paths are relative to the working directory. Name each file once. "Move to" is optional.
Start each hunk with @@ and give hunks in file order, with no line numbers. In a hunk, a line starts with a space \
(kept), - (removed) or + (added). Copy kept and removed lines from the file, with about three kept lines on each side.
A hunk must fit in only one place. If its lines repeat, keep more of them, put the first line of its function or class \
after the @@, or follow the hunk with "*** End of File". A bare @@ with only + lines adds to the end of the file."""

_BEGIN = re.compile(r"\*\*\* ?Begin Patch(?: \*\*\*)?", re.I)
_END = re.compile(r"\*\*\* ?End Patch(?: \*\*\*)?", re.I)
_END_OF_FILE = re.compile(r"\*\*\* ?End of File(?: \*\*\*)?", re.I)
_FILE = re.compile(r"\*\*\* ?(Add|Update|Delete) File:(.*)", re.I | re.A)
_MOVE = re.compile(r"\*\*\* ?Move to:(.*)", re.I)
_RANGES = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,\d+)?(?: @@|$)")
_FENCE = re.compile(r"(?:```|~~~)[^ ]*")
_NO_NEWLINE = "\\ No newline"

_Row = tuple[int, str]
"""A line of the patch, after its number."""


def parse(text: str) -> Patch:
    """Parses a patch, forgiving what models usually wrap it in. Raises PatchError."""
    if len(text) > MAX_PATCH_CHARACTERS:
        raise PatchError(f"The patch has more than {MAX_PATCH_CHARACTERS:,} characters. Split it into several.")
    if re.search("[\ud800-\udfff]", text):
        raise PatchError("The patch holds half of a surrogate pair, which is not text. Send the whole character.")
    operations = tuple(_operation(header, rows) for header, rows in _sections(_body(text)))
    if not operations:
        raise PatchError("The patch is empty. Give it an '*** Add File:', '*** Update File:' or '*** Delete File:'.")
    if len(operations) > MAX_FILES or sum(len(operation.hunks) for operation in operations) > MAX_HUNKS:
        raise PatchError(f"The patch has more than {MAX_FILES:,} files or {MAX_HUNKS:,} hunks. Split it into several.")
    return Patch(operations)


def _body(text: str) -> list[_Row]:
    """The lines between the first and the last, without what a model wraps them in."""
    rows = _trimmed(text.removeprefix("\ufeff"))
    if rows and "<<" in rows[0][1]:
        inner = "\n".join(line for _, line in rows)
        call = from_shell("apply_patch " + inner if inner.lstrip().startswith("<<") else inner)
        if call and call[0] is None:
            rows = _trimmed(call[1])
    if not rows or not _BEGIN.fullmatch(rows[0][1].strip()):
        raise PatchError("The patch does not start with the line '*** Begin Patch'. Put nothing before that line.")
    if not _END.fullmatch(rows[-1][1].strip()):
        raise PatchError(
            f"The patch ends with {clip(rows[-1][1])!r}, so it may have been cut short. "
            "Send it again with '*** End Patch' as its last line."
        )
    if rows[0][1].endswith("\r"):
        rows = [(number, line.removesuffix("\r")) for number, line in rows]
    # The opening line may have lost its indent to a strip(), so the margin is that of the first header.
    first = next(line for _, line in rows[1:] if line.strip())
    margin = first[: len(first) - len(first.lstrip())]
    if margin and all(line.startswith(margin) or not line.strip() for _, line in rows[1:-1]):
        rows = [(number, line[len(margin) :]) for number, line in rows]
    return rows[1:-1]


def _trimmed(text: str) -> list[_Row]:
    rows = list(enumerate(text.split("\n"), 1))
    kept = [number for number, line in rows if line.strip() and not _FENCE.fullmatch(line.strip())]
    return rows[kept[0] - 1 : kept[-1]] if kept else []


def _sections(rows: list[_Row]) -> list[tuple[_Row, list[_Row]]]:
    sections: list[tuple[_Row, list[_Row]]] = []
    kind = None
    for number, line in rows:
        # In an update, an indented marker is a kept line of a file that is about patches.
        marker = line.rstrip() if kind == "update" else line.strip()
        if header := _FILE.fullmatch(marker):
            kind = header[1].lower()
            sections.append(((number, marker), []))
        elif _BEGIN.fullmatch(marker) or _END.fullmatch(marker):
            kind = None
        elif kind:
            sections[-1][1].append((number, line))
        elif marker:
            raise _wrong((number, line), "Expected '*** Add File:', '*** Update File:' or '*** Delete File:'.")
    return sections


def _wrong(row: _Row, advice: str) -> PatchError:
    return PatchError(f"Line {row[0]} of the patch is {clip(row[1])!r}. {advice}")


def _path(row: _Row) -> str:
    path = row[1].partition(":")[2].strip()
    if len(path) > 2 and path[0] == path[-1] and path[0] in "\"'`":
        path = path[1:-1]
    if fault := fault_in_path(path):
        raise _wrong(row, fault)
    return path


def fault_in_path(path: str) -> str | None:
    """Says why a path cannot name a file to edit, if it cannot."""
    if path.rpartition("/")[2] in ("", ".", "..") or "\0" in path or len(path) > MAX_PATH_CHARACTERS:
        return "That is not the path of a file. Name one."
    return "'~' is not expanded. Write the path in full." if path.startswith("~/") else None


def _operation(header: _Row, rows: list[_Row]) -> Operation:
    path = _path(header)
    kind = header[1].lstrip("* ").split()[0].lower()
    if kind == "add":
        return Operation("add", path, content=_content(path, rows))
    filled = [row for row in rows if row[1].strip()]
    if kind == "delete":
        if filled:
            raise _wrong(filled[0], f"This would delete all of {path}. Send the header alone, or '*** Update File:'.")
        return Operation("delete", path)
    move_to = None
    if filled and _MOVE.fullmatch(filled[0][1].rstrip()):
        move_to = _path(filled[0])
        rows = rows[rows.index(filled[0]) + 1 :]
    if [line[:3] for _, line in rows[:3]] == ["---", "+++", "@@ "]:
        rows = rows[2:]
    hunks = _hunks(path, rows)
    if move_to is None and not any(hunk.has_changes for hunk in hunks):
        raise _wrong(header, "That update changes nothing. Give it a hunk with '-' or '+' lines.")
    return Operation("update", path, hunks=hunks, move_to=move_to)


def _content(path: str, rows: list[_Row]) -> str:
    while rows and (not rows[-1][1].strip() or _END_OF_FILE.fullmatch(rows[-1][1].strip())):
        rows.pop()
    if rows and rows[0][1].startswith("@@"):
        del rows[0]
    unfinished = bool(rows) and rows[-1][1].startswith(_NO_NEWLINE)
    if unfinished:
        rows.pop()
    for row in rows:
        if row[1].strip() and not row[1].startswith("+"):
            raise _wrong(row, f"Start each line of the new file {path} with '+'.")
    content = "".join(line.removeprefix("+") + "\n" for _, line in rows)
    return content[:-1] if unfinished else content


def _hunks(path: str, rows: list[_Row]) -> tuple[Hunk, ...]:
    hunks: list[Hunk] = []
    headers: list[str] = []
    body: list[str] = []
    for number, raw in [*rows, (0, "@@")]:
        line = raw.rstrip("\r")
        at_end = bool(_END_OF_FILE.fullmatch(line.rstrip()))
        if at_end or line.startswith("@@"):
            if any(body):
                hunks.append(_hunk(headers, body, at_end))
                headers = []
            body = []
            if not at_end:
                headers.append(line.rstrip())
        elif not line or line.startswith((" ", "-", "+", _NO_NEWLINE)):
            body.append(line)
        else:
            advice = f"Start each line in hunk {len(hunks) + 1} of {path} with a space (kept), '-' or '+'."
            raise _wrong((number, line), advice)
    return tuple(hunks)


def _hunk(headers: list[str], body: list[str], at_end: bool) -> Hunk:
    anchors = []
    hint = None
    for header in headers:
        if ranges := _RANGES.match(header):
            hint = int(ranges[1]) if ranges[2] == "0" else max(int(ranges[1]) - 1, 0)
        elif (anchor := header[2:].removesuffix(" @@").removeprefix(" ")).strip() not in ("", "...", "@@"):
            anchors.append(anchor)
    if all(line[:1] in ("", "+") for line in body):
        # As context, a blank line that only sets hunks apart would pull the addition to the file's first blank line.
        while not body[-1]:
            body.pop()
    lines: list[tuple[str, str]] = []
    unfinished = set()
    for line in body:
        if not line.startswith(_NO_NEWLINE):
            lines.append((line[:1] or " ", line[1:]))
        elif lines:
            unfinished.add(lines[-1][0])
    final_newline = False if "+" in unfinished else True if unfinished == {"-"} else None
    return Hunk(tuple(lines), tuple(anchors), at_end, hint, final_newline)
