"""Finds every command that a line may run, as far as its text shows, for the rules that forbid or prompt.

Where `syntax` gives up on what is not certain, this reads any text, in time that grows with its length, and errs
towards finding too much. What a variable or a substitution would give is taken to be nothing.
"""

import re

from moorage.shell.syntax import names
from moorage.shell.wrappers import Argv, reads_commands, wrapped

MOST_DEPTH = 40
_MOST_WORK = 4_000_000
"""In characters. Each wrapper has its words read again, so a short line could otherwise take hours."""

_PLAIN = re.compile(r"""[^ \t\n'"\\$`;&|<>()}]+|\}""")
_PLAIN_IN_QUOTES = re.compile(r"""[^"\\$`]+|\"""")
_PLAIN_IN_BRACES = re.compile(r"""[^'"\\$`}]+""")
_REDIRECTION = re.compile(r"(?:\d{1,9}|\{\w{1,99}\})?(<<<|<<-|<<|>>|>\||[<>]&|<>|[<>](?!\())|&>>?")
_VARIABLE = re.compile(r"\$(?:[A-Za-z_]\w*|[\d@*#?$!-])")
_SINGLE = re.compile(r"'([^']*)'?")
_ANSI = re.compile(r"\$'((?:[^'\\]|\\.)*)'?", re.S)
_ESCAPE = re.compile(r"""\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[0-3]?[0-7]{1,2}|[nt\\'"])""")
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*)`?", re.S)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*(?:\[[^]]*\])?\+?=")
_BEFORE_A_COMMAND = names("! { } if then elif else while until do coproc")


class TooIntricateError(Exception):
    """The line is nested too deeply to be read."""


def commands_in(line: str) -> list[Argv]:
    """Gives the argv of each command in a line, and of each that those run in turn. Raises TooIntricateError."""
    survey = _Survey()
    survey.read(line, 0)
    while survey.has_shell and survey.inputs:
        survey.read(survey.inputs.pop(), 1)
    return list(survey.commands)


class _Survey:
    """What has been found so far."""

    def __init__(self) -> None:
        self.commands: dict[Argv, None] = {}
        self.inputs: list[str] = []
        """Texts that may be piped or redirected. They are commands if the line has a shell to read them."""
        self.has_shell = False
        self._work = 0

    def read(self, line: str, depth: int) -> None:
        self.spend(len(line), depth)
        _Scanner(line, self).commands(depth)

    def add(self, argv: Argv, depth: int) -> None:
        self.spend(sum(map(len, argv)) + len(argv), depth)
        if not argv or argv in self.commands:
            return
        self.commands[argv] = None
        self.has_shell = self.has_shell or reads_commands(argv)
        if argv[0] in ("echo", "printf"):
            words = [word.replace("\\n", "\n") for word in argv[1:] if not word.startswith("-")]
            self.inputs += [" ".join(words), *words[1:] * (argv[0] == "printf")]
        for inner in wrapped(argv):
            self.read(inner, depth + 1) if isinstance(inner, str) else self.add(inner, depth + 1)

    def spend(self, work: int, depth: int) -> None:
        self._work += work
        if depth > MOST_DEPTH or self._work > _MOST_WORK:
            raise TooIntricateError


class _Scanner:
    """A position in one text."""

    def __init__(self, text: str, survey: _Survey) -> None:
        self._text, self._survey, self._at = text, survey, 0
        self._heredocs: list[tuple[str, bool, bool]] = []
        """Those that start at the next line: the delimiter, whether it is quoted, and whether tabs are dropped."""

    def commands(self, depth: int, *, is_bracketed: bool = False, is_sum: bool = False) -> None:
        """Reads commands to the end of the text, or to the bracket that closes them. In a sum, `<<` is a shift."""
        self._survey.spend(0, depth)
        text, words, open_cases = self._text, list[str](), 0
        while self._at < len(text):
            character = text[self._at]
            if character in " \t" or text.startswith("\\\n", self._at):
                self._at += 1 + (character == "\\")
            elif character == "#" and not is_sum:
                self._at = self._end_of_row()
            elif redirection := self._take(_REDIRECTION):
                self._redirect("" if is_sum else redirection[1], depth)
            elif character in "\n;&|()":
                self._survey.add(tuple(words), depth)
                words, self._at = [], self._at + 1
                if character == "\n":
                    self._read_heredocs(depth)
                elif character == "(":
                    self.commands(depth + 1, is_bracketed=True, is_sum=is_sum or text[self._at - 2 : self._at] == "((")
                elif character == ")" and is_bracketed and not open_cases:
                    return
            elif (word := self._word(depth)) is None:
                continue
            elif words[:1] in (["function"], ["time"], ["for"]) and word in ("{", "do"):
                words = []
            elif words or not (word in _BEFORE_A_COMMAND or _ASSIGNMENT.match(word)):
                open_cases = max(open_cases + (0 if words else (word == "case") - (word == "esac")), 0)
                words.append(word)
        self._survey.add(tuple(words), depth)

    def _redirect(self, operator: str | None, depth: int) -> None:
        while self._text.startswith((" ", "\t"), self._at):
            self._at += 1
        start, target = self._at, self._word(depth) or ""
        if operator == "<<<":
            self._survey.inputs.append(target)
        elif operator in ("<<", "<<-"):
            self._heredocs.append((target, target != self._text[start : self._at], operator == "<<-"))

    def _read_heredocs(self, depth: int) -> None:
        waiting, self._heredocs = self._heredocs, []
        for name, is_quoted, drops_tabs in waiting:
            start = end = self._at
            while self._at < len(self._text):
                row = self._text[self._at : self._end_of_row()]
                bare = row.lstrip("\t") if drops_tabs else row
                if bare == name or (depth and bare.startswith(f"{name})")):
                    self._at += len(row) - len(bare) + len(name)
                    break
                end = self._at = self._at + len(row) + 1
            self._at += self._text.startswith("\n", self._at)
            self._survey.inputs.append(body := self._text[start:end])
            if not is_quoted:
                self._survey.spend(len(body), depth)
                _Scanner(body, self._survey)._quoted(depth + 1, closer="")

    def _word(self, depth: int) -> str | None:
        """Reads a word. Gives None for one that has no text of its own, such as `$name`."""
        text, pieces = self._text, []
        while self._at < len(text):
            if text.startswith(("<(", ">("), self._at):
                self._at += 2
                self.commands(depth + 1, is_bracketed=True)
            elif text[self._at] in " \t\n;&|<>()":
                break
            elif (piece := self._piece(_PLAIN, depth)) is not None:
                pieces.append(piece)
        return "".join(pieces) if pieces else None

    def _piece(self, plain: re.Pattern[str], depth: int) -> str | None:
        if found := self._take(plain):
            return found[0]
        if found := self._take(_SINGLE):
            return found[1]
        if found := self._take(_ANSI):
            return _ESCAPE.sub(lambda escape: escape[0].encode().decode("unicode_escape"), found[1])
        if self._text.startswith(('"', '$"'), self._at):
            self._at = self._text.index('"', self._at) + 1
            return self._quoted(depth, closer='"')
        return self._special(depth, escapable=None)

    def _quoted(self, depth: int, closer: str) -> str:
        pieces = []
        while self._at < len(self._text):
            if (found := self._take(_PLAIN_IN_QUOTES)) and found[0] == closer:
                break
            pieces.append(found[0] if found else self._special(depth, escapable='$`"\\') or "")
        return "".join(pieces)

    def _special(self, depth: int, escapable: str | None) -> str | None:
        """Reads what starts with a backslash, a backtick or a dollar sign, and gives its text if that is known."""
        text, pair = self._text, self._text[self._at : self._at + 2]
        if found := self._take(_BACKTICKS):
            self._survey.read(re.sub(r"\\([$`\\])", r"\1", found[1]), depth + 1)
        elif pair[0] == "\\":
            self._at += 2
            return None if pair == "\\\n" else pair[1:] if escapable is None or pair[1:] in escapable else pair
        elif pair == "$(":
            self._at += 2
            self.commands(depth + 1, is_bracketed=True)
        elif pair == "${":
            self._survey.spend(0, depth)
            self._at += 2
            while self._at < len(text) and text[self._at] != "}":
                self._piece(_PLAIN_IN_BRACES, depth + 1)
            self._at += 1
        elif not self._take(_VARIABLE):
            self._at += 1
            return "$"
        return None

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def _end_of_row(self) -> int:
        end = self._text.find("\n", self._at)
        return len(self._text) if end < 0 else end
