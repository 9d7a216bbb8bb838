"""Changing single values of a JSON or TOML text, while every other character stays where it is."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from moorage.config.edit.key_paths import KeyPath
from moorage.config.edit.toml_text import TOKEN, dotted, inline, path_of, statements_of, valid_toml
from moorage.config.jsonc import to_plain_json
from moorage.wire.codec import valid_text


class _Part(NamedTuple):
    """A key with its value, or an item of a list, whose key is its index."""

    path: KeyPath
    start: int
    value_start: int
    end: int


class SourceText:
    """Gathers edits to a valid text. Paths mean what they did before any of them."""

    def __init__(self, text: str, is_toml: bool) -> None:
        self._is_toml, self._lacks_line_end = is_toml, not text.endswith("\n")
        self._text = text + "\n" * self._lacks_line_end
        self._plain = valid_toml(self._text) if is_toml else to_plain_json(self._text)
        self._edits: list[tuple[int, int, str]] = []
        self._inner: dict[_Part, list[_Part]] = {}
        self._lines = list(statements_of(self._plain)) if is_toml else []
        self._roots = [
            _Part(each.path, each.start, each.value.start, each.value.stop) for each in self._lines if each.value
        ]
        if not is_toml:
            self._roots = [_Part((), 0, self._plain.index("{"), self._plain.rindex("}") + 1)]

    def edited(self) -> str:
        pieces, at = [], 0
        for start, end, replacement in sorted(self._edits, key=lambda edit: edit[:2]):
            pieces += [self._text[at:start], replacement]
            at = end
        text = "".join(pieces) + self._text[at:]
        # With the last line gone, the one before it may end in CRLF.
        line_end = "\r\n" if text.endswith("\r\n") and not self._text.endswith("\r\n") else "\n"
        return text.removesuffix(line_end) if self._lacks_line_end else text

    def spelled(self, value: Any) -> str:
        """Writes a new value in the text's syntax."""
        return inline(value) if self._is_toml else json.dumps(value, ensure_ascii=False)

    def spelling(self, path: KeyPath) -> str:
        """Gives the value at `path` as the text writes it."""
        part = self._part(path)
        return self._text[part.value_start : part.end]

    def members(self, path: KeyPath) -> list[KeyPath]:
        """Lists the paths of what is written between a value's brackets."""
        return [part.path for part in self._parts_of(self._part(path))]

    def replace(self, path: KeyPath, spelling: str) -> None:
        part = self._part(path)
        self._edits.append((part.value_start, part.end, spelling))

    def replace_first(self, path: KeyPath, count: int, spellings: Sequence[str]) -> None:
        """Puts `spellings` in place of the first `count` items of a list."""
        whole = self._part(path)
        items, new = self._parts_of(whole), ", ".join(spellings)
        if not items:
            self._insert(whole.value_start + 1, new)
            return
        if new:
            self._insert(items[0].start, new + (f",{self._lead(items[0]) or ' '}" if items[count:] else ""))
        self._cut_first(whole, count, may_close=not new)

    def add(self, path: KeyPath, spelling: str, after: str | None = None) -> None:
        """Adds a new key, which follows its sibling `after`, or else the last one."""
        parent, anchor = path[:-1], (*path[:-1], after) if after else path[:-1]
        for line in reversed(self._lines):
            if (
                line.path[: len(anchor)] == anchor
                and len(line.table) <= len(parent)
                and (line.path != parent or not line.value)
            ):
                indent = re.match(r"[ \t]*", self._text[line.start : line.end])
                line_end = "\r\n" if self._text.endswith("\r\n", 0, line.end) else "\n"
                key = dotted(path[len(line.table) :])
                self._insert(line.end, f"{indent[0] if indent else ''}{key} = {spelling}{line_end}")
                return
        whole = self._holder(anchor if after else path)
        key = f"{dotted(path[len(whole.path) :])} =" if self._is_toml else f"{self.spelled(path[-1])}:"
        if siblings := [each for each in self._parts_of(whole) if each.path[: len(anchor)] == anchor]:
            self._insert(siblings[-1].end, f",{self._lead(siblings[-1]) or ' '}{key} {spelling}")
        else:
            self._insert(whole.value_start + 1, f"{key} {spelling}")

    def remove(self, path: KeyPath) -> None:
        if lines := [line for line in self._lines if line.path[: len(path)] == path]:
            for line in lines:
                comment = self._text.find("#", line.value.stop if line.value else line.start, line.end)
                self._edits.append((line.start, line.end if comment < 0 else comment, ""))
            return
        whole, part = self._holder(path), self._part(path)
        parts = self._parts_of(whole)
        if index := parts.index(part):
            self._cut_comma(parts[index - 1].end, part.start)
            self._edits.append((part.start, part.end, ""))
        else:
            self._cut_first(whole, 1, may_close=True)

    def _insert(self, at: int, text: str) -> None:
        self._edits.append((at, at, text))

    def _cut_first(self, whole: _Part, count: int, *, may_close: bool) -> None:
        parts, opening, closing = self._parts_of(whole), whole.value_start + 1, whole.end - 1
        for index, part in enumerate(parts[:count]):
            self._edits.append((part.start, part.end, ""))
            if index + 1 < len(parts):
                self._cut_comma(part.end, parts[index + 1].start)
        if not may_close or count < len(parts):
            return
        before, after = self._text[opening : parts[0].start], self._text[parts[-1].end : closing]
        if before.isspace() and not after.strip(", \t\r\n"):  # the agent has since spread it over several lines
            self._edits += [(opening, parts[0].start, ""), (parts[-1].end, closing, "")]
        elif (comma := self._without_comments(after).find(",")) >= 0:
            self._edits.append((parts[-1].end + comma, parts[-1].end + comma + 1, ""))

    def _without_comments(self, gap: str) -> str:
        """Blanks out the comments, so that the text keeps its length."""
        return re.sub("#.*", lambda comment: " " * len(comment[0]), gap) if self._is_toml else to_plain_json(gap)

    def _cut_comma(self, start: int, end: int) -> None:
        """Removes a comma, with the space around it unless that has a comment."""
        if self._text[start:end].strip() != ",":
            start, end = next(token.span() for token in self._tokens(start, end))
        self._edits.append((start, end, ""))

    def _lead(self, part: _Part) -> str:
        """The line break and indent before a part that begins its line."""
        line_start = self._text.rfind("\n", 0, part.start)
        line_start -= self._text.endswith("\r", 0, line_start)
        lead = self._text[line_start : part.start] if line_start >= 0 else ""
        return lead if lead.isspace() else ""

    def _part(self, path: KeyPath) -> _Part:
        *_, part = self._toward(path)
        if part.path != path:
            raise LookupError(path)
        return part

    def _holder(self, path: KeyPath) -> _Part:
        return [part for part in self._toward(path) if part.path != path][-1]

    def _toward(self, path: KeyPath) -> Iterator[_Part]:
        parts = self._roots
        # Of two equal keys, the later one counts.
        while part := next((each for each in reversed(parts) if each.path == path[: len(each.path)]), None):
            yield part
            parts = self._parts_of(part) if part.path != path else []

    def _parts_of(self, whole: _Part) -> list[_Part]:
        if whole not in self._inner:
            self._inner[whole] = list(self._split(whole))
        return self._inner[whole]

    def _split(self, whole: _Part) -> Iterator[_Part]:
        is_list, depth, index = self._plain[whole.value_start] == "[", 0, 0
        own: list[re.Match[str]] = []
        for token in self._tokens(whole.value_start + 1, whole.end):
            word = token[0]
            if depth or word not in (",", "]", "}"):
                depth += (word in ("[", "{")) - (word in ("]", "}"))
                if not depth or (depth == 1 and word in ("[", "{")):
                    own.append(token)
            elif own:
                sign = -1 if is_list else next(at for at, each in enumerate(own) if each[0] in (":", "="))
                key = (str(index),) if is_list else self._key(self._plain[own[0].start() : own[sign].start()])
                yield _Part(whole.path + key, own[0].start(), own[sign + 1].start(), own[-1].end())
                own, index = [], index + 1

    def _tokens(self, start: int, end: int) -> Iterator[re.Match[str]]:
        return (token for token in TOKEN.finditer(self._plain, start, end) if token[0][0] not in "#\n")

    def _key(self, written: str) -> KeyPath:
        return path_of(f"{written}= 0") if self._is_toml else (valid_text(json.loads(written, strict=False)),)
