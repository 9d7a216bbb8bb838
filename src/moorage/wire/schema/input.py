"""The model's copy of a tool's input schema. The server's own is never changed."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

from moorage.wire.codec import decode_any, decode_stored, encode
from moorage.wire.mcp import JsonObject
from moorage.wire.schema.dialects import Dialect, in_dialect
from moorage.wire.schema.merge import types_of, with_any_of, without
from moorage.wire.schema.walk import TooLargeError, Walk, with_root_restored

MOST_WRITTEN_BYTES = 2 << 20
MOST_BYTES = 64 << 10
"""About what a copy may take. A larger one loses its deepest levels, and at last its descriptions."""
_WRAPPER = "value"

_ATTEMPTS = ((12, 4000), (8, 4000), (5, 4000), (3, 1000), (2, 1000), (1, 200), (1, 0))
"""Levels of nesting, and characters of a description."""
_LARGEST_REMEMBERED = 16 << 10


class UnusableError(Exception):
    """No model can be given this schema. The message continues "the tool is withheld, because"."""


class InputSchema:
    """A repaired schema, in each dialect that is asked for.

    Threads share it, so nothing that it gives may be changed.
    """

    def __init__(self, parameters: JsonObject) -> None:
        self.parameters = parameters
        self._dialects = {Dialect.FULL: parameters}

    def in_dialect(self, dialect: Dialect) -> JsonObject:
        if dialect not in self._dialects:
            self._dialects[dialect] = in_dialect(self.parameters, dialect)
        return self._dialects[dialect]


def input_schema(tool: JsonObject) -> InputSchema:
    """Repairs a tool's input schema for a model. Raises UnusableError."""
    try:
        written = encode(tool.get("inputSchema"))
        found = _remembered(written) if len(written) <= _LARGEST_REMEMBERED else _outcome(written)
    except (RecursionError, ValueError):
        found = "its input schema is nested too deeply"
    if isinstance(found, str):
        raise UnusableError(found)
    return found


def why_unusable(tool: JsonObject) -> str | None:
    """The reason why no model can be offered this tool, if there is one."""
    try:
        input_schema(tool)
    except UnusableError as error:
        return str(error)
    return None


def _outcome(written: bytes) -> InputSchema | str:
    if len(written) > MOST_WRITTEN_BYTES:
        return f"its input schema is over {MOST_WRITTEN_BYTES >> 20} MiB"
    schema = decode_stored(written)
    if isinstance(schema, str):  # encoded once too often
        with suppress(ValueError):
            schema = decode_any(schema)
    if schema is None or schema is True or schema == []:  # PHP writes an empty object as a list
        schema = {}
    if not isinstance(schema, dict):
        return f"its input schema is {_excerpt(schema)}, and not a JSON object"
    schema = with_root_restored(schema)
    # References can multiply a schema. Tying the room to its size keeps the work in step with the input.
    room = min(MOST_BYTES, 4000 + 16 * len(written))
    for depth, longest_text in _ATTEMPTS:
        walk = Walk(schema, room, longest_text, depth + 1)
        with suppress(TooLargeError):
            copy = walk.copy(schema, depth)
            if walk.broken_reference and not copy.keys() & {"properties", "anyOf", "items"}:
                return f"its input schema is only a reference to {_excerpt(walk.broken_reference)}, which is not in it"
            return _as_object(copy)
    return f"its input schema is over {MOST_BYTES >> 10} KiB even with only the names and types of its arguments"


_remembered = lru_cache(maxsize=2048)(_outcome)


def _as_object(schema: JsonObject) -> InputSchema:
    """Makes the root an object, as MCP and every model API want. The APIs take no choice, `enum` or `const` there."""
    choices = schema.get("anyOf", [schema])
    objects = [each for each in choices if "object" in (types_of(each) or ["object"])]
    if not objects and types_of(schema) != ["null"]:
        wrapped = {"type": "object", "properties": {_WRAPPER: schema}, "required": [_WRAPPER]}
        return InputSchema(_completed(wrapped))
    if "anyOf" in schema:
        schema = with_any_of(schema, objects)
    root = {"type": "object", "properties": {}} | without(schema, "type", "enum", "const", "items", "prefixItems")
    return InputSchema(_completed(root))


def _completed(schema: JsonObject) -> JsonObject:
    """Adds what providers insist on: `items` for an array, and for an object `properties` with all that it requires."""
    schema, kinds = dict(schema), types_of(schema)
    if "array" in kinds:
        schema.setdefault("items", {})
    if "object" in kinds or "required" in schema:
        undeclared: JsonObject = {name: {} for name in schema.get("required", ())}
        schema["properties"] = undeclared | schema.get("properties", {})
    for key, inner in schema.items():
        if key == "properties":
            schema[key] = {name: _completed(inner[name]) for name in sorted(inner)}
        elif key in ("anyOf", "prefixItems"):
            schema[key] = [_completed(each) for each in inner]
        elif key in ("items", "additionalProperties") and isinstance(inner, dict):
            schema[key] = _completed(inner)
    return schema


def _excerpt(value: Any) -> str:
    return encode(value).decode()[:100]
