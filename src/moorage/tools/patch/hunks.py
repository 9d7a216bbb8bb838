"""Matching and editing one file's bytes."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from moorage.files.text import UNKNOWN, WINDOWS, Encoding, decode, is_mixed
from moorage.tools.patch.diff import unified
from moorage.tools.patch.operations import MAX_FILE_LINES, Hunk, PatchError, clip
from moorage.tools.patch.search import Finder, View, fold
from moorage.tools.patch.text import Lines, separator, split

_QUOTED_LINES = 12


class Edited(NamedTuple):
    """A file's new bytes, and the diff that the user is shown."""

    data: bytes
    diff: str


def edit(data: bytes, hunks: Sequence[Hunk], name: str) -> Edited:
    """Applies hunks to a file's bytes. `name` is what errors call the file."""
    text, encoding = decode(data)
    if "\0" in text or encoding.encode(text) != data:
        raise PatchError(
            f"{name} is not text that a patch can keep: it has NUL bytes, "
            "or bytes that its encoding does not allow. Edit it with a command, or convert it to UTF-8 first."
        )
    old = _lines(text, name)
    finder = Finder(old.texts, is_single_byte := encoding.codec in (WINDOWS, UNKNOWN))
    placed: list[tuple[int, Hunk]] = []
    cursor = 0
    for number, hunk in enumerate(hunks, 1):
        label = f"Hunk {number} of {name}"
        if is_single_byte:
            _check_additions(hunk, Encoding(UNKNOWN) if is_mixed(data, encoding) else encoding, label)
        at, fitted = _place(finder, hunk, cursor, placed[-1] if placed else None, label)
        placed.append((at, fitted))
        if sought := _sought(fitted):
            cursor = at + len(sought)
        elif at < len(old.texts):
            cursor = at
    # An addition to the end follows whatever a later hunk does to the last lines.
    new, origins = _spliced(old, sorted(placed, key=lambda each: each[0]), bool(encoding.mark))
    return Edited(encoding.encode(new.joined()), unified(old, new, origins))


def overwrite(data: bytes, content: str, name: str) -> Edited:
    """Puts `content` in place of the whole file, with the file's line ends and, if it fits, its encoding."""
    text, encoding = decode(data)
    if "\0" in text:
        text, encoding = shown(data) + "\n", Encoding()
    old, new = _lines(text, name), split(content.removeprefix("\ufeff") if encoding.mark else content)
    if "\r" not in content and (ends := [end for end in old.ends if end]):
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


def shown(data: bytes) -> str:
    """A whole file as the user is shown it."""
    text, _ = decode(data)
    return f"(binary, {len(data):,} bytes)" if "\0" in text else text


def _lines(text: str, name: str) -> Lines:
    if text.count(separator(text)) > MAX_FILE_LINES:
        raise PatchError(f"{name} has more than {MAX_FILE_LINES:,} lines, too many to patch. Edit it with a command.")
    return split(text)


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


def _place(finder: Finder, hunk: Hunk, cursor: int, previous: tuple[int, Hunk] | None, label: str) -> tuple[int, Hunk]:
    """The line where the hunk starts, and the form of it that fits there."""
    start = cursor
    for anchor in hunk.anchors:
        start = _past(finder, anchor, start, previous, label)
    sought = _sought(hunk)
    if not sought:
        end = len(finder.lines)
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
            if (at := _match(view, form, start, cursor)) is not None:
                return at, form
    if hunk.at_end:
        # The marker was wrong, which does no harm if the hunk fits in only one place.
        lines = _sought(forms[-1])
        at = finder.folded.find(lines, start)
        if at is not None and finder.folded.find(lines, at + 1) is None:
            return at, forms[-1]
    raise PatchError(f"{label} does not match. {_explain(finder, sought, start, hunk.at_end)}")


def _match(view: View, hunk: Hunk, start: int, cursor: int) -> int | None:
    sought = _sought(hunk)
    # A hunk may repeat its anchor as its first line.
    earliest = max(cursor, start - 1)
    if hunk.at_end:
        at = len(view.keys) - len(sought)
        while at > earliest and not view.keys[at + len(sought) - 1] and sought[-1].strip():
            at -= 1
        return at if at >= earliest and view.has_at(sought, at) else None
    if hunk.hint is not None and hunk.hint >= start and view.has_at(sought, hunk.hint):
        return hunk.hint
    found = view.find(sought, start)
    return earliest if found is None and view.has_at(sought, earliest) else found


def _past(finder: Finder, anchor: str, start: int, previous: tuple[int, Hunk] | None, label: str) -> int:
    origins = [start]
    if previous:
        # Two hunks in one function may both name it. Any other anchor that is behind means hunks out of order.
        origins.append(0 if anchor in previous[1].anchors else min(previous[0], start))
    for origin in origins:
        for view in finder.views([anchor]):
            if (at := view.find([anchor], origin)) is not None:
                return max(at + 1, start)
    for origin in origins:
        if (at := finder.folded.find_opening(anchor, origin)) is not None:
            return max(at + 1, start)
    raise PatchError(f"{label} has an @@ line that does not match. {_explain(finder, [anchor], start, False)}")


def _explain(finder: Finder, sought: list[str], start: int, at_end: bool) -> str:
    lines = finder.lines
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
    keys = finder.folded.keys
    offset = next(n for n, line in enumerate(sought) if not 0 <= at + n < len(keys) or keys[at + n] != fold(line))
    number = at + offset + 1
    where = "before the first line" if number < 1 else "after the last line" if number > len(keys) else ""
    return (
        f"It expects {clip(sought[offset])!r} {where or f'at line {number}'}. "
        f"Copy the lines as the file has them. The nearest text:\n{_quote(lines, number - _QUOTED_LINES // 2)}"
    )


def _quote(lines: list[str], start: int) -> str:
    start = max(min(start, len(lines) - 3), 0)
    rows = enumerate(lines[start : start + _QUOTED_LINES], start + 1)
    return "\n".join(f"{number:>6} | {clip(line)}" for number, line in rows)


def _spliced(old: Lines, placed: list[tuple[int, Hunk]], marked: bool) -> tuple[Lines, list[int | None]]:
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
    for start, hunk in placed:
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
