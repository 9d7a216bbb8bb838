"""The types of a parsed patch, and the limits on its size."""

from typing import Literal

from msgspec import Struct

from moorage.domain.errors import InvalidInputError

MIB = 1024 * 1024
MAX_PATCH_CHARACTERS = 16 * MIB
MAX_FILES = 1_000
MAX_HUNKS = 10_000
MAX_PATH_CHARACTERS = 4_096
MAX_FILE_BYTES = 32 * MIB
MAX_FILE_LINES = 1_000_000
MAX_TOTAL_BYTES = 128 * MIB
MAX_SHOWN_BYTES = MIB
"""The largest file whose whole text goes into a diff."""
MAX_TOTAL_SHOWN_BYTES = 4 * MIB
"""How much a patch shows of all the files that it deletes or replaces."""


class PatchError(InvalidInputError):
    """A patch that is malformed, does not fit the files, or could not be written."""


class Hunk(Struct, frozen=True):
    """One run of kept, removed and added lines, with what helps to find its place."""

    lines: tuple[tuple[str, str], ...]
    """Each line's mark (a space, `-` or `+`) and its text."""
    anchors: tuple[str, ...] = ()
    at_end: bool = False
    hint: int | None = None
    """How many lines of the file precede the hunk, according to a unified-diff header."""
    final_newline: bool | None = None
    """Set only when the hunk asks to add or to remove it."""

    @property
    def sought(self) -> list[str]:
        """The lines that the file must have."""
        return [text for mark, text in self.lines if mark != "+"]

    @property
    def result(self) -> list[str]:
        return [text for mark, text in self.lines if mark != "-"]

    @property
    def has_changes(self) -> bool:
        return any(mark != " " for mark, _ in self.lines)


class Replacement(Struct, frozen=True):
    """An exact text, which need not be whole lines, and what takes its place."""

    old: str
    new: str
    is_everywhere: bool = False


class Operation(Struct, frozen=True):
    """What a patch says about one file."""

    kind: Literal["add", "update", "delete"]
    path: str
    content: str = ""
    hunks: tuple[Hunk, ...] = ()
    move_to: str | None = None
    replacement: Replacement | None = None
    """What an update does in place of hunks."""
    may_replace: bool = True
    """Whether an addition may take the place of a file that has content."""


class Patch(Struct, frozen=True):
    """A parsed patch."""

    operations: tuple[Operation, ...]


def clip(line: str, limit: int = 200) -> str:
    """A line short enough to quote in an error."""
    return line if len(line) <= limit else line[:limit] + " [cut]"
