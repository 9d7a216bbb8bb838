"""A request's body, made of parts that were encoded for an earlier step and parts that are new."""

from typing import Any

import msgspec

from moorage.wire.codec import encode

_LARGEST_COPIED = 256 << 10
_GAP = b"\0"
"""JSON has no such byte."""


class Encoded:
    """A JSON object that is kept as bytes from step to step."""

    __slots__ = ("ending", "kind", "raw")

    def __init__(self, value: dict[str, Any], raw: msgspec.Raw | None = None, ending: bytes = b"}") -> None:
        self.kind, self.raw, self.ending = value.get("type"), raw or msgspec.Raw(encode(value)), ending

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Encoded) and (self.raw, self.ending) == (other.raw, other.ending)

    def extended(self, members: dict[str, Any]) -> "Encoded":
        """Gives the object with further members, without a copy of its bytes."""
        return Encoded({"type": self.kind}, self.raw, b"," + encode(members)[1:])


def pieces(body: Any) -> list[bytes | memoryview]:
    """Encodes a body as pieces to send in a row. Its large parts, which are mostly images, are not copied."""
    apart: list[Encoded] = []

    def written(part: Encoded) -> msgspec.Raw:
        if len(part.raw) <= _LARGEST_COPIED:
            return part.raw if part.ending == b"}" else msgspec.Raw(bytes(part.raw)[:-1] + part.ending)
        apart.append(part)
        return msgspec.Raw(_GAP)

    whole = encode(body, enc_hook=written)
    first, *others = whole.split(_GAP) if apart else [whole]
    rest = ((memoryview(part.raw)[:-1], part.ending + text) for part, text in zip(apart, others, strict=True))
    return [first, *(piece for pair in rest for piece in pair)]
