"""Styled text for the terminal. All that comes from elsewhere passes through `plain`, and is never read as markup."""

import re
from collections.abc import Iterator

from rich.console import Console, ConsoleOptions
from rich.segment import Segment
from rich.text import Text

from moorage.cli.ui.terminal import harmless

_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*([@-~]|\Z)|\][^\x07\x1b\n]*(\x07|\x1b\\)|[()][0-9A-B]|\Z)")


def new_console(*, is_styled: bool) -> Console:
    """Returns a console that uses the terminal's own sixteen colours, which suit its background.

    NO_COLOR leaves only bold and the like.
    """
    return Console(color_system="standard" if is_styled else None, markup=False, emoji=False, highlight=False)


def plain(text: str, style: str = "") -> Text:
    return Text(harmless(text).expandtabs(4), style)


def unwrapped(text: Text) -> Text:
    """Leaves text for the terminal to wrap, so that it can be copied as it was written."""
    text.no_wrap, text.overflow = True, "ignore"
    return text


def clipped(text: Text) -> Text:
    """Cuts text off at the terminal's edge, with an ellipsis."""
    text.no_wrap, text.overflow = True, "ellipsis"
    return text


def output_lines(output: str) -> list[str]:
    """Splits a program's output into lines, without colours, and with only the last state of a redrawn line."""
    lines = _SEQUENCE.sub("", output).rstrip().split("\n")
    return [line.rstrip("\r").rpartition("\r")[2] for line in lines] if lines != [""] else []


class Hanging:
    """Text that is wrapped beside a mark, such as a bullet. `below` stands under the mark."""

    def __init__(self, mark: Text, body: Text, below: Text | None = None) -> None:
        self.mark, self.body, self.below = mark, body, below or Text(" " * mark.cell_len)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        mark, below = self.mark, self.below
        if options.max_width < 2 * mark.cell_len + 4:
            if mark.plain.strip():
                yield from mark.render(console, end="\n")
            mark = below = Text("  ")
        width = max(options.max_width - mark.cell_len, 2)
        fits = self.body.cell_len <= width and "\n" not in self.body.plain
        for number, line in enumerate([self.body] if fits else self.body.wrap(console, width, overflow="fold")):
            line.rstrip()
            yield from Text.assemble(below if number else mark, line).render(console, end="\n")


def marked(mark: str, text: str, mark_style: str = "", style: str = "") -> Hanging:
    return Hanging(Text(mark, mark_style), plain(text, style))


def note(text: str) -> Hanging:
    return marked("", text, style="dim")


def warning(text: str) -> Hanging:
    return marked("warning: ", text, "yellow")


def failure(text: str) -> Hanging:
    return marked("error: ", text, "bold red")
