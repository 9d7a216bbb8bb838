"""What a model is told that a tool is called, and what it gets of a result."""

import asyncio
import re
from base64 import b64decode, b64encode
from collections import namedtuple
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw
from msgspec.structs import replace

from moorage.domain.settings import ServerDefinition
from moorage.tools.mcp.names import request_name, settled
from moorage.tools.mcp.presentation import Connector, presented
from moorage.tools.mcp.ranking import ranked, weighted_terms
from moorage.tools.mcp.results import shown
from moorage.tools.output.spill import Spill
from moorage.wire.codec import encode

PNG = b64decode("iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==")
JPEG = b"\xff\xd8\xff\xe0\x00\x04JF\xff\xc0\x00\x0b\x08\x00\x10\x00\x10\x01\x01\x11\x00\xff\xd9"
GMAIL = Connector("Gmail", "connector_1", "")
Seen = namedtuple("Seen", "text images")
names = st.text("a_. é", min_size=1, max_size=4) | st.text(min_size=60, max_size=80)


@given(st.sets(st.tuples(names, names), max_size=12))
def test_names_are_valid_distinct_and_depend_on_other_tools_only_in_a_clash(tools):
    found = settled(request_name(*pair) for pair in tools)
    assert len(set(found.values())) == len(tools)
    wishes = [each.name for each in found]
    for each, name in found.items():
        assert re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) and (name == each.name or wishes.count(each.name) > 1)


def test_the_names_that_saved_threads_know_are_kept():
    known = {
        ("my__db", "get"): "mcp__my__db__get",
        ("db_", "get"): "mcp__db___get",
        ("my__db", "a.b"): "mcp__my__db_9cc37b27__a_b",
        ("a__b", "c"): "mcp__a__b_28764b44__c",
        ("a", "b__c"): "mcp__a_6562642a__b__c",
        (
            "my_internal_api",
            "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx",
        ): "mcp__my_internal__7ecb25ea__xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx",
    }
    assert {
        (each.server, each.tool): name for each, name in settled(request_name(*pair) for pair in known).items()
    } == known


@pytest.mark.parametrize(
    ("server", "tool"),
    [("apps__drive", "find"), ("apps__drive", "a.b"), ("codex_apps", "drive__find"), ("codex_apps__drive", "find")],
)
def test_no_other_tool_looks_like_a_connectors_even_one_that_does_not_exist(server, tool):
    other = request_name(server, tool)
    assert not settled([other, request_name("apps", "send", GMAIL)])[other].startswith(
        ("mcp__apps__", "mcp__codex_apps__")
    )


def test_nothing_takes_a_connectors_name_or_another_tools_digest():
    real, dotted = request_name("apps", "gmail_send", GMAIL), request_name("one", "a.b")
    imitation = request_name(*dotted.name.removeprefix("mcp__").split("__"))
    others = [
        request_name("apps__gmail", "send"),
        request_name("apps", "gmail__send"),
        request_name("apps", "Gmail.Send", GMAIL),
        imitation,
    ]
    found = settled([*others, real, dotted])
    assert (found[real], found[dotted]) == ("mcp__apps__gmail__send", imitation.name) and len(set(found.values())) == 6
    assert not found[others[0]].startswith("mcp__apps__")


def text(words):
    return {"type": "text", "text": words}


def binary(data, media_type, kind="image"):
    return {"type": kind, "data": b64encode(data).decode(), "mimeType": media_type}


@pytest.fixture
def show(tmp_path):
    def show(*content, budget=2000, **more):
        given = Raw(encode({"content": list(content), **more}))
        return Seen(*asyncio.run(shown(given, budget, Spill(tmp_path, "thread")))[:2])

    return show


@pytest.mark.parametrize(
    ("content", "structured", "expected"),
    [
        ([text("body")], {"n": 1}, 'body\n{"n":1}'),
        ([text('{"n": 1}')], {"n": 1}, '{"n": 1}'),
        ([text("body")], {"result": "body"}, "body"),
        ([text("1"), text("2")], {"result": [1, 2]}, "1\n2"),
        ([], {"rows": []}, '{"rows":[]}'),
        ([{"type": "resource", "resource": {"uri": "u", "text": "inner"}}], None, "[moorage: the resource u]\ninner"),
        ([{"type": "resource_link", "uri": "u"}], None, '[moorage: a link to a resource: {"uri":"u"}]'),
        ([{"type": "novel", "text": "a", "n": 1}], None, '{"type":"novel","text":"a","n":1}'),
        ([{"type": "image", "data": "not base64!"}], None, '{"type":"image","data":"not base64!"}'),
        ([], None, "(no output)"),
    ],
)
def test_every_part_is_shown_once(show, content, structured, expected):
    assert show(*content, structuredContent=structured) == (expected, ())


def test_a_value_outside_the_content_is_shown(show):
    assert show(answer=42, isError=False, resultType="complete").text == '{"answer":42}'


def test_an_image_in_the_shape_of_a_model_api_is_an_image(show):
    source = {"type": "base64", "media_type": "image/png", "data": b64encode(PNG).decode()}
    assert show({"type": "image", "source": source}) == show(binary(PNG, "image/png"))


def test_a_search_ignores_accents():
    tools = {"fetch": weighted_terms(("Récupère les données", 1)), "other": weighted_terms(("Autre chose", 1))}
    assert ranked("donnees", tools) == ranked("données", tools) == ["fetch"]


def test_an_image_goes_by_its_real_type_and_its_data_is_not_repeated_as_text(show):
    picture = binary(PNG, "image/jpeg")
    words, images = show(picture, binary(JPEG, "image/png"), structuredContent={"n": 1, "picture": picture})
    assert [image.url.partition(";")[0] for image in images] == ["data:image/png", "data:image/jpeg"]
    assert picture["data"] not in words and '"n":1' in words


@pytest.mark.parametrize(
    ("data", "media_type", "kind", "why"),
    [
        (b"<svg/>", "image/svg+xml", "image", "PNG, JPEG"),
        (b"<html>", "image/png", "image", "PNG, JPEG"),
        (b"RIFF....WAVE", "audio/wav", "audio", "only text"),
        (PNG[:16] + (9000).to_bytes(4) + PNG[20:], "image/png", "image", "damaged"),
        (PNG[:10], "image/png", "image", "damaged"),
        (PNG[:-15], "image/png", "image", "damaged"),
        (JPEG[:-2], "image/jpeg", "image", "damaged"),
    ],
    ids=range(7),
)
def test_what_no_model_takes_goes_to_a_file_whose_note_survives_a_cut(show, data, media_type, kind, why):
    words, images = show(text("x" * 3000), binary(data, media_type, kind), text("y" * 3000))
    assert not images and f"{len(data)} bytes of type {media_type}" in words and why in words
    assert Path(re.search(r"It is in (\S+)\]", words)[1]).read_bytes() == data


def test_titles_lose_their_connector_and_descriptions_name_their_plugins():
    meta = {"connector_id": "c1", "connector_display_name": "Gmail"}
    tools = {"send": {"title": "Gmail_Send", "description": "Sends", "_meta": meta}, "own": {}}
    server = ServerDefinition(name="apps", plugins=("Base",), connector_plugins={"c1": ("Mail",)})
    trusted, other = presented(replace(server, trusted_connectors=True), tools), presented(server, tools)
    assert (trusted["send"]["title"], other["send"]["title"]) == ("Send", "Gmail_Send")
    assert trusted["send"]["description"] == "Sends. This tool comes from plugins `Base`, `Mail`."
    assert other["send"]["description"] == "Sends. This tool comes from plugin `Base`."
    assert trusted["own"] == {"description": "This tool comes from plugin `Base`."} and tools["own"] == {}
