"""Finding the `@path` imports in a file of instructions."""

import re
from collections.abc import Iterator

_FENCE = re.compile(r"[\s>]*(`{3,}(?=[^`]*$)|~{3,})(.*)")
_CODE_OR_IMPORT = re.compile(r"(?<!`)(`{1,3})(?!`).*?(?<!`)\1(?!`)|(?<![^\s(\[*_\"'])@((?:\\ |[^\s`\0])+)")
_COMMENT = re.compile(r"<!--.*?-->", re.S)
_PUNCTUATION = ".,;:!?)]*_\"'"


def imports_in(text: str) -> Iterator[tuple[str, str]]:
    """Yields each path as it is written, and without a heading or punctuation after it. Code and comments have none."""
    closed, end, rest = text.rpartition("-->")  # so that comments with no end cost no search each
    fence, text = "", _COMMENT.sub(" ", closed + end) + rest
    for line in text.split("\n") if "@" in text else ():
        mark = _FENCE.match(line)
        if fence:
            fence = "" if mark and mark[1].startswith(fence) and not mark[2].strip() else fence
        elif mark:
            fence = mark[1]
        else:
            for path in (each[2].replace("\\ ", " ") for each in _CODE_OR_IMPORT.finditer(line) if each[2]):
                yield path, path.partition("#")[0].rstrip(_PUNCTUATION)
