"""JSON that is too heavy for the event loop, and the skeleton by which the loop reads around its heavy parts."""

import os
import re
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec import Raw

MAX_VALUES = 100_000
"""How many values of one message are decoded. Each takes up to 200 bytes, however short its text."""
MAX_PROSE_BYTES = 32 << 20
"""How much of one message is decoded, not counting base64. Escapes and wide characters take three times as long."""
LIGHT_BYTES = 128 << 10
"""JSON of this length is quick to decode whatever it holds."""
PIECE_BYTES = 1 << 20

_LONE_MARK = b"1.0e999"
_MOST_MEMBERS = 1000
_MOST_LEVELS = 8
_MARK_BYTES = 40
_NOT_SEPARATORS = bytes(set(range(256)) - set(b",[{"))
# These are compiled at first use, since most daemons never meet heavy JSON.
_STRING_OR_SEPARATOR = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"|([,\[{])'
_BASE64_OR_STRING = rb'("[\w:;,/+=.-]{1000,}+")|"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_SPACE = rb"[ \t\r\n]*"

Span = tuple[int, int]


class Bulk:
    """A heavy JSON value: its text, and a skeleton of it in which a mark stands for each heavy part.

    A mark is a number out of range. So a decoder skips it in a member that its shape lacks, and stops at it anywhere
    else. Making a skeleton is slow, and is done in a worker process. Using one is quick.
    """

    def __init__(
        self, whole: Raw, skeleton: bytes, parts: dict[bytes, Span], is_dense: bool, is_wordy: bool = False
    ) -> None:
        """`parts` has the place in `whole` of each mark's part, in order.

        A dense value has over MAX_VALUES, and a wordy one over MAX_PROSE_BYTES.
        """
        self.whole, self.skeleton, self._parts = whole, skeleton, parts
        self.is_dense, self.is_wordy = is_dense, is_wordy

    def __len__(self) -> int:
        return len(self.whole)

    def part(self, mark: bytes) -> Raw | None:
        span = self._parts.get(mark)
        return Raw(memoryview(self.whole)[slice(*span)]) if span else None

    def within(self, member: Raw) -> "RawJson":
        """Gives the value that a member of the skeleton stands for."""
        skeleton, stem = bytes(member), next(iter(self._parts)).partition(b".")[0]
        marks = re.findall(stem + rb"\.\d+e999", skeleton) if stem in skeleton else []
        if not marks:
            return member
        start = self._parts[marks[0]][0] - skeleton.index(marks[0])
        end = self._parts[marks[-1]][1] + len(skeleton) - skeleton.index(marks[-1]) - len(marks[-1])
        parts = {mark: (self._parts[mark][0] - start, self._parts[mark][1] - start) for mark in marks}
        is_wordy = self.is_wordy and end - start > MAX_PROSE_BYTES
        return Bulk(Raw(memoryview(self.whole)[start:end]), skeleton, parts, self.is_dense, is_wordy)


if TYPE_CHECKING:
    RawJson = Raw | Bulk
    """JSON that has not been decoded. `codec.decode` and `codec.encode` take either kind."""
else:
    RawJson = Raw  # which is what msgspec has to see in a struct


def whole(payload: RawJson) -> Raw:
    return payload.whole if isinstance(payload, Bulk) else payload


def by_reference(value: Raw) -> RawJson:
    """Marks a long value that is only to be sent, so that it need not be copied into its frame."""
    return Bulk(value, _LONE_MARK, {_LONE_MARK: (0, len(value))}, is_dense=True) if len(value) > PIECE_BYTES else value


def separators(text: bytes) -> int:
    """Gives an upper bound for the number of values in a piece of JSON, quickly."""
    return len(text.translate(None, _NOT_SEPARATORS))


def with_skeleton(text: bytes) -> RawJson:
    """Gives valid JSON that has no space in front a skeleton, if it is heavy. It blocks for as long as a second."""
    spans = _heavy_parts(memoryview(text), 0, len(text), _MOST_LEVELS).spans
    if not spans:
        return Raw(text)
    stem = 10**17 + int.from_bytes(os.urandom(7))
    parts = {b"%d.%de999" % (stem, number): span for number, span in enumerate(spans)}
    pieces, at = [], 0
    for mark, (start, end) in parts.items():
        pieces += [text[at:start], mark]
        at = end
    is_dense = _is_dense(text)
    return Bulk(Raw(text), b"".join([*pieces, text[at:]]), parts, is_dense, not is_dense and _is_wordy(text))


class _Skeleton(NamedTuple):
    size: int
    spans: list[Span]


def _heavy_parts(text: memoryview, start: int, end: int, levels: int) -> _Skeleton:
    """Chooses the parts to leave out of one value: as few and as deep as will make it light."""
    if end - start <= LIGHT_BYTES:
        return _Skeleton(end - start, [])
    if not levels or text[start] not in b"[{" or (members := _members(text, start, end)) is None:
        return _Skeleton(_MARK_BYTES, [(start, end)])
    inner = {span: _heavy_parts(text, *span, levels - 1) for span in members}
    size = end - start - sum(stop - begin - each.size for (begin, stop), each in inner.items())
    for span in sorted(inner, key=lambda each: -inner[each].size):
        if size <= LIGHT_BYTES or inner[span].size <= _MARK_BYTES:
            break
        size -= inner[span].size - _MARK_BYTES
        inner[span] = _Skeleton(_MARK_BYTES, [span])
    return _Skeleton(size, [span for each in inner.values() for span in each.spans])


def _members(text: memoryview, start: int, end: int) -> list[Span] | None:
    """Finds the values in an array or an object, or gives None if they are too many."""
    members: list[Span] = []
    at = _past_space(text, start + 1)
    while text[at] not in b"]}":
        if len(members) == _MOST_MEMBERS:
            return None
        stop = _next_delimiter(text, at, end)
        if text[stop] != ord(":"):
            members.append((at, stop))
        at = _past_space(text, stop + 1) if text[stop] in b":," else stop
    return members


def _past_space(text: memoryview, at: int) -> int:
    space = re.compile(_SPACE).match(text, at)
    assert space
    return space.end()


def _next_delimiter(text: memoryview, start: int, end: int) -> int:
    """Finds what follows the value at `start`. msgspec skips a value quickest, and tells only in its complaint."""
    try:
        msgspec.json.decode(text[start:end], type=Raw)
    except msgspec.DecodeError as error:
        if found := re.search(r"trailing characters \(byte (\d+)\)", str(error)):
            return start + int(found[1]) - 1
        raise
    return end


def _is_wordy(text: bytes) -> bool:
    plain = (each.end() - each.start() for each in re.finditer(_BASE64_OR_STRING, text) if each.lastindex)
    return len(text) > MAX_PROSE_BYTES and len(text) - sum(plain) > MAX_PROSE_BYTES


def _is_dense(text: bytes) -> bool:
    found = (each for each in re.finditer(_STRING_OR_SEPARATOR, text) if each.lastindex)
    return separators(text) > MAX_VALUES and any(islice(found, MAX_VALUES, None))
