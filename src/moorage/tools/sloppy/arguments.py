"""Arguments of any tool that are wrapped, encoded twice or of the wrong type. No repair changes what they mean."""

import json
import re
from contextlib import suppress
from typing import Any

from moorage.tools.base import Arguments
from moorage.wire.codec import decode_any
from moorage.wire.mcp import JsonObject, member

_FENCED = re.compile(r"```\w*\s(.*)```", re.S)
_ENCODED = re.compile(r'\s*[{\["`]')
_WRAPPERS = ("arguments", "args", "parameters", "params", "input", "kwargs", "properties")
_LONGEST_REPAIRED = 256 << 10
"""The slower parsers run on the event loop."""
_MOST_ENCODINGS = 3
_TOKENS = re.compile(r""""(?:[^"\\]|\\.)*+"?|'((?:[^'\\]|\\.)*+)('?)|\b(?:True|False|None)\b|,(?=\s*+[}\]])""", re.S)
_IN_JSON = {"True": "true", "False": "false", "None": "null", ",": ""}
_TYPES = {bool: {"boolean"}, int: {"integer", "number"}, float: {"number"}, list: {"array"}, dict: {"object"}}


def value_in(text: str) -> Any:
    """Reads JSON, also in a fence, with raw line ends, or as Python writes it. Raises ValueError.

    What was cut short is never completed.
    """
    try:
        return decode_any(text)
    except ValueError:
        if len(text) > _LONGEST_REPAIRED:
            raise
    text = fenced[1] if (fenced := _FENCED.fullmatch(text.strip())) else text
    try:
        return decode_any(json.dumps(json.loads(_TOKENS.sub(_as_json, text), strict=False)))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _as_json(token: re.Match[str]) -> str:
    if not token[2]:
        return _IN_JSON.get(token[0], token[0])
    escapes = {"\\'": "'", '"': '\\"'}
    return '"' + re.sub(r'\\.|"', lambda each: escapes.get(each[0], each[0]), token[1]) + '"'


def unpacked(value: Any) -> Any:
    """Takes an object out of the strings that it is encoded in, or out of a list of one. Any other value stays."""
    inner = value
    with suppress(ValueError):
        for _ in range(_MOST_ENCODINGS):
            inner = value_in(inner) if isinstance(inner, str) and _ENCODED.match(inner) else inner
    inner = inner[0] if isinstance(inner, list) and len(inner) == 1 else inner
    return inner if isinstance(inner, dict) else value


def unwrapped(arguments: Arguments, name: str, declared: JsonObject) -> Arguments:
    """Takes arguments out of an envelope such as `{"arguments": ...}`, unless the tool has `declared` its key."""
    keys = [key for key in arguments if key != "name" or key in declared or arguments[key] != name]
    if len(keys) == 1 and keys[0] in _WRAPPERS and keys[0] not in declared:
        inner = unpacked(arguments[keys[0]])
        return inner if isinstance(inner, dict) else arguments
    return arguments


def for_schema(arguments: Arguments, name: str, schema: JsonObject) -> Arguments:
    """Repairs the arguments of another program's tool, where its schema rules out that they are meant as they are."""
    declared, required = member(schema, "properties"), schema.get("required")
    inner = unwrapped(arguments, name, declared)
    if isinstance(required, list) and required and inner.keys() <= declared.keys():
        arguments = inner
    typed: Arguments = _typed(arguments, schema)
    return typed


def _typed(value: Any, schema: JsonObject) -> Any:
    """Reads a string as the JSON that it holds, if the schema takes that and no string."""
    if isinstance(value, str) and "string" not in (kinds := _kinds(schema)) and len(value) <= _LONGEST_REPAIRED:
        with suppress(ValueError):
            read = decode_any(value.lower() if value in ("True", "False") else value)
            is_exact = type(read) not in (int, float) or str(read) == value
            value = read if is_exact and kinds & _TYPES.get(type(read), set()) else value
    if isinstance(value, dict) and (declared := member(schema, "properties")):
        return {key: _typed(each, member(declared, key)) for key, each in value.items()}
    if isinstance(value, list) and (items := member(schema, "items")) and "prefixItems" not in schema:
        return [_typed(each, items) for each in value]
    return value


def _kinds(schema: Any) -> set[str]:
    """The types that a schema takes. One that does not say takes strings."""
    if isinstance(schema, dict) and isinstance(kind := schema.get("type"), str | list):
        return {kind} if isinstance(kind, str) else set(map(str, kind))
    if isinstance(schema, dict) and isinstance(choices := schema.get("anyOf"), list):
        return {kind for choice in choices for kind in _kinds(choice)}
    return {"string"}
