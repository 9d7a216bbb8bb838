"""Globs as git reads them, turned into regular expressions that do not backtrack."""

import re
from itertools import count

_GLOB_PART = re.compile(r"\\.|\[[!^]?\]?(?:\[:[a-z]+:\]|\\.|[^\]])*+\]|.")
_MEMBER = re.compile(r"\[:([a-z]+):\]|\\?(.)(?:-\\?(.))?")
_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-.0-~",
    "lower": "a-z",
    "print": " -.0-~",
    "punct": r"!-.:-@\[-`{-~",
    "space": r" \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}
_GROUPS = count()


def pattern_of(glob: str) -> str:
    """The regular expression for a whole relative path. Only `**` matches across a slash."""
    *above, last = glob.split("/")
    runs = "".join("\0" if each == "**" else f"{_segment(each)}/" for each in above).split("\0")
    runs[-1] += ".+" if last == "**" else _segment(last)
    return _joined(runs, "(?:[^/]+/)*")


def _segment(glob: str) -> str:
    runs = [""]
    for part in _GLOB_PART.findall(glob):
        if part == "*":
            runs.append("")
        else:
            runs[-1] += "[^/]" if part == "?" else _one_of(part[1:-1]) if len(part) > 2 else re.escape(part[-1])
    return _joined(runs, "[^/]*")


def _one_of(members: str) -> str:
    is_negated = members.startswith(("!", "^"))
    listed = ""
    for name, low, high in _MEMBER.findall(members[is_negated:]):
        if name:
            listed += _CLASSES.get(name, "")
        elif low <= (high or low):
            listed += f"{re.escape(low)}-{re.escape(high or low)}"
    return f"[^/{listed}]" if is_negated else f"[{listed}]" if listed else "(?!)"


def _joined(runs: list[str], gap: str) -> str:
    """Joins the parts of a glob into a pattern that does not backtrack.

    Each run but the last is taken at its first place, which loses no match and leaves nothing to try again.
    """
    first, *rest = runs
    names = (f"g{next(_GROUPS)}" for _ in rest)
    settled = "".join(f"(?=(?P<{name}>{gap}?{run}))(?P={name})" for run, name in zip(rest[:-1], names, strict=False))
    return first + settled + (gap + rest[-1] if rest else "")
