"""Reading what a person typed as the value that a JSON Schema asks for. A server's schema may have any shape."""

import json
import math
from contextlib import suppress
from typing import Any

from moorage.client.conversation import Message

_KINDS = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_WANTED = {
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "object": "a JSON object",
    "array": "a JSON list",
    "null": "null",
}
_TRUTHS = dict.fromkeys(("true", "yes", "y", "on", "1"), True) | dict.fromkeys(("false", "no", "n", "off", "0"), False)
_MOST_BRANCHES = 100


def parse_json(text: str) -> Any:
    """Parses strict JSON. Raises ValueError, also for the numbers that only Python takes for JSON."""
    try:
        return json.loads(text, parse_constant=_finite, parse_float=_finite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def properties_of(schema: object) -> Message:
    tables = [branch.get("properties") for branch in _branches(schema, schema)]
    return {name: each for table in tables if isinstance(table, dict) for name, each in table.items()}


def required_of(schema: object) -> list[str]:
    names = schema.get("required") if isinstance(schema, dict) else None
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def kinds_of(schema: object, root: object) -> list[str]:
    """Returns the JSON types that a schema allows, which are none if it does not say."""
    kinds: list[object] = []
    for branch in _branches(schema, root):
        stated, choices = branch.get("type"), [branch["const"]] if "const" in branch else branch.get("enum")
        if stated:
            kinds += stated if isinstance(stated, list) else [stated]
        elif isinstance(choices, list):
            kinds += map(_kind, choices)
    return [kind for kind in dict.fromkeys(map(str, kinds)) if kind in _WANTED or kind == "string"]


def typed(text: str, schema: object, root: object) -> Any:
    """Reads text as the value that a schema asks for. One item stands for a list of one.

    The message of its ValueError continues "The argument ...".
    """
    try:
        return _plain(text, kinds := kinds_of(schema, root))
    except ValueError:
        if "array" not in kinds or text.lstrip().startswith("["):
            raise
    items = next((branch["items"] for branch in _branches(schema, root) if "items" in branch), None)
    return [_plain(text, kinds_of(items, root))] if text else []


def _plain(text: str, kinds: list[str]) -> Any:
    with suppress(ValueError):
        kind = _kind(value := parse_json(text))
        fits = not kinds or kind in kinds or (kind == "integer" and "number" in kinds)
        if fits and kind != "string":
            return value
    if not kinds or "string" in kinds:
        return text
    if "boolean" in kinds and (word := text.strip().lower()) in _TRUTHS:
        return _TRUTHS[word]
    for kind, read in (("integer", int), ("number", _finite)):  # such as 007, +1 and .5
        with suppress(ValueError):
            if kind in kinds:
                return read(text)
    raise ValueError(f"must be {' or '.join(words for kind, words in _WANTED.items() if kind in kinds)}")


def _kind(value: object) -> str:
    return _KINDS.get(type(value), "null")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is no number that JSON has")
    return number


def _branches(schema: object, root: object) -> list[Message]:
    """Returns a schema, and those that it refers to or combines."""
    found = [schema] if isinstance(schema, dict) else []
    for branch in found:
        inner = [
            each for key in ("anyOf", "oneOf", "allOf") if isinstance(branch.get(key), list) for each in branch[key]
        ]
        if isinstance(reference := branch.get("$ref"), str):
            target = root
            for step in reference.split("/")[1:]:
                target = target.get(step) if isinstance(target, dict) else None
            inner.append(target)
        found += [each for each in inner if isinstance(each, dict)][: _MOST_BRANCHES - len(found)]
    return found
