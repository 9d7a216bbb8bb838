"""A file's text as lines, in a form that gives the same text back."""

from msgspec import Struct


class Lines(Struct, frozen=True):
    """The lines of a file, with their endings kept apart."""

    texts: list[str]
    ends: list[str]
    """Each line's own ending. The last one is empty in a file with no final newline."""

    def joined(self) -> str:
        return "".join(map(str.__add__, self.texts, self.ends))


def separator(text: str) -> str:
    """Gives what ends a text's lines.

    A lone CR does so only in a file that has no LF, and is elsewhere part of its line.
    """
    return "\r" if "\r" in text and "\n" not in text else "\n"


def split(text: str, end: str | None = None) -> Lines:
    """Splits a text, or with `end`, a part of a text that has this separator."""
    end = end or separator(text)
    *whole, rest = text.split(end)
    if "\r" in text:
        texts = [line.rstrip("\r") for line in whole]
        ends = [line[len(bare) :] + end for line, bare in zip(whole, texts, strict=True)]
    else:
        texts, ends = whole, [end] * len(whole)
    return Lines([*texts, rest], [*ends, ""]) if rest else Lines(texts, ends)
