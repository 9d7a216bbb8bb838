"""The model's copy of a schema: valid for each kind of provider, and never stricter than it need be."""

import copy
import json
import time
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import BaseModel

from moorage.wire.schema.dialects import Dialect
from moorage.wire.schema.input import MOST_BYTES, input_schema, why_unusable

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def obj(required=(), **properties):
    return {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})


def repaired(schema, dialect=Dialect.FULL):
    return input_schema({"inputSchema": schema}).in_dialect(dialect)


def nodes(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ()), *schema.get("prefixItems", ())]
    for each in (*inner, schema.get("items"), schema.get("additionalProperties")):
        if isinstance(each, dict):
            yield from nodes(each)


@cache
def check_valid(written):
    """Slow, and most junk is repaired to one of a few schemas."""
    Draft202012Validator.check_schema(json.loads(written))


def check_every_dialect(schema):
    """By the rules that providers' error messages give."""
    before = copy.deepcopy(schema)
    for dialect in Dialect:
        root = repaired(schema, dialect)
        check_valid(json.dumps(root))
        assert root["type"] == "object" and "properties" in root
        assert not root.keys() & {"anyOf", "oneOf", "allOf", "enum", "const", "not"}
        for node in nodes(root):
            assert "$ref" not in node and ("array" not in node.get("type", ()) or "items" in node)
            assert set(node.get("required", ())) <= set(node.get("properties", ()))
            if dialect >= Dialect.PORTABLE:
                assert isinstance(node.get("type"), str) or node["anyOf"]
                assert not node.keys() & {"pattern", "maxLength", "maxItems", "const", "prefixItems"}
            if dialect >= Dialect.PLAIN:
                assert node.keys() <= {"type", "description", "properties", "required", "items", "enum"}
                assert all(node["type"] == "string" and isinstance(each, str) for each in node.get("enum", ()))
    assert schema == before


class Address(BaseModel):
    street: str
    floor: int | None = None


class Person(BaseModel):
    home: Address
    place: tuple[float, str] = (0, "")
    children: list["Person"] = []


def test_a_sound_schema_is_left_as_it_is():
    schema = obj(["a"], a={"type": "string", "pattern": "^x", "maxLength": 9}, b={"type": "integer", "enum": [1, 2]})
    assert repaired(schema | {"additionalProperties": False}) == schema | {"additionalProperties": False}


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (None, obj()),
        (TEXT, obj(["value"], value=TEXT)),
        (obj(a=TEXT) | TEXT, obj(a=TEXT)),
        ({"type": "object", "properties": [], "required": None}, obj()),
        (json.dumps(obj(a=TEXT)), obj(a=TEXT)),
        ({"a": TEXT, "type": NUMBER}, obj(a=TEXT, type=NUMBER)),
        (obj(a=TEXT) | {"properties": {"a": TEXT, "required": ["a"], "type": "object"}}, obj(["a"], a=TEXT)),
        (obj(a=TEXT | {"required": True}), obj(["a"], a=TEXT)),
        (obj(type=TEXT, properties=TEXT, pattern="str"), obj(type=TEXT, properties=TEXT, pattern=TEXT)),
        (obj(a={"type": "Float", "minimum": 0, "exclusiveMinimum": True}), obj(a=NUMBER | {"exclusiveMinimum": 0})),
        (obj(a={"anyOf": [{"not": {}}, TEXT]}), obj(a=TEXT)),
        (obj(a=TEXT | {"nullable": True, "minimum": "2024"}), obj(a={"type": ["string", "null"]})),
        (obj(a=TEXT | {"pattern": r"\p{L}"}), obj(a=TEXT | {"description": r"(pattern: \p{L})"})),
        ({"allOf": [obj(["a"], a=TEXT), obj(["b"], b=NUMBER)]}, obj(["a", "b"], a=TEXT, b=NUMBER)),
        (obj(a=TEXT, b={"$ref": "#/properties/a"}), obj(a=TEXT, b=TEXT)),
        ({"$ref": "#/definitions/a~1b%20c", "definitions": {"a/b c": obj(a=TEXT)}}, obj(a=TEXT)),
        (obj(a={"$ref": "#/$defs/A", "$defs": {"A": TEXT}}), obj(a=TEXT)),
        (obj(a={"$ref": "https://example.invalid/a", "description": "A."}), obj(a={"description": "A."})),
    ],
)
def test_what_servers_really_write_is_repaired(written, expected):
    assert repaired(written) == expected
    check_every_dialect(written)


def test_an_array_gets_items_at_every_depth():
    schema = obj(a={"type": "array", "items": {"type": "array"}}, b={"anyOf": [{"type": ["array", "null"]}, TEXT]})
    check_every_dialect(schema)
    for dialect in (Dialect.FULL, Dialect.PORTABLE):
        Draft202012Validator(repaired(schema, dialect)).validate({"a": [[1, "x", {"k": 2}]], "b": None})


def test_a_choice_at_the_root_becomes_one_object_that_says_how_to_choose():
    choices = [obj(["by", "id"], by={"const": "id"}, id=NUMBER), obj(["by", "url"], by={"const": "url"}, url=TEXT)]
    root = repaired({"anyOf": choices})
    assert list(root["properties"]) == ["by", "id", "url"] and root["required"] == ["by"]
    assert 'by="id" + id | by="url" + url' in root["description"]
    assert repaired({"oneOf": choices}, Dialect.PLAIN)["properties"]["by"] == TEXT | {"enum": ["id", "url"]}


def test_nested_and_recursive_models_are_inlined_and_still_take_any_depth():
    schema, person = Person.model_json_schema(), {"home": {"street": "s", "floor": None}, "place": [1.5, "x"]}
    check_every_dialect(schema)
    for _ in range(5):
        person = person | {"children": [person]}
    for dialect in (Dialect.FULL, Dialect.PORTABLE):
        validator = Draft202012Validator(repaired(schema, dialect))
        assert validator.is_valid(person) and not validator.is_valid(person | {"children": [{"home": {}}]})


def test_what_a_dialect_lacks_is_said_in_words():
    schema = obj(a=TEXT | {"pattern": r"\S", "maxLength": 65536}, b={"type": ["integer", "null"], "enum": [2, 8]})
    assert repaired(schema, Dialect.PORTABLE)["properties"]["a"]["description"] == r"(pattern: \S; maxLength: 65536)"
    assert repaired(schema, Dialect.PLAIN)["properties"]["b"] == {"type": "integer", "description": "(enum: [2,8])"}


def test_the_order_of_a_servers_keys_does_not_show():
    one, other = obj(["a", "b"], a=TEXT | {"title": "A"}, b=TEXT), obj(["b", "a"], b=TEXT, a={"title": "A"} | TEXT)
    assert json.dumps(repaired(one)) == json.dumps(repaired(dict(reversed(other.items()))))


def nested(levels):
    schema = TEXT
    for _ in range(levels):
        schema = obj(a=schema)
    return schema


def bomb(keyword):
    def level(n):
        parts = [{"$ref": f"#/$defs/{n + 1}", "title": str(each)} for each in range(10)]
        return obj(**dict(zip("abcdefghij", parts, strict=True))) if keyword == "properties" else {keyword: parts}

    return obj(a={"$ref": "#/$defs/0"}) | {"$defs": {str(n): level(n) for n in range(40)} | {"40": TEXT}}


@pytest.mark.parametrize(
    "schema",
    [
        bomb("properties"),
        bomb("anyOf"),
        bomb("allOf"),
        nested(200),
        obj(a={"$ref": "#/properties/a"}, b={"$ref": "#"}),
        obj(a=TEXT | {"enum": [str(n) for n in range(100_000)], "description": "x" * 500_000}),
    ],
    ids=["properties", "anyOf", "allOf", "deep", "circular", "long"],
)
def test_a_schema_that_would_explode_is_cut_down_quickly(schema):
    began = time.process_time()
    assert all(len(json.dumps(repaired(schema, dialect))) < 2 * MOST_BYTES for dialect in Dialect)
    assert "a" in repaired(schema)["properties"] and time.process_time() - began < 2


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        (7, "is 7, and not a JSON object"),
        (False, "is false"),
        ({"$ref": "https://example.invalid/a"}, 'only a reference to "https://example.invalid/a"'),
        (obj(**{f"argument{n}": TEXT for n in range(5000)}), "over 64 KiB"),
        (obj(a={"description": "x" * (3 << 20)}), "over 2 MiB"),
        (nested(20_000), "nested too deeply"),
    ],
    ids=range(6),
)
def test_a_schema_beyond_repair_has_a_reason(schema, reason):
    assert reason in why_unusable({"inputSchema": schema})


KEYWORDS = [
    *("type", "properties", "required", "items", "prefixItems", "anyOf", "oneOf", "allOf", "$ref", "enum", "const"),
    *("default", "additionalProperties", "patternProperties", "pattern", "minimum", "exclusiveMinimum", "multipleOf"),
    *("maxLength", "nullable", "description", "examples", "a", "b"),
]
WORDS = ["object", "array", "string", "null", "integer", "a", "b", "#", "#/properties/a", "#/anyOf/0", "(", ""]
JUNK = st.recursive(
    st.sampled_from([*WORDS, None, True, False, -1, 0, 1.5]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYWORDS), inner, max_size=5),
    max_leaves=25,
)


@settings(max_examples=150)
@given(JUNK)
def test_anything_is_either_repaired_or_has_a_reason(junk):
    for schema in (junk, obj(a=junk), {"anyOf": [obj(a=junk), junk]}):
        if why_unusable({"inputSchema": schema}) is None:
            check_every_dialect(schema)
