"""Deciding where each hunk of a file belongs. A hunk that could belong in two places is refused."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from moorage.tools.patch import misses
from moorage.tools.patch.indents import reindented
from moorage.tools.patch.operations import Hunk, PatchError, clip
from moorage.tools.patch.pace import paced
from moorage.tools.patch.search import Finder, View
from moorage.tools.patch.sections import Sections

_MOST_ANCHORS = 1000


class Placed(NamedTuple):
    """A hunk in the form that fits the file, and the line where it starts."""

    at: int
    hunk: Hunk
    rivals: Sequence[int] = ()
    """The first few later lines where it fits as well."""


def place(finder: Finder, hunks: Sequence[Hunk], name: str) -> tuple[list[Placed], list[str]]:
    """Gives the hunks in file order, and notes for the model on what it may not expect. Raises PatchError."""
    placer = _Placer(finder, name)
    for hunk in paced(hunks):
        placer.add(hunk)
    # Each hunk is at its first fit. A rival counts unless the next hunk lies before it.
    limit = len(finder.document)
    for number, (at, hunk, rivals) in reversed(list(enumerate(placer.placed, 1))):
        if rivals and rivals[0] + len(hunk.sought) <= limit:
            places = [at, *(each for each in rivals if each + len(hunk.sought) <= limit)]
            raise PatchError(
                f"Hunk {number} of {name} fits in more than one place: at {misses.listed(places)}. Add kept lines "
                "that tell them apart, or name the function or class that you mean after @@.\n"
                + misses.each_quoted(finder.document, places)
            )
        limit = min(limit, at)
    # An addition to the end follows whatever a later hunk does to the last lines.
    return sorted(placer.placed, key=lambda each: each.at), placer.notes


class _Placer:
    def __init__(self, finder: Finder, name: str) -> None:
        self._finder, self._document, self._name = finder, finder.document, name
        self._sections = Sections(finder.document, name)
        self._cursor = 0
        self.placed: list[Placed] = []
        self.notes: list[str] = []

    @property
    def _label(self) -> str:
        return f"Hunk {len(self.placed) + 1} of {self._name}"

    def add(self, hunk: Hunk) -> None:
        placed = self._indented(self._match(hunk)) if hunk.sought else self._insertion(hunk)
        if hunk.sought or placed.at < len(self._document):
            self._cursor = placed.at + len(placed.hunk.sought)
        if hunk.has_changes and hunk.final_newline is None and hunk.sought == hunk.result:
            self.notes.append(f"{self._label} changed nothing, since it adds the lines that it removes.")
        self.placed.append(placed)

    def _insertion(self, hunk: Hunk) -> Placed:
        """Places a hunk that has only added lines."""
        end, marks = len(self._document), next(self._anchored(hunk.anchors))
        if hunk.at_end or not end:
            return Placed(end, hunk)
        if hunk.hint is not None and self._cursor <= hunk.hint <= end:
            return Placed(hunk.hint, hunk)
        if len(marks) == 1 and marks[0] + 1 >= self._cursor and self._sections.end(marks[0]) is None:
            return Placed(marks[0] + 1, hunk)
        if marks or hunk.hint is not None or self._follows_landmark():
            raise PatchError(
                f"{self._label} has only '+' lines, and it is unclear where they go. Add the kept lines that come "
                "just before or after them, or end the hunk with '*** End of File'.\n"
                + misses.quote(self._document, marks[0] if marks else hunk.hint or self._cursor - 1)
            )
        self.notes.append(f"{self._label} has only '+' lines, so they went to the end of the file.")
        return Placed(end, hunk)

    def _follows_landmark(self) -> bool:
        """Whether the hunk before has only kept lines, which then serve as an anchor."""
        return bool(self.placed) and not self.placed[-1].hunk.has_changes

    def _match(self, hunk: Hunk) -> Placed:
        forms = [hunk]
        # Blank lines that close a hunk are often just spacing in the patch.
        length = len(hunk.lines)
        while length and hunk.lines[length - 1] == (" ", ""):
            length -= 1
        if length < len(hunk.lines) and (shorter := replace(hunk, lines=hunk.lines[:length])).sought:
            forms.append(shorter)
        if hunk.hint is not None and hunk.hint >= self._cursor and not hunk.at_end and not hunk.anchors:
            for view, form in self._ways(forms):
                if view.has_at(form.sought, hunk.hint):
                    return Placed(hunk.hint, form)
        tried: list[list[int]] = []
        for marks in self._anchored(hunk.anchors):
            tried.append(marks)
            for view, form in self._ways(forms):
                if places := self._places(view, form, marks):
                    return Placed(hunk.hint, form) if hunk.hint in places else Placed(places[0], form, places[1:])
        return self._stray(forms[-1], tried[0])

    def _ways(self, forms: list[Hunk]) -> Iterator[tuple[View, Hunk]]:
        return ((view, form) for view in self._finder.views(forms[0].sought) for form in forms)

    def _places(self, view: View, hunk: Hunk, marks: list[int]) -> list[int]:
        """The first few lines where a hunk fits, under any of the lines that its anchors name."""
        sought, most = hunk.sought, misses.MOST_LISTED + 1
        if hunk.at_end:
            earliest, at = self._earliest(sought, marks[0] if marks else 0), len(self._document) - len(sought)
            if sought[-1].strip():
                at = min(at, max(earliest, view.filled_length() - len(sought)))
            return [at] if at >= earliest and view.has_at(sought, at) else []
        if not marks:
            fits = list(islice(view.fits(sought, self._cursor), most))
            is_settled = self._follows_landmark() and fits[:1] == [self._cursor]
            return fits[:1] if is_settled else fits
        places: set[int] = set()
        for mark in paced(marks):
            end = self._sections.end(mark)
            fits = list(islice(view.fits(sought, self._earliest(sought, mark), end), most))
            # A section's first line names all of the section, and any other line just what comes next.
            places.update(fits[:1] if end is None or (fits and fits[0] <= mark) else fits)
            if len(places) >= most:
                break
        return sorted(places)

    def _earliest(self, sought: list[str], mark: int) -> int:
        return max(self._cursor, mark + 1 - len(sought))  # a hunk may have its anchor among its own lines

    def _stray(self, hunk: Hunk, marks: list[int]) -> Placed:
        """Places a hunk that is not where its anchor or its end marker says, if its own lines leave no doubt."""
        finder, sought, mark = self._finder, hunk.sought, marks[0] if marks else 0
        start, end = self._earliest(sought, mark), self._sections.end(mark) if marks else None
        fits = list(islice(finder.folded.fits(sought, start), misses.MOST_LISTED + 1))
        if len(fits) == 1:
            found = self._document.lines(fits[0], fits[0] + len(sought)).texts
            if end is None or fits[0] <= end or any(self._sections.is_peer(mark, line) for line in found):
                return Placed(fits[0], hunk)
        if end is None or (fits[0] <= end if fits else finder.folded.find(sought, 0) is not None):
            raise PatchError(f"{self._label} does not match. {misses.why_absent(finder, sought, start, hunk.at_end)}")
        elsewhere = f" Its lines are further down, at {misses.listed(fits)}; if you mean those, change the @@ line."
        raise PatchError(
            f"{self._label} does not match under {clip(hunk.anchors[-1])!r}, in lines {mark + 1} to {end}."
            f"{elsewhere if fits else ''} {misses.nearest(finder, sought, start, end)}"
        )

    def _anchored(self, anchors: tuple[str, ...]) -> Iterator[list[int]]:
        """The lines that the last anchor can mean, read ever more loosely. Raises PatchError if there is none."""
        if not anchors:
            yield []
            return
        outer: list[int] = []
        for number, anchor in enumerate(anchors, 1):
            last = None
            for lines in self._finder.anchors(anchor):
                marks = self._within(lines, outer) if outer else (at for at in lines if self._is_ahead(at, anchor))
                if (found := list(islice(marks, _MOST_ANCHORS + 1))) and found != last:
                    if len(last := found) > _MOST_ANCHORS:
                        raise PatchError(f"{self._label} has an @@ line that is all over the file. Name a rarer one.")
                    if number < len(anchors):
                        break
                    yield found
            if last is None:
                raise PatchError(f"{self._label} has an @@ line that does not match. {self._why_no(anchor, outer)}")
            outer = last

    def _why_no(self, anchor: str, outer: list[int]) -> str:
        if outer and (end := self._sections.end(outer[0])) is not None:
            nearest = misses.nearest(self._finder, [anchor], outer[0] + 1, end - 1, is_opening=True)
            return f"It is not under the @@ line before it, in lines {outer[0] + 1} to {end}. {nearest}"
        return misses.why_absent(self._finder, [anchor], outer[0] + 1 if outer else self._cursor, is_anchor=True)

    def _within(self, lines: Iterator[int], outer: list[int]) -> Iterator[int]:
        waiting, reach = outer[::-1], 0
        for at in paced(lines):
            is_next = False
            while waiting and waiting[-1] < at:
                end = self._sections.end(waiting.pop())
                is_next, reach = is_next or end is None, max(reach, end or 0)
            if is_next or at < reach:
                yield at

    def _is_ahead(self, at: int, anchor: str) -> bool:
        """Whether a hunk under this line can follow the hunks so far. Two in one function may both name it."""
        if at >= self._cursor or at >= self.placed[-1].at:
            return True
        end = self._sections.end(at)
        return anchor in self.placed[-1].hunk.anchors if end is None else end >= self._cursor

    def _indented(self, placed: Placed) -> Placed:
        at, hunk, _ = placed
        fitted = reindented(hunk, self._document.lines(at, at + len(hunk.sought)).texts)
        if fitted is None:
            raise PatchError(
                f"{self._label} is indented otherwise than the file, so it is unclear how deep its '+' lines belong. "
                f"Copy the lines as the file has them:\n{misses.quote(self._document, at)}"
            )
        if fitted != hunk:
            self.notes.append(f"{self._label} was indented to match the file, at line {at + 1}.")
        return placed._replace(hunk=fitted)
