"""Which of a thread's recorded changes still stand. It does no I/O.

An undo is in the record like any other write, under a label in place of a turn's id. The label says what it took back,
so that one write of the record both keeps the files' contents and marks the changes.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from moorage.changes.types import Change, Version


class Span(NamedTuple):
    """Changes of one file that followed each other with nobody else's in between."""

    before: Version | None
    after: Version | None
    changes: list[Change]


def undo_label(first_seq: int, with_uncertain: bool, nonce: str) -> str:
    """Labels the undo of the turns that began at or after a record of the thread's log."""
    return f"undo-{first_seq}-{with_uncertain:d}-{nonce}"


def redo_label(undo: str, nonce: str) -> str:
    return f"redo-{nonce}-{undo}"


class History:
    """A thread's changes, with its undos and redos played out."""

    def __init__(self, changes: Iterable[Change], seqs: Mapping[str, int]) -> None:
        """`seqs` says where in the log each turn began, also one that has been reverted."""
        self._seqs = seqs
        self._standing: dict[str, list[Change]] = defaultdict(list)
        self._undos: dict[str, dict[str, tuple[Change, list[Change]]]] = defaultdict(dict)
        for change in changes:
            standing = self._standing[change.path]
            if change.turn in seqs:
                standing.append(change)
            elif change.turn.startswith("undo-"):
                _, first_seq, with_uncertain, _ = change.turn.split("-")
                taken = [it for it in self._since(standing, int(first_seq)) if it.is_certain or with_uncertain == "1"]
                self._undos[change.turn][change.path] = change, taken
                standing[:] = [each for each in standing if each not in taken]
            elif undone := self._undos[change.turn.split("-", 2)[-1]].pop(change.path, None):
                standing[:] = sorted(standing + undone[1], key=lambda each: each.order)

    def standing(self, first_seq: int = 0, only_turn: str | None = None) -> dict[str, list[Change]]:
        """Each file's changes that have not been undone, in order."""
        found = {
            path: [each for each in self._since(changes, first_seq) if only_turn in (None, each.turn)]
            for path, changes in sorted(self._standing.items())
        }
        return {path: changes for path, changes in found.items() if spans(changes)}

    def last_undo(self) -> dict[str, list[Change]]:
        """What the latest undo that has not been redone did to each file."""
        files = next(filter(None, reversed(self._undos.values())), {})
        return {path: [change] for path, (change, _) in sorted(files.items())}

    def _since(self, changes: list[Change], first_seq: int) -> list[Change]:
        return [each for each in changes if self._seqs[each.turn] >= first_seq]


def spans(changes: Iterable[Change]) -> list[Span]:
    """Joins one file's changes, and drops those that cancel out."""
    found: list[Span] = []
    for change in changes:
        if found and found[-1].after == change.before:
            found[-1].changes.append(change)
            found[-1] = found[-1]._replace(after=change.after)
        else:
            found.append(Span(change.before, change.after, [change]))
    return [each for each in found if each.before != each.after]
