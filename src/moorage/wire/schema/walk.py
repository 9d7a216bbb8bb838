"""One pass over a schema as a server wrote it, giving valid JSON Schema 2020-12 with no references.

What cannot be kept is loosened, never tightened: the server still checks its arguments against its own schema.
"""

import re
from typing import Any
from urllib.parse import unquote

from moorage.wire.codec import encode
from moorage.wire.mcp import JsonObject, member
from moorage.wire.schema.merge import both, either, noted, types_of, with_any_of, without

_TYPES = {
    name: kind
    for kind, others in {
        "string": "str text",
        "integer": "int int32 int64 long",
        "number": "float double decimal",
        "boolean": "bool",
        "array": "list tuple",
        "object": "dict map",
        "null": "none",
    }.items()
    for name in (kind, *others.split())
}
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_IMPLIED = {
    "object": ("properties", "additionalProperties", "patternProperties"),
    "array": ("items", "prefixItems"),
    "string": ("pattern", "minLength", "maxLength"),
}
_STRUCTURE = {"$ref", "$defs", "$schema", "definitions", "allOf", "anyOf", "oneOf", "not", *_IMPLIED["object"]}
_AMBIGUOUS_SET = re.compile(r"\[\[|--|&&|\|\||~~")  # Python's parser warns of these

_NODE_BYTES = 16
_LONGEST_VALUE = 500
_LONGEST_ENUM = 12_000
_MOST_REPEATS = 2
_MOST_HOPS = 100


class TooLargeError(Exception):
    """The copy has outgrown its room."""


class Walk:
    """One attempt to copy a schema within a budget of size."""

    def __init__(self, root: JsonObject, room: int, longest_text: int, most_references: int) -> None:
        """`most_references` is how many are followed one inside another."""
        self._root, self._room, self._longest_text = root, room, longest_text
        self._references_left = most_references
        self._entered: list[int] = []
        self.broken_reference: str | None = None
        """The last one that led nowhere."""

    def copy(self, node: Any, depth: int) -> JsonObject:
        """Copies a node. Below `depth` more levels, only types and descriptions are kept. Raises TooLargeError."""
        self._spend(_NODE_BYTES)
        if isinstance(node, str):  # a type's name, or a description, in place of a schema
            node = {"type": node} if node.lower() in _TYPES else {"description": node}
        if not isinstance(node, dict) or len(self._entered) >= _MOST_HOPS:
            return {}
        if self._entered.count(id(node)) >= _MOST_REPEATS:
            return self._outline(node)
        self._entered.append(id(node))
        schema = self._own(node, depth)
        if isinstance(reference := node.get("$ref"), str):
            schema = both(schema, self._referred(reference, depth))
        for part in _listed(node.get("allOf")):
            schema = both(schema, self.copy(part, depth))
        schema = self._with_choices(schema, node, depth)
        self._entered.pop()
        return schema

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise TooLargeError

    def _outline(self, node: JsonObject) -> JsonObject:
        schema: JsonObject = {}
        if kinds := _types(node):
            schema["type"] = kinds[0] if len(kinds) == 1 else kinds
        for key in ("title", "description", "format"):
            if isinstance(text := node.get(key), str) and (text := text[: self._longest_text]):
                schema[key] = text
                self._spend(len(text) + _NODE_BYTES)
        return schema

    def _own(self, node: JsonObject, depth: int) -> JsonObject:
        schema = self._outline(node) | _limits(node)
        self._spend(_NODE_BYTES * len(schema))
        self._add_values(schema, node)
        if isinstance(pattern := node.get("pattern"), str) and 0 < len(pattern) <= _LONGEST_VALUE:
            self._spend(len(pattern))
            schema = schema | {"pattern": pattern} if _compiles(pattern) else noted(schema, [f"pattern: {pattern}"])
        if depth > 0:
            kinds = types_of(schema)
            schema |= self._members(node, depth - 1) if "object" in kinds or not kinds else {}
            schema |= self._elements(node, depth - 1) if "array" in kinds else {}
        return schema

    def _add_values(self, schema: JsonObject, node: JsonObject) -> None:
        for key, longest in (("enum", _LONGEST_ENUM), ("const", 0), ("default", 0), ("examples", 0)):
            if key not in node or (key in ("enum", "examples") and not _listed(node[key])):
                continue
            size = len(encode(node[key]))
            is_kept = size <= (longest or _LONGEST_VALUE)
            self._spend(size if is_kept else size // 100)  # measuring it was work too
            if is_kept:
                schema[key] = list({encode(each): each for each in node[key]}.values()) if key == "enum" else node[key]

    def _members(self, node: JsonObject, depth: int) -> JsonObject:
        written = member(node, "properties")
        self._spend(len(written) + len(_listed(node.get("required"))))
        required, properties = list(_listed(node.get("required"))), {}
        for name, value in sorted(written.items()):
            if name == "required" and isinstance(value, list):  # keywords that slipped in among the properties
                self._spend(len(value))
                required += value
            elif value is not False and (name, value) not in (("type", "object"), ("additionalProperties", True)):
                self._spend(len(name))
                properties[name] = self.copy(value, depth)
                required += [name] if isinstance(value, dict) and value.get("required") is True else []
        found: JsonObject = {"properties": properties} if "properties" in node else {}
        if names := sorted({name for name in required if isinstance(name, str)}):
            found["required"] = names
        others, patterned = node.get("additionalProperties"), member(node, "patternProperties")
        if patterned:
            found["additionalProperties"] = either([self.copy(each, depth) for each in patterned.values()]) or True
        elif isinstance(others, bool | dict):
            found["additionalProperties"] = others if isinstance(others, bool) else self.copy(others, depth) or True
        return found

    def _elements(self, node: JsonObject, depth: int) -> JsonObject:
        items = node.get("items")
        if places := [self.copy(each, depth) for each in _listed(node.get("prefixItems")) or _listed(items)]:
            rest = [self.copy(items, depth)] if isinstance(items, dict) else []
            return {"prefixItems": places, "items": either([*places, *rest])}
        return {"items": self.copy(items, depth)} if items else {}

    def _with_choices(self, schema: JsonObject, node: JsonObject, depth: int) -> JsonObject:
        written = _listed(node.get("anyOf")) or _listed(node.get("oneOf"))
        self._spend(len(written))
        # zod writes "or left out" as a choice that nothing fits.
        choices = [self.copy(each, depth) for each in written if each not in (False, {"not": {}})]
        if not choices:
            return schema
        if schema.get("properties") and all(types_of(each) in ([], ["object"]) for each in choices):
            return with_any_of(schema, choices)
        inherited = {"type": schema["type"]} if "type" in schema else {}
        union = either([inherited | each for each in choices])
        return both(without(schema, "type"), union)

    def _referred(self, reference: str, depth: int) -> JsonObject:
        self._spend(len(reference) // 4)
        address, _, pointer = reference.partition("#")
        target: Any = self._root if address in ("", self._root.get("$id")) else None
        steps = [step.replace("~1", "/").replace("~0", "~") for step in unquote(pointer).split("/")[1:]]
        for step in steps:
            if isinstance(target, list):
                target = target[int(step)] if re.fullmatch(r"[0-9]{1,9}", step) and int(step) < len(target) else None
            else:
                target = target.get(step) if isinstance(target, dict) else None
        if target is None or (pointer and not steps):
            target = self._defined(steps[-1] if steps else pointer or address)
        if target is None:
            self.broken_reference = reference
        if not self._references_left:
            return self._outline(target) if isinstance(target, dict) else {}
        self._references_left -= 1
        schema = self.copy(target, depth)
        self._references_left += 1
        return schema

    def _defined(self, name: str) -> Any:
        """Finds a definition by its name alone.

        Generators move definitions to the root, or into a property, and leave the references as they were.
        """
        for holder in (self._root, *member(self._root, "properties").values()):
            self._spend(1)
            for key in ("$defs", "definitions"):
                if name in (definitions := member(holder, key)):
                    return definitions[name]
        return None


def with_root_restored(schema: JsonObject) -> JsonObject:
    """Mends the root for servers that send the properties alone, or give it another type than object."""
    if member(schema, "properties") and "object" not in _types(schema):
        return schema | {"type": "object"}
    is_bare = schema and all(isinstance(value, dict) and "type" in value for value in schema.values())
    return {"type": "object", "properties": schema} if is_bare and _STRUCTURE.isdisjoint(schema) else schema


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _types(node: JsonObject) -> list[str]:
    written = node.get("type")
    names = written[: len(_TYPES)] if isinstance(written, list) else [written] if written else []
    kinds = [kind for name in names if (kind := _TYPES.get(name[:10].lower() if isinstance(name, str) else "none"))]
    kinds = kinds or [kind for kind, keys in _IMPLIED.items() if any(key in node for key in keys)][:1]
    return list(dict.fromkeys([*kinds, "null"] if kinds and node.get("nullable") is True else kinds))


def _limits(node: JsonObject) -> JsonObject:
    limits = {key: node[key] for key in _BOUNDS if type(node.get(key)) in (int, float)}
    for exclusive, plain in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if node.get(exclusive) is True and plain in limits:  # as draft 4 has it
            limits[exclusive] = limits.pop(plain)
    if limits.get("multipleOf", 1) <= 0:
        del limits["multipleOf"]
    limits |= {key: node[key] for key in _COUNTS if type(node.get(key)) is int and node[key] >= 0}
    return limits | {key: True for key in ("uniqueItems", "deprecated") if node.get(key) is True}


def _compiles(pattern: str) -> bool:
    """Whether providers will take a pattern. Their parsers, like Python's, lack parts of JavaScript's syntax."""
    try:
        return not _AMBIGUOUS_SET.search(pattern) and bool(re.compile(pattern))
    except (re.error, OverflowError, RecursionError):
        return False
