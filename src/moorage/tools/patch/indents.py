"""Indenting a hunk's added lines like the file, when the hunk was found only by ignoring indentation."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from moorage.tools.patch.operations import Hunk
from moorage.tools.patch.sections import indent_of

_Rule = Callable[[str], str | None]


def reindented(hunk: Hunk, found: Sequence[str]) -> Hunk | None:
    """Fits a hunk to the lines that it was `found` at. Gives None if it is unclear how deep the added ones belong."""
    old = [row for row in hunk.lines if row[0] != "+"]
    pairs = [
        (mark, indent_of(text), indent_of(real)) for (mark, text), real in zip(old, found, strict=True) if text.strip()
    ]
    added = [indent_of(text) for mark, text in hunk.lines if mark == "+" and text.strip()]
    # Removed lines are the better guide, since a kept line often just lacks the space that marks it.
    guides = {(given, real) for mark, given, real in pairs if mark == "-"} or {
        (given, real) for _, given, real in pairs if real != f" {given}"
    }
    if not added or all(given == real for given, real in guides):
        return hunk
    known = dict(guides)
    if len(known) < len(guides) or added[0] not in known:
        return None
    rules: list[_Rule] = [known.get, *_rules(*max(guides, key=lambda pair: (len(pair[0]), pair)))]
    for rule in rules:
        if all(rule(given) == real for given, real in guides) and None not in map(rule, added):
            lines = (
                (mark, f"{rule(indent_of(text))}{text.lstrip()}" if mark == "+" and text.strip() else text)
                for mark, text in hunk.lines
            )
            return replace(hunk, lines=tuple(lines))
    return None


def _rules(given: str, real: str) -> list[_Rule]:
    """The ways in which one indent could have become the other: by a shift, or by spaces in place of tabs."""
    if real.endswith(given) and len(set(real)) == 1:
        return [lambda indent: real[len(given) :] + indent if set(indent) <= set(real) else None]
    if given.endswith(real):
        extra = given[: len(given) - len(real)]
        return [lambda indent: indent[len(extra) :] if indent.startswith(extra) else None]
    if set(real) == {"\t"} and set(given) == {" "} and (width := len(given) // len(real)):
        return [lambda indent: None if len(indent) % width else "\t" * (len(indent) // width)]
    return []
