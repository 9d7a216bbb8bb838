"""Writing text from models, tools and servers to a terminal."""

import re
import sys
from collections.abc import Sequence

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    """Spells out control characters, so that the terminal shows them instead of obeying them."""
    return _CONTROLS.sub(lambda found: "" if found[0] == "\r" else ascii(found[0])[1:-1], text)


def with_returns_shown(text: str) -> str:
    """Spells out lone carriage returns in what is to be approved.

    Code after one would look like part of a comment before it.
    """
    return text.replace("\r\n", "\n").replace("\r", "\\r")


def one_line(text: str, width: int) -> str:
    text = harmless(" ".join(text[: width * 4].split()))
    return text if len(text) <= width else text[: width - 3] + "..."


def table(rows: Sequence[Sequence[str]]) -> str:
    cells = [[harmless(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def remark(text: str, end: str = "\n") -> None:
    """Prints text harmlessly on stderr."""
    print(harmless(text), end=end, file=sys.stderr, flush=True)


def show(*lines: str) -> None:
    """Prints lines that quote a file, with every unprintable character spelled out.

    That goes for line breaks and invisible characters too, or an entry could hide one part behind another.
    """
    for line in lines:
        print("".join(each if each.isprintable() else ascii(each)[1:-1] for each in line), flush=True)


def counted(count: int, one: str, several: str = "") -> str:
    """Returns the number with its noun, whose plural is `several` or else ends in s."""
    return f"{count} {one if count == 1 else several or f'{one}s'}"
