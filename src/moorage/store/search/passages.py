"""Which of a thread's texts are searched, and how they are packed into passages."""

import re
import zlib
from collections.abc import Iterator, Sequence

from moorage.domain import items as i
from moorage.domain.command_line import without_shell
from moorage.domain.events import Cut, ItemCompleted, Record
from moorage.domain.state import Summary
from moorage.store.search.index import Passage
from moorage.store.search.words import LONGEST_SEARCH, fold, grams

_PASSAGE = 8000
"""In characters. A much longer one would have nearly every common gram."""
_HOME = re.compile(r"^/(?:(?:home|Users)/[^/]+|root)(?=/)")
_FOLDERS = 3


def is_searched(cut: Cut) -> bool:
    """Whether a large value is among the texts that `pack` takes."""
    return cut.path[-1] in ("text", "command")


def pack(summary: Summary, records: Sequence[Record]) -> list[Passage]:
    """Makes the passages of these records, after one for the thread's name and the end of its directory."""
    of_turns = [*_of_turns(records)]
    preview = summary.preview if summary.waiting or not of_turns else ""  # it may still be waiting for its turn
    return [_passage(0, [*_lines([summary.name or "", preview, _end_of(summary.cwd)])]), *of_turns]


def as_written(folded: bytes, written: bytes) -> str:
    """Gives a passage's lines back with their case and accents."""
    return zlib.decompressobj(zdict=folded).decompress(written).decode()


def _of_turns(records: Sequence[Record]) -> Iterator[Passage]:
    """Packs the texts of completed items. No passage spans two turns, so that a revert takes whole ones."""
    lines: list[str] = []
    first, turn_id, size = 0, "", 0
    for record in records:
        if not isinstance(event := record.event, ItemCompleted):
            continue
        for line in _lines(_texts(event.item)):
            if lines and (event.turn_id != turn_id or size + len(line) > _PASSAGE):
                yield _passage(first, lines)
                lines = []
            if not lines:
                first, turn_id, size = record.seq, event.turn_id, 0
            if line not in lines:  # as the steps of a plan are, each time that it is updated
                lines.append(line)
                size += len(line)
    if lines:
        yield _passage(first, lines)


def _texts(item: i.Item) -> list[str]:
    match item:
        case i.UserMessage() | i.AgentMessage():
            return [item.text]
        case i.CommandRun(typed=None):
            return [without_shell(item.command[:_PASSAGE])]
        case i.PatchRun():
            return [_end_of(path) for each in item.changes for path in (each.path, each.moved_to) if path]
        case i.PlanUpdate():
            return [item.explanation or "", *(each.step for each in item.steps)]
    return []


def _lines(texts: Sequence[str]) -> Iterator[str]:
    """Puts each text on a line. A long one takes several, which overlap so that no term is cut in two."""
    for text in texts:
        line = " ".join(text.split())
        for start in range(0, max(len(line) - LONGEST_SEARCH, bool(line)), _PASSAGE - LONGEST_SEARCH):
            yield line[start : start + _PASSAGE]


def _passage(seq: int, lines: list[str]) -> Passage:
    folded = fold(written := "\n".join(lines))
    packer = zlib.compressobj(zdict=(data := folded.encode()), memLevel=4)
    return Passage(seq, data, packer.compress(written.encode()) + packer.flush(), grams(folded))


def _end_of(path: str) -> str:
    """Gives the last parts of a path, below the home directory. Its beginning would be the same in every thread."""
    return "/".join(_HOME.sub("", path).split("/")[-_FOLDERS:])
