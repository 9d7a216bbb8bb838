"""All that a turn's patches have changed, as one diff in git's format."""

import os
import stat
from collections.abc import Iterable, Iterator
from hashlib import sha256

from msgspec.structs import replace

from moorage.files.text import decode
from moorage.tools.patch.diff import unified
from moorage.tools.patch.disk import Snapshot
from moorage.tools.patch.operations import MAX_SHOWN_BYTES
from moorage.tools.patch.pace import paced
from moorage.tools.patch.text import Lines, split
from moorage.tools.patch.transaction import Step
from moorage.wire.codec import valid_text

MAX_DIFF_CHARACTERS = 8 << 20
_MOST_COMPARISONS = 25_000_000
_MOST_SEARCHED_LINES = 1_000_000
_LARGE = b"\0large\0"
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}


class PatchSummary:
    """Gathers a turn's patches, and remembers each file as it was before the first."""

    def __init__(self) -> None:
        self._first: dict[str, Snapshot | None] = {}
        self._sections: dict[str, str] = {}

    def add(self, steps: Iterable[Step], root: str) -> str:
        """Takes in a patch's steps, and gives the whole diff, with paths from `root`. It blocks."""
        for step in steps:
            if step.path not in self._first:
                self._first[step.path] = step.before and replace(step.before, data=_brief(step.before.data))
            inside = os.path.commonpath([root, step.path]) == root
            name = valid_text(os.path.relpath(step.path, root) if inside else step.path.lstrip("/"))
            self._sections[name] = _section(name, self._first[step.path], step)
        kept, room = [], MAX_DIFF_CHARACTERS
        for _, section in sorted(self._sections.items()):
            room -= len(section)
            kept.append(section if room >= 0 else section[: section.find("\n") + 1])
        return "".join(kept)


def _brief(data: bytes) -> bytes:
    """A file's bytes, or a stand-in for those of a large one, which is not compared and need not stay in memory."""
    return data if len(data) <= MAX_SHOWN_BYTES else _LARGE + sha256(data).digest()


def _section(name: str, before: Snapshot | None, step: Step) -> str:
    old, new = before and before.data, step.data and _brief(step.data)
    if old == new:
        return ""
    a, b = _quoted(f"a/{name}"), _quoted(f"b/{name}")
    head = f"diff --git {a} {b}\n"
    if old is None:
        head, a = f"{head}new file mode {_mode(step.like)}\n", "/dev/null"
    elif new is None:
        head, b = f"{head}deleted file mode {_mode(before)}\n", "/dev/null"
    texts = ["\0" if data.startswith(_LARGE) else decode(data)[0] for data in (old or b"", new or b"")]
    if any("\0" in text for text in texts):
        return f"{head}Binary files {a} and {b} differ\n"
    old_lines, new_lines = map(split, texts)
    hunks = unified(old_lines, new_lines, _origins(old_lines, new_lines))
    return f"{head}--- {a}\n+++ {b}\n{hunks}" if hunks else head


def _origins(old: Lines, new: Lines) -> list[int | None]:
    limit = min(len(old.texts), len(new.texts))
    head = next((at for at in paced(range(limit)) if old.texts[at] != new.texts[at]), limit)
    tail = next((at for at in paced(range(limit - head)) if old.texts[-1 - at] != new.texts[-1 - at]), limit - head)
    gone, come = old.texts[head : len(old.texts) - tail], new.texts[head : len(new.texts) - tail]
    middle: list[int | None] = [None] * len(come)
    if len(gone) * len(come) <= _MOST_COMPARISONS:
        for start, at, size in _common_runs(gone, come):
            middle[at : at + size] = range(head + start, head + start + size)
    return [*range(head), *middle, *range(len(old.texts) - tail, len(old.texts))]


def _common_runs(old: list[str], new: list[str]) -> Iterator[tuple[int, int, int]]:
    """Where runs of equal lines start in each list, and their lengths. It gives up on the rest after bounded work."""
    from difflib import SequenceMatcher  # slow to import

    matcher, budget = SequenceMatcher(None, old, new), _MOST_SEARCHED_LINES
    gaps = [(0, len(old), 0, len(new))]
    for old_start, old_end, new_start, new_end in paced(gaps):
        if (budget := budget - (old_end - old_start)) < 0:
            return
        start, at, size = matcher.find_longest_match(old_start, old_end, new_start, new_end)
        if size:
            yield start, at, size
            gaps += [(old_start, start, new_start, at), (start + size, old_end, at + size, new_end)]


def _mode(file: Snapshot | None) -> str:
    return "120000" if file and file.is_link else "100755" if file and file.mode & stat.S_IXUSR else "100644"


def _quoted(path: str) -> str:
    escaped = "".join(_ESCAPES.get(character, character) for character in path)
    return path if escaped == path else f'"{escaped}"'
