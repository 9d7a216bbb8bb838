"""Editing one file's bytes."""

from collections import deque
from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import NamedTuple

from moorage.files.text import UNKNOWN, WINDOWS, Encoding, decode
from moorage.tools.patch.diff import CONTEXT, unified
from moorage.tools.patch.document import Document
from moorage.tools.patch.operations import MAX_FILE_LINES, MAX_SHOWN_BYTES, Hunk, PatchError
from moorage.tools.patch.pace import paced
from moorage.tools.patch.placing import Placed, place
from moorage.tools.patch.search import Finder
from moorage.tools.patch.text import Lines, split

_MARGIN = CONTEXT + 1
"""The lines around a hunk that its diff can need. Removing the last line can change the end of the one before."""
_SAMPLED_LINES = 1000


class Edited(NamedTuple):
    """A file's new bytes, the diff that the user is shown, and what the model is told besides."""

    data: bytes
    diff: str
    notes: tuple[str, ...] = ()


def edit(data: bytes, hunks: Sequence[Hunk], name: str) -> Edited:
    """Applies hunks to a file's bytes. `name` is what errors call the file."""
    wanted = [line for hunk in paced(hunks) for line in (*hunk.anchors, *hunk.sought, *[""] * hunk.at_end)]
    document = opened(data, max(map(len, wanted), default=0), name)
    for number, hunk in paced(enumerate(hunks, 1)):
        added = "\n".join(text for mark, text in hunk.lines if mark == "+")
        check_additions(document, added, f"Hunk {number} of {name}")
    placed, notes = place(Finder(document, wanted, [each for hunk in hunks for each in hunk.anchors]), hunks, name)
    return rewritten(document, placed)._replace(notes=tuple(notes))


def opened(data: bytes, longest_sought: int, name: str) -> Document:
    """Reads a file that is to be edited. Raises PatchError if it cannot be."""
    document = Document(data, longest_sought)
    if document.has_nul:
        raise PatchError(
            f"{name} is not text that a patch can keep: it has NUL bytes, "
            "or bytes that its encoding does not allow. Edit it with a command, or convert it to UTF-8 first."
        )
    if len(document) > MAX_FILE_LINES:
        raise PatchError(f"{name} has more than {MAX_FILE_LINES:,} lines, too many to patch. Edit it with a command.")
    return document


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


def check_additions(document: Document, added: str, label: str) -> None:
    """Refuses added text that a single-byte file cannot hold."""
    if document.encoding.codec not in (WINDOWS, UNKNOWN):
        return
    if "\ufffd" in added:
        raise PatchError(
            f"{label} adds U+FFFD, which is only how a byte that is not UTF-8 was printed. "
            "Write the character that is meant, or keep that line as it is."
        )
    is_known = document.encoding.codec == WINDOWS and not document.is_mixed
    codec, called = (WINDOWS, "Windows-1252") if is_known else ("ascii", "an unknown one")
    try:
        added.encode(codec)
    except UnicodeEncodeError as error:
        raise PatchError(
            f"{label} adds {added[error.start]!r}, which the file's encoding, {called}, cannot hold. "
            "Use an escape or another character, or convert the file to UTF-8 first."
        ) from None


def rewritten(document: Document, placed: list[Placed]) -> Edited:
    """Edits the stretches that have hunks, and copies the bytes between them."""
    out, diffs, done, growth = BytesIO(), [], 0, 0
    out.write(mark := document.encoding.mark)
    for start, end, near in paced(_stretches(placed, len(document))):
        old = document.lines(start, end)
        new, origins = _spliced(old, [Placed(at - start, hunk) for at, hunk, _ in near], bool(mark))
        document.copy(done, start, out)
        document.write(new, origins, start, out)
        diffs.append(unified(old, new, origins, start, start + growth))
        done, growth = end, growth + len(new.texts) - len(old.texts)
    document.copy(done, len(document), out)
    return Edited(out.getvalue(), "".join(diffs))


def _stretches(placed: list[Placed], length: int) -> Iterator[tuple[int, int, list[Placed]]]:
    """Groups the hunks whose margins meet, and gives each group after its first line and its end."""
    near: list[Placed] = []
    start = end = 0
    for at, hunk, _ in placed:
        if near and at - _MARGIN > end:
            yield start, end, near
            near = []
        if not near:
            start = max(at - _MARGIN, 0)
        near.append(Placed(at, hunk))
        end = max(end, min(at + len(hunk.sought) + _MARGIN, length))
    if near:
        yield start, end, near


def _spliced(old: Lines, placed: list[Placed], marked: bool) -> tuple[Lines, list[int | None]]:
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
    for start, hunk, _ in paced(placed):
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
