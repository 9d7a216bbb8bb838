"""A repaired schema in the smaller vocabularies that some model servers need. The arguments keep their shape."""

import re
from enum import IntEnum
from hashlib import blake2b
from typing import Any

from moorage.wire.codec import encode
from moorage.wire.mcp import JsonObject
from moorage.wire.schema.merge import both, noted, types_of, with_any_of, without


class Dialect(IntEnum):
    """A vocabulary of schemas. Each is plainer than the one before."""

    FULL = 0
    """JSON Schema 2020-12."""
    PORTABLE = 1
    """For servers that compile a grammar, as llama.cpp does: a type on everything, and no pattern or length."""
    PLAIN = 2
    """The part of OpenAPI that every Gemini endpoint takes: one type each, and enums only of strings."""
    BARE = 3
    """The same for the arguments themselves, and only a type for what is inside them."""


_SAID_IN_WORDS = (
    *("pattern", "format", "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
    *("exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems", "deprecated", "examples"),
)
_BY_TYPE = {"object": ("properties", "required", "additionalProperties"), "array": ("items",)}
_VALUE_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_SCALARS = [{"type": "string"}, {"type": "number"}, {"type": "boolean"}, {"type": "null"}]
_OPEN_OBJECT = {"type": "object", "properties": {}, "additionalProperties": True}
_ANYTHING = [*_SCALARS, _OPEN_OBJECT, {"type": "array", "items": {"anyOf": [*_SCALARS, _OPEN_OBJECT]}}]
_VALID_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


def in_dialect(parameters: JsonObject, dialect: Dialect) -> JsonObject:
    if dialect is Dialect.FULL:
        return parameters
    portable = _portable(parameters)
    if dialect is Dialect.PORTABLE:
        return portable
    return {"properties": {}} | _plain(portable, 1 if dialect is Dialect.BARE else 100)


def key_aliases(parameters: JsonObject) -> dict[str, str]:
    """Makes other names for the arguments that Anthropic's API refuses, such as `filter[name]` and `$top`."""
    names = parameters["properties"]
    found: dict[str, str] = {}
    for name in names:
        if not _VALID_KEY.fullmatch(name):
            alias = re.sub(r"[^a-zA-Z0-9_.-]+", "_", name).strip("_")[:55]
            if not alias or alias in names or alias in found.values():
                alias += f"_{blake2b(name.encode(), digest_size=4).hexdigest()}"
            found[name] = alias
    return found


def with_keys(parameters: JsonObject, aliases: dict[str, str]) -> JsonObject:
    """Renames a schema's arguments to their aliases."""
    properties = {
        aliases.get(name, name): noted(schema, [f"stands for {name[:200]}"] if name in aliases else [])
        for name, schema in parameters["properties"].items()
    }
    required = [aliases.get(name, name) for name in parameters.get("required", ())]
    return parameters | {"properties": properties} | ({"required": required} if required else {})


def _portable(schema: JsonObject) -> JsonObject:
    places = [" or ".join(types_of(each)) or "any" for each in schema.get("prefixItems", ())]
    schema = noted(_in_words(schema, *_SAID_IN_WORDS), [f"in this order: {', '.join(places)}"] if places else [])
    schema = without(schema, "const", "prefixItems") | ({"enum": [schema["const"]]} if "const" in schema else {})
    if "properties" in schema:
        schema["properties"] = {name: _portable(inner) for name, inner in schema["properties"].items()}
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = _portable(schema[key])
    if "anyOf" in schema:
        inherited = {"type": schema.pop("type")} if "type" in schema else {}
        return schema | {"anyOf": [_portable(inherited | each) for each in schema["anyOf"]]}
    kinds = types_of(schema) or list(dict.fromkeys(_type_of(each) for each in schema.get("enum", ())))
    if len(kinds) == 1:
        return schema | _of_type(schema, kinds[0])
    choices = [choice for kind in kinds if (choice := _of_type(schema, kind)).get("enum") != []]
    return without(schema, "type", "enum", "items", *_BY_TYPE["object"]) | {"anyOf": choices or _ANYTHING}


def _of_type(schema: JsonObject, kind: str) -> JsonObject:
    choice: JsonObject = {"type": kind} | {key: schema[key] for key in _BY_TYPE.get(kind, ()) if key in schema}
    if "enum" in schema and kind != "null" and schema.get("type") != kind:
        fitting = (kind, "integer") if kind == "number" else (kind,)
        choice["enum"] = [each for each in schema["enum"] if _type_of(each) in fitting]
    if kind == "array":
        choice.setdefault("items", {"anyOf": _ANYTHING})
    elif kind == "object" and not choice.get("properties"):
        # A grammar would allow only {} for an object that lists no properties and does not say that it takes others.
        return _OPEN_OBJECT | choice
    return choice


def _plain(schema: JsonObject, depth: int) -> JsonObject:
    while "anyOf" in schema:
        schema = _one_choice(schema)
    kind = schema.get("type", "string").replace("null", "string")
    has_enum = kind == "string" and all(isinstance(each, str) and each for each in schema.get("enum", [None]))
    schema = _in_words(schema, "minimum", "maximum", "default", *(() if has_enum else ("enum",)))
    plain: JsonObject = {"type": kind} | {key: schema[key] for key in ("description", "enum") if key in schema}
    if kind == "array":
        plain["items"] = _plain(schema.get("items", {}), 0 if depth <= 1 else depth - 1)
    elif kind == "object" and schema.get("properties") and depth:
        plain["properties"] = {name: _plain(inner, depth - 1) for name, inner in schema["properties"].items()}
        if required := [name for name in schema.get("required", ()) if name in plain["properties"]]:
            plain["required"] = required
    elif kind == "object" and schema.get("properties"):
        return noted(plain, [f"keys: {', '.join(schema['properties'])}"])
    return plain


def _one_choice(schema: JsonObject) -> JsonObject:
    choices = [each for each in schema["anyOf"] if each.get("type") != "null"] or schema["anyOf"]
    first, rest = choices[0], without(schema, "anyOf")
    kind = first.get("type")
    alike = [each for each in choices if each.get("type") == kind]
    if kind == "object" and len(alike) > 1:
        first = with_any_of({}, alike)
    elif len(alike) > 1:
        values = [value for each in alike for value in each.get("enum", ())]
        first = first | {"enum": values} if all("enum" in each for each in alike) else without(first, "enum")
    others = dict.fromkeys(each["type"] for each in choices if each.get("type") not in (kind, None))
    return noted(both(rest, first), [f"or else: {', '.join(others)}"] if others else [])


def _in_words(schema: JsonObject, *keys: str) -> JsonObject:
    facts = [
        f"{key}: {value if key in ('pattern', 'format') else encode(value).decode()}"
        for key in keys
        if (value := schema.get(key)) is not None
    ]
    return noted(without(schema, *keys), facts)


def _type_of(value: Any) -> str:
    return _VALUE_TYPES.get(type(value), "null")
