"""Telling the model why its text was not found, and showing it the place that it most likely meant."""

from collections.abc import Sequence

from moorage.tools.patch.document import Document
from moorage.tools.patch.operations import clip
from moorage.tools.patch.search import Finder

_QUOTED_LINES = 12
MOST_LISTED = 8
_MOST_QUOTED = 3


def why_absent(finder: Finder, sought: list[str], start: int, at_end: bool = False, *, is_anchor: bool = False) -> str:
    """Explains why a hunk's lines, or its anchor, are nowhere from the line `start` on."""
    lines = finder.document
    if not lines:
        return "The file is empty. Send only '+' lines."
    if at_end and finder.folded.find(sought, start) is not None:
        quoted = quote(lines, len(lines) - _QUOTED_LINES)
        return f"Its lines are not the file's last. Drop '*** End of File' and add context. The file ends:\n{quoted}"
    at = finder.folded.find(sought, 0)
    if at is None and is_anchor:
        at = next(iter(finder.openings(sought[0])), None)
    if at is not None:
        return (
            f"Its lines are at line {at + 1}, but an earlier hunk or its @@ line had moved the search to line "
            f"{start + 1}. Give hunks in file order, with no overlap.\n{quote(lines, at)}"
        )
    return nearest(finder, sought, start, is_opening=is_anchor)


def nearest(finder: Finder, sought: list[str], start: int, end: int | None = None, *, is_opening: bool = False) -> str:
    """Quotes the text that is most like the sought lines. With an `end`, it begins between `start` and that."""
    lines, at = finder.document, finder.nearest(sought, start, end, is_opening=is_opening)
    if at is None:
        wanted = clip(next((line for line in sought if line.strip()), ""))
        return f"Nothing is like {wanted!r}. Read the file again. From where the search began:\n{quote(lines, start)}"
    offset = next((n for n, line in enumerate(sought) if not finder.folded.has_at([line], at + n)), 0)
    number = at + offset + 1
    where = "before the first line" if number < 1 else "after the last line" if number > len(lines) else ""
    return (
        f"It expects {clip(sought[offset])!r} {where or f'at line {number}'}. "
        f"Copy the lines as the file has them. The nearest text:\n{quote(lines, number - _QUOTED_LINES // 2)}"
    )


def listed(places: Sequence[int]) -> str:
    """Names lines, which count from 0."""
    numbers = ", ".join(str(at + 1) for at in places[:MOST_LISTED])
    return f"line{'s' * (len(places) > 1)} {numbers}{' and more' * (len(places) > MOST_LISTED)}"


def each_quoted(document: Document, places: Sequence[int]) -> str:
    """Quotes the first few places with the lines that lead up to them, which tell them apart."""
    return "\n   ...\n".join(quote(document, at - 3, 6) for at in list(dict.fromkeys(places))[:_MOST_QUOTED])


def quote(document: Document, start: int, count: int = _QUOTED_LINES) -> str:
    start = max(min(start, len(document) - 3), 0)
    rows = enumerate(document.lines(start, start + count).texts, start + 1)
    return "\n".join(f"{number:>6} | {clip(line)}" for number, line in rows)
