"""Unified hunks for an edit whose kept lines are known, so that no search is needed."""

from collections.abc import Iterator
from typing import NamedTuple

from moorage.tools.patch.pace import paced
from moorage.tools.patch.text import Lines

CONTEXT = 3


class _Change(NamedTuple):
    old_start: int
    old_end: int
    new_start: int
    new_end: int


def unified(old: Lines, new: Lines, origins: list[int | None], old_first: int = 0, new_first: int = 0) -> str:
    """Writes the hunks between two versions of a file.

    `origins` gives, for each new line, the old line that it was kept from. If these are parts of the two files,
    `old_first` and `new_first` lines come before them.
    """
    groups: list[list[_Change]] = []
    for change in _changes(old, new, origins):
        if groups and change.old_start - groups[-1][-1].old_end <= 2 * CONTEXT:
            groups[-1].append(change)
        else:
            groups.append([change])
    return "".join(row for group in groups for row in paced(_hunk(old, new, group, old_first, new_first)))


def _changes(old: Lines, new: Lines, origins: list[int | None]) -> Iterator[_Change]:
    old_next = new_next = 0
    for at, origin in paced(enumerate(origins)):
        if origin is not None and old.ends[origin] == new.ends[at]:
            if origin > old_next or at > new_next:
                yield _Change(old_next, origin, new_next, at)
            old_next, new_next = origin + 1, at + 1
    if old_next < len(old.texts) or new_next < len(new.texts):
        yield _Change(old_next, len(old.texts), new_next, len(new.texts))


def _hunk(old: Lines, new: Lines, group: list[_Change], old_first: int, new_first: int) -> Iterator[str]:
    first, last = group[0], group[-1]
    before, after = min(CONTEXT, first.old_start), min(CONTEXT, len(old.texts) - last.old_end)
    at = first.old_start - before
    old_range = _range(old_first + at, old_first + last.old_end + after)
    new_range = _range(new_first + first.new_start - before, new_first + last.new_end + after)
    yield f"@@ -{old_range} +{new_range} @@\n"
    for change in group:
        yield from _rows(" ", old, at, change.old_start)
        yield from _rows("-", old, change.old_start, change.old_end)
        yield from _rows("+", new, change.new_start, change.new_end)
        at = change.old_end
    yield from _rows(" ", old, at, at + after)


def _range(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"


def _rows(mark: str, lines: Lines, start: int, end: int) -> Iterator[str]:
    for text, ending in zip(lines.texts[start:end], lines.ends[start:end], strict=True):
        yield mark + text + {"": "\n\\ No newline at end of file\n", "\r": "\n"}.get(ending, ending)
