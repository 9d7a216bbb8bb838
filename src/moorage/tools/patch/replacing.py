"""Replacing an exact text in a file, by turning it into hunks whose places are known."""

import re
from collections.abc import Iterator
from itertools import islice

from moorage.tools.patch import hunks, misses
from moorage.tools.patch.document import Document
from moorage.tools.patch.operations import MAX_HUNKS, Hunk, PatchError, Replacement
from moorage.tools.patch.pace import paced
from moorage.tools.patch.placing import Placed
from moorage.tools.patch.search import Finder
from moorage.tools.patch.text import split

_LINE_NUMBER = re.compile(r"^ *\d+(\t| \| )", re.M)


def replace_text(data: bytes, asked: Replacement, name: str) -> hunks.Edited:
    """Applies a replacement to a file's bytes. Any line end matches any other, and the file keeps its own."""
    document = hunks.opened(data, len(data), name)
    parts = (split(document.text(block), document.separator) for block in document.blocks_from(0))
    text = "".join("\n".join(part.texts) + "\n" * bool(part.ends[-1]) for part in parts)
    old, new = (_plain(each, document) for each in (asked.old, asked.new))
    # Overlapping finds count as rivals, but cannot all be replaced.
    finds = list(islice(_finds(text, old, len(old) if asked.is_everywhere else 1), MAX_HUNKS + 1))
    if not finds:
        raise PatchError(f"old_string is not in {name}. {_why_absent(document, old)}")
    if len(finds) > 1 and not asked.is_everywhere:
        lines = [text.count("\n", 0, at) for at in finds[: misses.MOST_LISTED + 1]]
        raise PatchError(
            f"old_string is in {name} more than once: at {misses.listed(lines)}. Add the lines around the one that "
            f"you mean, or set replace_all to change them all.\n{misses.each_quoted(document, lines)}"
        )
    if len(finds) > MAX_HUNKS:
        raise PatchError(f"old_string is in {name} more than {MAX_HUNKS:,} times. Use a command.")
    hunks.check_additions(document, "".join(sorted(set(new) - set(old))), f"The edit of {name}")
    placed = list(_placed(text, finds, len(old), new))
    where = misses.listed([each.at for each in placed])
    note = f"The text was replaced {'once' if len(finds) == 1 else f'{len(finds)} times'}, at {where}."
    return hunks.rewritten(document, placed)._replace(notes=(note,))


def _plain(text: str, document: Document) -> str:
    text = text.replace("\r\n", "\n").replace(document.separator, "\n")
    return (text.removeprefix("\ufeff") or text) if document.encoding.mark else text


def _finds(text: str, old: str, step: int) -> Iterator[int]:
    at = text.find(old)
    while at >= 0:
        yield at
        at = text.find(old, at + step)


def _placed(text: str, finds: list[int], length: int, new: str) -> Iterator[Placed]:
    """Makes a hunk of each run of whole lines that the finds touch."""
    runs: list[tuple[int, int, list[int]]] = []
    for at in paced(finds):
        is_joined = runs and at < runs[-1][1]
        start, end, inside = runs.pop() if is_joined else (text.rfind("\n", 0, at) + 1, 0, [])
        inside.append(at)
        runs.append((start, end if at + length < end else text.find("\n", at + length) + 1 or len(text), inside))
    line = counted = 0
    for start, end, inside in paced(runs):
        line, counted = line + text.count("\n", counted, start), start
        kept = zip([start, *(at + length for at in inside)], [*inside, end], strict=True)
        after = new.join(text[first:last] for first, last in kept)
        final_newline = after.endswith("\n") if after else True
        yield Placed(
            line, Hunk(_marked(text[start:end], after), final_newline=final_newline if end == len(text) else None)
        )


def _marked(before: str, after: str) -> tuple[tuple[str, str], ...]:
    old, new = split(before, "\n").texts, split(after, "\n").texts
    limit = min(len(old), len(new))
    head = next((at for at in range(limit) if old[at] != new[at]), limit)
    tail = next((at for at in range(limit - head) if old[-1 - at] != new[-1 - at]), limit - head)
    runs = old[:head], old[head : len(old) - tail], new[head : len(new) - tail], old[len(old) - tail :]
    return tuple((mark, line) for mark, run in zip(" -+ ", runs, strict=True) for line in run)


def _why_absent(document: Document, old: str) -> str:
    if not document:
        return "The file is empty. Leave old_string empty to fill it."
    bare = _LINE_NUMBER.sub("", old) if _LINE_NUMBER.match(old) else old
    advice = "Leave out the line numbers, which are not part of the file. " if bare != old else ""
    sought = bare.strip("\n").split("\n")
    finder = Finder(document, sought)
    if (at := finder.folded.find(sought, 0)) is None:
        return advice + misses.nearest(finder, sought, 0, is_opening=len(sought) == 1)
    advice = advice or f"The text at line {at + 1} differs from it in spaces or punctuation. "
    return f"{advice}Copy the text as the file has it:\n{misses.quote(document, at)}"
