"""Combining schemas that are already valid. Nothing here changes what it is given."""

from collections.abc import Iterable, Sequence

from moorage.wire.codec import encode
from moorage.wire.mcp import JsonObject

_LONGEST_NOTE = 2000


def types_of(schema: JsonObject) -> list[str]:
    kinds = schema.get("type", [])
    return [kinds] if isinstance(kinds, str) else list(kinds)


def noted(schema: JsonObject, facts: Sequence[str]) -> JsonObject:
    """Adds to a description what a provider would refuse as keywords, so that the model still reads it."""
    if not facts:
        return schema
    return schema | {"description": f"{schema.get('description', '')} ({'; '.join(facts)})".lstrip()}


def both(first: JsonObject, second: JsonObject) -> JsonObject:
    """Merges two schemas that both apply. Where they differ, `first` holds."""
    merged = second | first
    if "properties" in first and "properties" in second:
        ours, theirs = first["properties"], second["properties"]
        merged["properties"] = {name: both(ours.get(name, {}), theirs.get(name, {})) for name in sorted(ours | theirs)}
    if "required" in merged:
        merged["required"] = sorted({*first.get("required", ()), *second.get("required", ())})
    return merged


def either(choices: Iterable[JsonObject]) -> JsonObject:
    """Makes a schema that takes what any of the choices takes."""
    flat = [inner for each in choices for inner in (each["anyOf"] if each.keys() == {"anyOf"} else [each])]
    distinct = list({encode(each): each for each in flat}.values())
    if len(distinct) == 1:
        return distinct[0]
    takes_anything = any(each.keys() <= {"title", "description"} for each in distinct)
    return {} if takes_anything else {"anyOf": distinct}


def with_any_of(schema: JsonObject, choices: Sequence[JsonObject]) -> JsonObject:
    """Makes `schema` one object with the properties of all `choices`, which says in words how they combine."""
    choices = [with_any_of(each, each["anyOf"]) if "anyOf" in each else each for each in choices]
    variants: dict[str, list[JsonObject]] = {}
    for each in choices:
        for name, inner in each.get("properties", {}).items():
            variants.setdefault(name, []).append(inner)
    union: JsonObject = {"type": "object", "properties": {name: _widest(variants[name]) for name in sorted(variants)}}
    demands = [each.get("required", []) for each in choices]
    if always := set(demands[0]).intersection(*demands):
        union["required"] = sorted(always)
    ways = dict.fromkeys(" + ".join(_demand(each, name) for name in each.get("required", ())) for each in choices)
    facts = [f"give one of: {' | '.join(ways)}"[:_LONGEST_NOTE]] if len(ways) > 1 and all(ways) else []
    return noted(both(without(schema, "anyOf"), union), facts)


def without(schema: JsonObject, *keys: str) -> JsonObject:
    return {key: value for key, value in schema.items() if key not in keys}


def _widest(variants: list[JsonObject]) -> JsonObject:
    """Joins a property's variants, less the empty ones: a choice often names a property only to require it."""
    return either([each for each in variants if each] or variants)


def _demand(choice: JsonObject, name: str) -> str:
    schema = choice.get("properties", {}).get(name, {})
    values = [schema["const"]] if "const" in schema else schema.get("enum", [])
    return f"{name}={encode(values[0]).decode()}" if len(values) == 1 else name
