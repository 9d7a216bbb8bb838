"""Matching and editing one file's bytes."""

from collections import deque
from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import NamedTuple

from msgspec.structs import replace

from moorage.files.text import UNKNOWN, WINDOWS, Encoding, decode
from moorage.tools.patch.diff import CONTEXT, unified
from moorage.tools.patch.document import Document
from moorage.tools.patch.operations import MAX_FILE_LINES, MAX_SHOWN_BYTES, Hunk, PatchError, clip
from moorage.tools.patch.pace import paced
from moorage.tools.patch.search import Finder, View
from moorage.tools.patch.text import Lines, split

_QUOTED_LINES = 12
_MARGIN = CONTEXT + 1
"""The lines around a hunk that its diff can need. Removing the last line can change the end of the one before."""
_SAMPLED_LINES = 1000

_Placed = tuple[int, Hunk]
"""A hunk, after the line where it starts."""


class Edited(NamedTuple):
    """A file's new bytes, and the diff that the user is shown."""

    data: bytes
    diff: str


def edit(data: bytes, hunks: Sequence[Hunk], name: str) -> Edited:
    """Applies hunks to a file's bytes. `name` is what errors call the file."""
    wanted = [line for hunk in paced(hunks) for line in (*hunk.anchors, *_sought(hunk), *[""] * hunk.at_end)]
    document = Document(data, max(map(len, wanted), default=0))
    if document.has_nul:
        raise PatchError(
            f"{name} is not text that a patch can keep: it has NUL bytes, "
            "or bytes that its encoding does not allow. Edit it with a command, or convert it to UTF-8 first."
        )
    if len(document) > MAX_FILE_LINES:
        raise PatchError(f"{name} has more than {MAX_FILE_LINES:,} lines, too many to patch. Edit it with a command.")
    finder = Finder(document, wanted)
    placed: list[_Placed] = []
    cursor = 0
    for number, hunk in paced(enumerate(hunks, 1)):
        label = f"Hunk {number} of {name}"
        if finder.is_single_byte:
            _check_additions(hunk, Encoding(UNKNOWN) if document.is_mixed else document.encoding, label)
        at, fitted = _place(finder, hunk, cursor, placed[-1] if placed else None, label)
        placed.append((at, fitted))
        if sought := _sought(fitted):
            cursor = at + len(sought)
        elif at < len(document):
            cursor = at
    # An addition to the end follows whatever a later hunk does to the last lines.
    return _rewritten(document, sorted(placed, key=lambda each: each[0]))


def overwrite(data: bytes, content: str, room: int = MAX_SHOWN_BYTES) -> Edited:
    """Puts `content` in place of the whole file, with the file's line ends and, if it fits, its encoding.

    The diff has the old text if that has at most `room` bytes.
    """
    document = Document(data)
    encoding = Encoding() if document.has_nul else document.encoding
    is_shown = len(data) <= room and not document.has_nul
    old = split(shown(data, room) + ("" if is_shown else "\n"))
    new = split(content.removeprefix("\ufeff") if encoding.mark else content)
    sample = old if is_shown or document.has_nul else document.lines(0, _SAMPLED_LINES)
    if "\r" not in content and (ends := [end for end in sample.ends if end]):
        usual = max(dict.fromkeys(ends), key=ends.count)
        new = Lines(new.texts, [end and usual for end in new.ends])
    origins: list[int | None] = [None] * len(new.texts)
    limit = min(len(old.texts), len(new.texts))
    head = next((at for at in range(limit) if old.texts[at] != new.texts[at]), limit)
    tail = next((at for at in range(limit - head) if old.texts[-1 - at] != new.texts[-1 - at]), limit - head)
    origins[:head] = range(head)
    origins[len(origins) - tail :] = range(len(old.texts) - tail, len(old.texts))
    try:
        result = (Encoding() if encoding.codec == UNKNOWN else encoding).encode(new.joined())
    except UnicodeEncodeError:
        result = new.joined().encode()
    return Edited(result, unified(old, new, origins))


def shown(data: bytes, room: int = MAX_SHOWN_BYTES) -> str:
    """A whole file as the user is shown it: its text if that has at most `room` bytes, and otherwise its size."""
    if len(data) > room:
        return f"(not shown, {len(data):,} bytes)"
    text, _ = decode(data)
    return f"(binary, {len(data):,} bytes)" if "\0" in text else text


def _check_additions(hunk: Hunk, encoding: Encoding, label: str) -> None:
    """Refuses added lines that a single-byte file cannot hold."""
    added = "\n".join(text for mark, text in hunk.lines if mark == "+")
    if "\ufffd" in added:
        raise PatchError(
            f"{label} adds U+FFFD, which is only how a byte that is not UTF-8 was printed. "
            "Write the character that is meant, or keep that line as it is."
        )
    codec, called = (WINDOWS, "Windows-1252") if encoding.codec == WINDOWS else ("ascii", "an unknown one")
    try:
        added.encode(codec)
    except UnicodeEncodeError as error:
        raise PatchError(
            f"{label} adds {added[error.start]!r}, which the file's encoding, {called}, cannot hold. "
            "Use an escape or another character, or convert the file to UTF-8 first."
        ) from None


def _sought(hunk: Hunk) -> list[str]:
    return [text for mark, text in hunk.lines if mark != "+"]


def _place(finder: Finder, hunk: Hunk, cursor: int, previous: _Placed | None, label: str) -> _Placed:
    """The line where the hunk starts, and the form of it that fits there."""
    start = cursor
    for anchor in hunk.anchors:
        start = _past(finder, anchor, start, previous, label)
    sought = _sought(hunk)
    if not sought:
        end = len(finder.document)
        return (end if hunk.hint is None or hunk.at_end or hunk.hint < start else min(hunk.hint, end)), hunk
    forms = [hunk]
    # Blank lines that close a hunk are often just spacing in the patch.
    length = len(hunk.lines)
    while length and hunk.lines[length - 1] == (" ", ""):
        length -= 1
    if length < len(hunk.lines) and _sought(shorter := replace(hunk, lines=hunk.lines[:length])):
        forms.append(shorter)
    for view in finder.views(sought):
        for form in forms:
            if (at := _match(view, len(finder.document), form, start, cursor)) is not None:
                return at, form
    if hunk.at_end:
        # The marker was wrong, which does no harm if the hunk fits in only one place.
        lines = _sought(forms[-1])
        at = finder.folded.find(lines, start)
        if at is not None and finder.folded.find(lines, at + 1) is None:
            return at, forms[-1]
    raise PatchError(f"{label} does not match. {_explain(finder, sought, start, hunk.at_end)}")


def _match(view: View, length: int, hunk: Hunk, start: int, cursor: int) -> int | None:
    sought = _sought(hunk)
    # A hunk may repeat its anchor as its first line.
    earliest = max(cursor, start - 1)
    if hunk.at_end:
        at = length - len(sought)
        if sought[-1].strip():
            at = min(at, max(earliest, view.filled_length() - len(sought)))
        return at if at >= earliest and view.has_at(sought, at) else None
    if hunk.hint is not None and hunk.hint >= start and view.has_at(sought, hunk.hint):
        return hunk.hint
    found = view.find(sought, start)
    return earliest if found is None and view.has_at(sought, earliest) else found


def _past(finder: Finder, anchor: str, start: int, previous: _Placed | None, label: str) -> int:
    origins = [start]
    if previous:
        # Two hunks in one function may both name it. Any other anchor that is behind means hunks out of order.
        origins.append(0 if anchor in previous[1].anchors else min(previous[0], start))
    for origin in origins:
        for view in finder.views([anchor]):
            if (at := view.find([anchor], origin)) is not None:
                return max(at + 1, start)
    for origin in origins:
        if (at := finder.find_opening(anchor, origin)) is not None:
            return max(at + 1, start)
    raise PatchError(f"{label} has an @@ line that does not match. {_explain(finder, [anchor], start, False)}")


def _explain(finder: Finder, sought: list[str], start: int, at_end: bool) -> str:
    lines = finder.document
    if not lines:
        return "The file is empty. Send only '+' lines."
    at = finder.folded.find(sought, start)
    if at_end and at is not None:
        quoted = _quote(lines, len(lines) - _QUOTED_LINES)
        return f"Its lines are not the file's last. Drop '*** End of File' and add context. The file ends:\n{quoted}"
    if (at := finder.folded.find(sought, 0)) is not None:
        return (
            f"Its lines are at line {at + 1}, but an earlier hunk or its @@ line had moved the search to line "
            f"{start + 1}. Give hunks in file order, with no overlap.\n{_quote(lines, at)}"
        )
    at = finder.nearest(sought, start)
    if at is None:
        wanted = clip(next((line for line in sought if line.strip()), ""))
        return f"Nothing is like {wanted!r}. Read the file again. From where the search began:\n{_quote(lines, start)}"
    offset = next(n for n, line in enumerate(sought) if not finder.folded.has_at([line], at + n))
    number = at + offset + 1
    where = "before the first line" if number < 1 else "after the last line" if number > len(lines) else ""
    return (
        f"It expects {clip(sought[offset])!r} {where or f'at line {number}'}. "
        f"Copy the lines as the file has them. The nearest text:\n{_quote(lines, number - _QUOTED_LINES // 2)}"
    )


def _quote(document: Document, start: int) -> str:
    start = max(min(start, len(document) - 3), 0)
    rows = enumerate(document.lines(start, start + _QUOTED_LINES).texts, start + 1)
    return "\n".join(f"{number:>6} | {clip(line)}" for number, line in rows)


def _rewritten(document: Document, placed: list[_Placed]) -> Edited:
    """Edits the stretches that have hunks, and copies the bytes between them."""
    out, diffs, done, growth = BytesIO(), [], 0, 0
    out.write(mark := document.encoding.mark)
    for start, end, near in paced(_stretches(placed, len(document))):
        old = document.lines(start, end)
        new, origins = _spliced(old, [(at - start, hunk) for at, hunk in near], bool(mark))
        document.copy(done, start, out)
        document.write(new, origins, start, out)
        diffs.append(unified(old, new, origins, start, start + growth))
        done, growth = end, growth + len(new.texts) - len(old.texts)
    document.copy(done, len(document), out)
    return Edited(out.getvalue(), "".join(diffs))


def _stretches(placed: list[_Placed], length: int) -> Iterator[tuple[int, int, list[_Placed]]]:
    """Groups the hunks whose margins meet, and gives each group after its first line and its end."""
    near: list[_Placed] = []
    start = end = 0
    for at, hunk in placed:
        if near and at - _MARGIN > end:
            yield start, end, near
            near = []
        if not near:
            start = max(at - _MARGIN, 0)
        near.append((at, hunk))
        end = max(end, min(at + len(_sought(hunk)) + _MARGIN, length))
    if near:
        yield start, end, near


def _spliced(old: Lines, placed: list[_Placed], marked: bool) -> tuple[Lines, list[int | None]]:
    texts: list[str] = []
    ends: list[str] = []
    origins: list[int | None] = []
    finished = not old.ends or bool(old.ends[-1])
    # While it is edited the file has a final newline, so that any line can be followed by another.
    filled = old.ends if finished else [*old.ends[:-1], old.ends[-2] if len(old.ends) > 1 else "\n"]

    def keep(start: int, end: int) -> int:
        texts.extend(old.texts[start:end])
        ends.extend(filled[start:end])
        origins.extend(range(start, end))
        return end

    at = 0
    for start, hunk in paced(placed):
        at = keep(at, start)
        replaced: deque[str] = deque()
        for mark, text in hunk.lines:
            if mark == " ":
                at = keep(at, at + 1)
                replaced.clear()
            elif mark == "-":
                replaced.append(filled[at])
                at += 1
            else:
                # The first line, copied from a command's output, may bring the BOM that is kept apart.
                texts.append(text.removeprefix("\ufeff") if marked and not texts else text)
                ends.append(replaced.popleft() if replaced else (ends[-1:] or filled[:1] or ["\n"])[0])
                origins.append(None)
        if hunk.final_newline is not None and at == len(old.texts):
            finished = hunk.final_newline
    keep(at, len(old.texts))
    if ends and not finished and texts[-1]:
        ends[-1] = ""
    return Lines(texts, ends), origins
