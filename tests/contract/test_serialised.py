"""What is stored, and what nodes say to each other, keeps its names.

Each line in formats/samples was written by some version. Never edit one. For a new type or field, add a line that
has all the fields of its type, so that the older lines go on showing that older data can be read.
"""

import json
from pathlib import Path

import msgspec
import pytest
from msgspec import inspect as types
from snapshots import assert_unchanged

from moorage.domain import errors
from moorage.domain.events import Event
from moorage.domain.state import Summary, ThreadState
from moorage.host.cluster import messages
from moorage.host.servers.leases import Offer
from moorage.store.payloads import Outline
from moorage.wire.codec import decode_own, encode

SAMPLES = Path(__file__).with_name("formats") / "samples"
SHAPES = {
    "events": Event,  # in the stores, with their items, and in the reply to a command
    "outlines": Outline,  # in the stores, in place of an event with payloads
    "summaries": Summary,  # in the stores
    "messages": messages.Message,  # between nodes, with their signals
    "orders": messages.Request,  # inside a Call, with their commands
    "offers": Offer,  # in the reply to ListOffers
    "failures": messages.Failure,  # inside a Reply
}


def samples(name):
    return (SAMPLES / f"{name}.jsonl").read_bytes().splitlines()


def inner_types(info):
    found = [each.type for each in getattr(info, "fields", ())]
    found += [getattr(info, name) for name in ("item_type", "key_type", "value_type") if hasattr(info, name)]
    return [*found, *getattr(info, "types", ()), *getattr(info, "item_types", ())]


def structs_in_type(shape):
    found, left = {}, [types.type_info(shape)]
    while left:
        if not isinstance(info := left.pop(), types.StructType):
            left += inner_types(info)
        elif info.cls not in found:
            found[info.cls] = info
            left += inner_types(info)
    return found


def structs_in_value(value):
    if isinstance(value, msgspec.Struct):
        return {type(value)} | structs_in_value(msgspec.structs.astuple(value))
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return {each for part in inner for each in structs_in_value(part)}


def without_new_fields(now, before):
    if isinstance(now, dict) and isinstance(before, dict):
        return {key: without_new_fields(value, before[key]) for key, value in now.items() if key in before}
    if isinstance(now, list) and isinstance(before, list):
        return [without_new_fields(*pair) for pair in zip(now, before, strict=True)]
    return now


@pytest.mark.parametrize("name", SHAPES)
def test_every_sample_is_read_and_written_back_as_it_was(name):
    for line in samples(name):
        written = json.loads(encode(decode_own(line, SHAPES[name])))
        assert encode(without_new_fields(written, json.loads(line))) == line


def test_every_type_has_a_sample_of_the_very_bytes_that_this_version_writes():
    wanted = {each for shape in SHAPES.values() for each in structs_in_type(shape)}
    structs = (each for each in vars(messages).values() if isinstance(each, type) and issubclass(each, msgspec.Struct))
    wanted |= {each for each in structs if each.__module__ == messages.__name__}
    for name, shape in SHAPES.items():
        for line in samples(name):
            if encode(value := decode_own(line, shape)) == line:
                wanted -= structs_in_value(value)
    assert sorted(each.__name__ for each in wanted) == [], f"Add a line for each of these to a file in {SAMPLES}."


def test_every_error_crosses_between_nodes_under_its_name():
    names = set()
    for line in samples("failures"):
        failure = decode_own(line, messages.Failure)
        assert type(error := failure.error()).__name__ == failure.kind
        assert messages.Failure.of(error) == failure
        names.add(failure.kind)
    classes = (each for each in vars(errors).values() if isinstance(each, type))
    assert names == {"RpcError", *(each.__name__ for each in classes if issubclass(each, errors.MoorageError))}


def spelled(info, place, records):
    """A type as the bytes have it. A record is named by its tag or else by its first place, and never by its class."""
    if isinstance(info, types.StructType | types.NamedTupleType):
        if info.cls not in records:
            name = getattr(info, "tag", None) or place
            is_array = getattr(info, "array_like", True)
            head = "an array" if is_array else f"tagged in {info.tag_field!r}" if info.tag else "untagged"
            records[info.cls] = name, (lines := [f"{name} ({head})"])
            for field in info.fields:
                kind = spelled(field.type, f"{name}.{field.encode_name}", records)
                default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
                rest = "" if field.required else f" = {encode(default).decode()}"
                lines.append(f"    {field.encode_name}: {kind}{rest}")
        return records[info.cls][0]
    if isinstance(info, types.LiteralType):
        return " | ".join(sorted(map(json.dumps, info.values)))
    if isinstance(info, types.UnionType):
        members = sorted(info.types, key=lambda each: str(getattr(each, "tag", "")))
        return " | ".join(sorted(spelled(each, place, records) for each in members))
    inner = ", ".join(spelled(each, place, records) for each in inner_types(info))
    if isinstance(info, types.CollectionType):
        return f"[{inner}]"
    return f"{{{inner}}}" if inner else type(info).__name__.removesuffix("Type").lower()


def test_the_names_types_and_defaults_of_all_fields_match_their_snapshot():
    """A checkpoint has no samples, since only its own version reads it. So change its fields only with the version."""
    texts, records = {}, {}
    for name, shape in (SHAPES | {"checkpoints": ThreadState}).items():
        earlier = set(records)
        whole = spelled(types.type_info(shape), name, records)
        blocks = sorted("\n".join(lines) for cls, (_, lines) in records.items() if cls not in earlier)
        texts[name] = "\n\n".join([f"one of: {whole}", *blocks]) + "\n"
    assert_unchanged("serialised", texts)
