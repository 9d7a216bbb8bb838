"""The part of a file that a line opens, such as a function, a table of settings or a chapter."""

import re
from collections.abc import Iterator

from moorage.tools.patch.document import Document

_TABLE = re.compile(r"\[.+\]\s*(#.*)?$")
_HEADING = re.compile(r"(#{1,6}) ")
_CARRIES_ON = re.compile(r"[)\]{}*`]|#(?!\w.*\{)|//|/\*|(else|elif|except|catch|finally|where)\b|(public|pr\w+):$")
"""A line that belongs to the section above it, however far to the left it is."""


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _depth(line: str) -> int:
    return len(indent_of(line).expandtabs())


class Sections:
    """Finds where sections end. It knows no language, and goes by indentation, `[tables]` and Markdown's headings."""

    def __init__(self, document: Document, name: str) -> None:
        self._document = document
        self._has_headings = name.lower().endswith((".md", ".markdown", ".mdx"))
        self._ends: dict[int, int | None] = {}

    def end(self, start: int) -> int | None:
        """The line that opens the next section, or the file's length. None if the line `start` opens nothing."""
        if start not in self._ends:
            self._ends[start] = self._find_end(start)
        return self._ends[start]

    def is_peer(self, start: int, line: str) -> bool:
        """Whether a line is of the rank of the line `start` or above, and so cannot be inside its section."""
        return self._is_peer(self._document.lines(start, start + 1).texts[0], line)

    def _is_peer(self, first: str, line: str) -> bool:
        if self._has_headings and (heading := _HEADING.match(first)):
            return bool((other := _HEADING.match(line)) and len(other[1]) <= len(heading[1]))
        if _TABLE.match(first):
            return bool(_TABLE.match(line))
        return bool(line.strip()) and _depth(line) <= _depth(first) and not _CARRIES_ON.match(line.strip())

    def _find_end(self, start: int) -> int | None:
        rows, length = self._filled_rows(start), len(self._document)
        _, first = next(rows, (start, ""))
        if (self._has_headings and _HEADING.match(first)) or _TABLE.match(first):
            is_code = False
            for at, line in rows:
                is_code ^= line.startswith("```")
                if not is_code and self._is_peer(first, line):
                    return at
            return length
        before = next(rows, None)
        if not before or not _opens(first, before[1]):
            return None
        is_quoted = False
        for at, line in rows:
            if not is_quoted and self._is_peer(first, before[1]) and _opens(before[1], line):
                return before[0]
            is_quoted ^= before[1].count('"""') % 2 == 1
            before = at, line
        return length

    def _filled_rows(self, start: int) -> Iterator[tuple[int, str]]:
        for block in self._document.blocks_from(start):
            first = max(start, block.numbers.start)
            lines = self._document.lines(first, block.numbers.stop).texts
            yield from ((at, line) for at, line in enumerate(lines, first) if line.strip())


def _opens(line: str, following: str) -> bool:
    return _depth(following) > _depth(line) or following.strip() == "{" or line.rstrip().endswith("{")
