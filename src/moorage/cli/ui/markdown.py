"""Markdown, drawn a line at a time as it arrives.

A line that has been given out is final, so nothing is ever drawn twice, however long the message or whatever becomes of
the window. A long paragraph is given out in rows. Only a table waits for its end, as its columns depend on all rows.
"""

import re
from bisect import bisect
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate

from markdown_it import MarkdownIt
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound
from rich import box
from rich.console import Console, ConsoleOptions, RenderableType
from rich.rule import Rule
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from moorage.cli.ui.styled import Hanging, plain, unwrapped

_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_FENCE = re.compile(r"( *(?:(?:[-*+]|\d{1,9}[.)]) +)?)(`{3,}(?=[^`]*$)|~{3,}) *([\w+#-]*)")
_HEADING = re.compile(r" {0,3}(#{1,6}) +(.*)")
_RULE = re.compile(r" {0,3}([-*_=])( *\1){2,} *")
_QUOTE = re.compile(r" {0,3}((?:> ?){1,8})(.*)")
_ITEM = re.compile(r"( *)(?:([-*+]|\d{1,9}[.)]) +)?(.*)")
_CELL_BORDER = re.compile(r"(?<!\\)\|(?!$)")
_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "link": "underline"}
_THEME = Syntax.get_theme("ansi_dark")
_CODE = "cyan"
_LONGEST_STYLED = 10_000
"""Characters in a line, or in a block of code. Beyond this, styling them again and again would slow the stream."""
_MOST_ROWS = 200
_NARROWEST_COLUMN = 6
"""With its padding. rich leaves out a column that it has no room for."""
_HELD_ROWS = 3
_MAY_OPEN = re.compile(r"`|(?<!\w)_+\w|(\*|~~)\S|\[[^\]]*(\]\(|\]?\Z)")
"""What text that is still to come may turn into markup."""


class MarkdownStream:
    """Draws one message, whose text is fed to it in pieces."""

    def __init__(self) -> None:
        self._unfinished = ""
        self._given = ""
        """The start of the unfinished line as it is drawn, if that has been given out."""
        self._rows: list[str] = []
        self._fence: re.Match[str] | None = None
        self._code = ""
        self._has_begun = self._owes_gap = False

    def feed(self, text: str) -> list[RenderableType]:
        """Takes the next piece of text, and returns the lines that have become final."""
        *lines, self._unfinished = (self._unfinished + text).split("\n")
        done: list[RenderableType] = []
        code: list[str] = []
        for line in (each.replace("\r", "").expandtabs(4) for each in lines):
            if self._fence and not _closes(self._fence, line):
                code.append(line)
                continue
            done += self._highlighted(code)
            code.clear()
            done += self._line(line)
        return done + self._highlighted(code)

    def overflow(self, console: Console) -> list[RenderableType]:
        """Gives out the first rows of an unfinished paragraph, which would otherwise be out of sight until its end."""
        line = self._unfinished
        if self._fence or line.lstrip().startswith(("|", "```", "~~~")) or len(line) > _LONGEST_STYLED:
            return []
        if not isinstance(rest := self._rest_of(line), Hanging):
            return []
        rows = rest.body.wrap(console, max(console.width - rest.mark.cell_len, 2), overflow="fold")
        end = 0
        for words in (row.plain.strip() for row in rows[:-_HELD_ROWS]):
            end = rest.body.plain.find(words, end) + len(words)
        if not end:
            return []
        head = rest.body[: len(rest.body) - len(rest.body.plain[end:].lstrip())]
        prose = list(head.plain)
        for code in (span for span in head.spans if span.style == _CODE):
            prose[code.start : code.end] = "x" * (code.end - code.start)
        if _MAY_OPEN.search("".join(prose)):
            return []
        self._given += head.plain
        return self._table() + self._spaced([Hanging(rest.mark, head, rest.below)])

    def finish(self) -> list[RenderableType]:
        """Returns all that is left, now that the message has ended."""
        return self.feed("\n" if self._unfinished else "") + self._table()

    def pending(self) -> list[RenderableType]:
        """Returns what has come and is not final, as it looks so far."""
        line = self._unfinished
        shown: list[RenderableType] = [plain(row, "dim") for row in self._rows[-10:]]
        if line.strip(" `~"):
            is_plain = self._fence or len(line) > _LONGEST_STYLED
            shown.append(plain(line[-1000:]) if is_plain else self._rest_of(line))
        return [Text(), *shown] if shown and self._owes_gap else shown

    def _line(self, line: str) -> list[RenderableType]:
        if self._fence:
            self._fence = None
            return [Text("```", "dim")]
        if line.lstrip().startswith("|") and len(self._rows) < _MOST_ROWS:
            self._rows.append(line)
            return []
        done = self._table()
        if not line.strip():
            self._owes_gap = self._has_begun
            return done
        if fence := _FENCE.match(line):
            self._fence, self._code = fence, ""
            return done + self._spaced([plain(f"{fence[1].lstrip()}```{fence[3]}", "dim")])
        rest, self._given = self._rest_of(line), ""
        return done + self._spaced([rest])

    def _rest_of(self, line: str) -> RenderableType:
        whole = _prose(line, is_styled=bool(self._given) or len(line) <= _LONGEST_STYLED)
        if self._given and isinstance(whole, Hanging) and whole.body.plain.startswith(self._given):
            return Hanging(whole.below, whole.body[len(self._given) :], whole.below)
        return whole

    def _spaced(self, block: list[RenderableType]) -> list[RenderableType]:
        gap, self._owes_gap, self._has_begun = self._owes_gap, False, True
        return [Text(), *block] if gap else block

    def _highlighted(self, lines: list[str]) -> list[RenderableType]:
        if not lines or not self._fence:
            return []
        indent = " " * len(self._fence[1])
        texts = [plain(line.removeprefix(indent)) for line in lines]
        if lexer := _lexer(self._fence[3]):
            # With what came before, since a line may be inside a string or a comment.
            code = self._code + "".join(f"{each.plain}\n" for each in texts)
            if len(code) < 10 * _LONGEST_STYLED:
                _colour(texts, lexer, code, len(self._code))
            self._code = code if len(code) < _LONGEST_STYLED else ""
        return [*map(unwrapped, texts)]

    def _table(self) -> list[RenderableType]:
        source, self._rows = self._rows, []
        if not source:
            return []
        tokens = _PARSER.parse("\n".join(row.strip() for row in source))
        rows: list[list[Text]] = []
        for token in tokens if tokens[0].type == "table_open" else ():
            if token.type == "tr_open":
                rows.append([])
            elif token.type == "inline":
                rows[-1].append(_inline(token.content))
        # The parser drops the cells that have no heading, as when a `|` in code has made one too many.
        if not rows or any(len(_CELL_BORDER.findall(row.strip())) > len(rows[0]) for row in source):
            return self._spaced([*map(_prose, source)])
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style="dim")
        for heading in rows[0]:
            table.add_column(heading, overflow="fold")
        for row in rows[1:]:
            table.add_row(*row)
        return self._spaced([_TableIfItFits(table, source)])


class _TableIfItFits:
    def __init__(self, table: Table, source: list[str]) -> None:
        self._table, self._source = table, source

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        fits = options.max_width >= _NARROWEST_COLUMN * len(self._table.columns)
        yield from [self._table] if fits else map(_prose, self._source)


def markdown(text: str) -> list[RenderableType]:
    stream = MarkdownStream()
    return stream.feed(text) + stream.finish()


@lru_cache(32)
def _lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language)
    except ClassNotFound:
        return None


def _colour(lines: list[Text], lexer: Lexer, code: str, start: int) -> None:
    """Highlights `lines`, which are those of `code` from `start` on."""
    starts = list(accumulate((len(line) + 1 for line in lines), initial=start))
    for at, kind, token in lexer.get_tokens_unprocessed(code):
        if (end := at + len(token)) > start and token.strip() and (style := _THEME.get_style_for_token(kind)):
            for row in range(max(bisect(starts, at) - 1, 0), min(bisect(starts, end - 1), len(lines))):
                lines[row].stylize(style, max(at - starts[row], 0), end - starts[row])


def _closes(fence: re.Match[str], line: str) -> bool:
    is_shallow = len(line) - len(line.lstrip()) < len(fence[1]) + 4
    return is_shallow and line.strip().startswith(fence[2]) and not line.strip().strip(fence[2][0])


def _prose(line: str, *, is_styled: bool = True) -> RenderableType:
    if not is_styled:
        return unwrapped(plain(line))
    if heading := _HEADING.fullmatch(line):
        return Hanging(Text(), _inline(heading[2], "bold underline" if len(heading[1]) < 3 else "bold"))
    if _RULE.fullmatch(line):
        return Rule(style="dim")
    if quote := _QUOTE.fullmatch(line):
        bars = Text("│ " * quote[1].count(">"), "dim")
        return Hanging(bars, _inline(quote[2], "italic"), bars)
    item = _ITEM.fullmatch(line)
    assert item
    indent, mark, body = item.groups()
    mark = "" if not mark else "• " if mark in "-*+" else f"{mark} "
    return Hanging(Text(indent[:24] + mark), _inline(body))


def _inline(source: str, style: str = "") -> Text:
    """Draws the markup within one line. A link shows where it leads.

    Text is made harmless after parsing, which turns entities into characters.
    """
    text = Text(style=style)
    opened: list[tuple[int, str]] = []
    for token in _PARSER.parseInline(source)[0].children or ():
        if token.nesting == 1:
            opened.append((len(text), str(token.attrs.get("href", ""))))
        elif token.nesting == -1:
            start, address = opened.pop()
            text.stylize(_STYLES[token.type.removesuffix("_close")], start)
            if address and address.removeprefix("mailto:") != text.plain[start:]:
                text.append(plain(f" ({address})", "dim"))
        elif token.type == "image":
            text.append(plain(f"[image: {token.content}] ({str(token.attrs.get('src'))[:200]})", "dim"))
        else:
            text.append(plain(token.content, _CODE if token.type == "code_inline" else ""))
    return text
