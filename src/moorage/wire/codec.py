"""JSON in and out, accepting what real programs write."""

import gc
import json
import re
import sys
from collections.abc import Callable
from functools import cache
from itertools import compress
from resource import RLIM_INFINITY, RLIMIT_AS, RLIMIT_DATA, getrlimit
from time import monotonic
from typing import Any, TypeVar

import msgspec
from msgspec.structs import force_setattr

from moorage.wire.bulk import MAX_PROSE_BYTES, MAX_VALUES, PIECE_BYTES, Bulk, RawJson

T = TypeVar("T")
Pieces = list[memoryview]

GAP = b"\0"
"""Marks the place of something that is sent apart from the JSON around it. JSON has no such byte."""
MAX_DEPTH = 256
"""Leaves room on the interpreter's stack to wrap a value in events and frames, and to encode, store and walk it."""
MAX_MEMBERS = 10_000

_MOST_DIGITS = 4300
_LIMIT_KNOWN_SECONDS = 0.01
_PLAIN_SHAPES = (object, dict[str, Any])
_SURROGATE = re.compile("[\ud800-\udfff]")


class MalformedError(ValueError):
    """The data is not JSON."""


class MisshapenError(ValueError):
    """The data is JSON, but not of the expected shape."""


def _unknown(value: object) -> msgspec.Raw:
    if isinstance(value, Bulk):
        return value.whole
    raise TypeError(f"Encoding objects of type {type(value).__name__} is unsupported")


class _Sieve(dict[type, bool]):
    """Picks the instances of some classes from a long list, several times as quickly as `isinstance` would."""

    def __init__(self, *classes: type) -> None:
        self._classes = classes

    def __missing__(self, kind: type) -> bool:
        return self.setdefault(kind, issubclass(kind, self._classes))

    def __call__(self, values: list[Any]) -> list[Any]:
        return list(compress(values, map(self.__getitem__, map(type, values))))


class _MemoryLimit:
    """Whether this process has a limit on its memory. Asking the system costs more than encoding a small message."""

    def __init__(self) -> None:
        self.is_set = self._limits_data = getrlimit(RLIMIT_DATA)[0] != RLIM_INFINITY
        self.known_until = 0.0

    def look(self) -> None:
        self.is_set = self._limits_data or getrlimit(RLIMIT_AS)[0] != RLIM_INFINITY
        self.known_until = monotonic() + _LIMIT_KNOWN_SECONDS


_encoder = msgspec.json.Encoder(enc_hook=_unknown)
_encoder_without_bulk = msgspec.json.Encoder()
_decoder: Callable[[Any], msgspec.json.Decoder[Any]] = cache(msgspec.json.Decoder)
"""Making a decoder for a plain type takes longer than decoding a small message."""
_limit = _MemoryLimit()
_containers_in, _collections_in = _Sieve(dict, list, tuple, msgspec.Struct), _Sieve(dict, list, tuple)


def encode(value: object, *, enc_hook: Callable[[Any], Any] | None = None) -> bytes:
    """Writes JSON. Raises MemoryError if it does not fit."""
    return _encode(msgspec.json.Encoder(enc_hook=enc_hook) if enc_hook else _encoder, value)


def encode_in_pieces(value: object) -> bytes | Pieces:
    """Writes JSON as `encode` does, unless it has a Bulk in it. That is not copied, and so the JSON comes in pieces."""
    try:
        return _encode(_encoder_without_bulk, value)
    except TypeError:
        return _pieces(value)


def encoded_length(value: object) -> int:
    return len(written) if isinstance(written := encode_in_pieces(value), bytes) else sum(map(len, written))


def decode(data: bytes | str | RawJson, shape: type[T], deepest: int = MAX_DEPTH, *, passes_on: bool = False) -> T:
    """Decodes JSON from outside into `shape`. Raises MalformedError or MisshapenError.

    Only what is decoded counts towards `deepest`: a Raw member is measured when its turn comes. A caller that
    only `passes_on` what the shape leaves untyped gets the heavy parts of that as Raw, however many values they hold.
    """
    value = _decode_bulk(data, shape, passes_on) if isinstance(data, Bulk) else decode_own(data, shape)
    if len(data) > 2 * deepest and _is_deeper(value, deepest, has_structs=shape not in _PLAIN_SHAPES):
        raise _too_deep()
    return value


def decode_to_act_on(data: RawJson, shape: type[T]) -> T:
    """Decodes as `decode` does what moorage will go through member by member, which takes far longer than decoding."""
    value = decode(data, shape)
    level: list[Any] = [value] if len(data) > 2 * MAX_MEMBERS else []
    while level := _containers_in(level):
        if max(map(len, _collections_in(level)), default=0) > MAX_MEMBERS:
            raise MisshapenError(f"an array or object has more than the limit of {MAX_MEMBERS:,} members; send fewer")
        level = gc.get_referents(*level)
    return value


def decode_own(data: bytes | str | msgspec.Raw, shape: type[T]) -> T:
    """Decodes with no limit on depth what moorage has let in before, and may since have wrapped in further levels."""
    try:
        try:
            value: T = _decoder(shape).decode(data)
            return value
        except msgspec.ValidationError as error:
            if "out of range" not in str(error):
                raise
            return msgspec.json.decode(_repaired(data), type=shape)
        except (msgspec.DecodeError, UnicodeError):
            return msgspec.json.decode(_repaired(data), type=shape)
    except msgspec.ValidationError as error:
        raise MisshapenError(str(error)) from None
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise MalformedError(str(error)) from None


def decode_any(data: bytes | str | RawJson) -> Any:
    return decode(data, object)


def decode_stored(data: bytes | str | msgspec.Raw) -> Any:
    return decode_own(data, object)


def valid_text(text: str) -> str:
    """Puts U+FFFD for each lone surrogate, which stands for an undecodable byte and cannot be encoded."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _encode(encoder: msgspec.json.Encoder, value: object) -> bytes:
    """Under a limit on memory this takes a copy, since msgspec's `encode` crashes if its buffer cannot grow."""
    if monotonic() > _limit.known_until:
        _limit.look()
    if not _limit.is_set:
        return encoder.encode(value)
    encoder.encode_into(value, buffer := bytearray())
    return bytes(buffer)


def encode_around(value: object) -> tuple[list[bytes], list[Any]]:
    """Writes JSON but for the objects that it cannot hold. Gives the texts around those, and the objects in order."""
    left_out: list[Any] = []

    def gap(each: object) -> msgspec.Raw:
        left_out.append(each)
        return msgspec.Raw(GAP)

    text = encode(value, enc_hook=gap)
    return text.split(GAP) if left_out else [text], left_out


def _pieces(value: object) -> Pieces:
    (first, *rest), objects = encode_around(value)
    left_out = map(_unknown, objects)
    views = [memoryview(first), *(memoryview(part) for pair in zip(left_out, rest, strict=True) for part in pair)]
    return [view[at : at + PIECE_BYTES] for view in views for at in range(0, len(view), PIECE_BYTES)]


def _decode_bulk(bulk: Bulk, shape: type[T], passes_on: bool) -> T:
    """Decodes the skeleton if that will do for the shape, and else the whole, unless that would take too long."""
    hook = (lambda number: bulk.part(number.encode()) or _finite(number)) if passes_on else None
    try:
        value = msgspec.json.Decoder(shape, float_hook=hook).decode(bulk.skeleton)
    except RecursionError:
        raise _too_deep() from None
    except msgspec.ValidationError as error:
        complaint, at, where = str(error).partition(" - at ")
        if "out of range" not in complaint:
            raise MisshapenError(str(error)) from None
        if bulk.is_dense:
            excess = f"it has more than the limit of {MAX_VALUES:,} values; send fewer"
            raise MisshapenError(excess + at + where[:200]) from None
        if bulk.is_wordy:
            excess = f"it has more than the limit of {MAX_PROSE_BYTES >> 20} MiB of text that is not base64; send less"
            raise MisshapenError(excess + at + where[:200]) from None
        return decode_own(bulk.whole, shape)
    if shape == dict[str, msgspec.Raw] and isinstance(value, dict):
        value.update({key: bulk.within(each) for key, each in value.items()})
    elif isinstance(value, msgspec.Struct):
        for name in value.__struct_fields__:
            if isinstance(each := getattr(value, name), msgspec.Raw):
                force_setattr(value, name, bulk.within(each))
    return value


def _is_deeper(value: object, deepest: int, *, has_structs: bool) -> bool:
    """Measures nesting level by level in C, by way of the garbage collector. The length of strings costs nothing."""
    level = [value]
    for _ in range(deepest):
        level = gc.get_referents(*level)
        if has_structs:  # which refer to their class
            level = _containers_in(level)
        if not level:
            return False
    return bool(_containers_in(level))


def _too_deep() -> MalformedError:
    return MalformedError(f"it is nested too deeply; flatten it to at most {MAX_DEPTH} levels")


def _repaired(data: bytes | str | msgspec.Raw) -> bytes:
    """Rewrites nearly valid JSON as valid JSON.

    Python writes NaN, JavaScript cuts strings inside a surrogate pair, and Windows adds a byte order mark.
    """
    text = data.removeprefix("\ufeff") if isinstance(data, str) else bytes(data).decode("utf-8-sig", "replace")
    value = json.loads(text, parse_constant=lambda _: None, parse_float=_finite, parse_int=_whole, strict=False)
    return valid_text(json.dumps(value, ensure_ascii=False)).encode()


def _whole(number: str) -> float:
    """Reads an integer, as a float if it has more digits than Python converts. That time grows with their square."""
    return int(number) if len(number.removeprefix("-")) <= _MOST_DIGITS else _finite(number)


def _finite(number: str) -> float:
    return max(-sys.float_info.max, min(float(number), sys.float_info.max))
