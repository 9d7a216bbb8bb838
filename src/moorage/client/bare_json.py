"""JSON for the relay, on the standard library's C half. Importing `json` would add a quarter to a relay's memory."""

import _json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LARGEST = 1.7976931348623157e308
_MOST_DIGITS = 4300


class _Rules:
    """The scanner's settings. Numbers come out as the daemon reads them, so that both mean the same by an id."""

    strict = False
    object_hook = object_pairs_hook = None
    parse_constant = float

    @staticmethod
    def parse_float(number: str) -> float:
        return max(-_LARGEST, min(float(number), _LARGEST))

    @staticmethod
    def parse_int(number: str) -> float:
        return int(number) if len(number.removeprefix("-")) <= _MOST_DIGITS else _Rules.parse_float(number)


_scan = _json.make_scanner(_Rules)  # type: ignore[arg-type]


def loads(text: str, *, may_go_on: bool = False) -> "Any":
    """Parses JSON, and returns None if the text is not JSON.

    With `may_go_on`, what follows the first value is ignored.
    """
    try:
        value, end = _scan(text := text.strip(), 0)
    except (StopIteration, ValueError, RecursionError, SystemError):  # the last, where it cannot find its error class
        return None
    return value if may_go_on or end == len(text) else None


def dumps(value: object) -> str:
    """Writes text, numbers, flags, None, and lists and dicts of those, as JSON."""
    if isinstance(value, str):
        return _json.encode_basestring_ascii(value)
    if isinstance(value, dict):
        return "{" + ",".join(f"{dumps(key)}:{dumps(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(dumps, value)) + "]"
    return "null" if value is None else str(value).lower()
