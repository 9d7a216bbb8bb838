"""What fuzzing the parsers has found."""

import time

import pytest

from moorage.cli import relay
from moorage.config.edit.source_text import SourceText
from moorage.config.jsonc import parse_jsonc
from moorage.files.text import decode_text
from moorage.providers.chat.stream import ChatStream
from moorage.wire.jsonrpc import Framer


@pytest.mark.parametrize("rest", ["see https://example.test/a", "src/*.py and */", "[a,]", "a\u00a0\u201cb\u201d"])
def test_a_string_that_goes_on_over_a_line_break_is_kept_as_it_is(rest):
    assert parse_jsonc(f'{{"a": "first\n{rest}", // mine\n"b": [1,]}}') == {"a": f"first\n{rest}", "b": [1]}


@pytest.mark.parametrize("text", ["café", "Ë", "a\ncaf\u00e9\u201d"])
def test_the_last_letters_of_a_windows_file_are_not_taken_for_a_cut_character(text):
    assert decode_text(text.encode("cp1252"), "f") == text


@pytest.mark.parametrize("request_id", [7, None, "a", "é" * 5000], ids=lambda each: str(each)[:4])
def test_the_relay_knows_a_reply_by_an_id_of_any_length(request_id):
    assert relay._id_of(Framer(states_version=True).result(request_id, {})) == request_id


@pytest.mark.parametrize(
    ("text", "is_toml", "emptied"),
    [
        ("a = ['x' # one, two\n , ]", True, "a = [ # one, two\n  ]"),
        ('{"a": ["x" /* one, two */ , ]}', False, '{"a": [ /* one, two */  ]}'),
    ],
)
def test_a_list_that_is_emptied_loses_its_last_comma_wherever_that_stands(text, is_toml, emptied):
    source = SourceText(text, is_toml)
    source.replace_first(("a",), 1, [])
    assert source.edited() == emptied


def test_removing_an_unfinished_last_line_leaves_no_half_of_a_line_end():
    source = SourceText("a = 1\nb = 2\r\nc = 3", is_toml=True)
    source.remove(("c",))
    assert source.edited() == "a = 1\nb = 2"


def streamed_calls(*fragments):
    """From a server that gives no ids, and repeats the name with each fragment."""
    stream = ChatStream()
    for each in fragments:
        call = {"index": 0, "function": {"name": "f", "arguments": each}}
        list(stream.take({"choices": [{"delta": {"tool_calls": [call]}}]}))
    return [call.arguments for call in stream.reply("origin").calls]


@pytest.mark.parametrize(("start", "piece", "end"), [('{"a":"', '{\\"}', '"}'), ('{"a":[', '{"b":1},', "0]}")])
def test_long_arguments_are_not_parsed_again_with_each_fragment(start, piece, end):
    began = time.process_time()
    assert streamed_calls(start, *[piece] * 10_000, end) == [start + piece * 10_000 + end]
    assert time.process_time() - began < 1


def test_a_call_ends_with_its_object_wherever_the_fragments_are_cut():
    whole = '{"a":"\\\\","b":{"c":"}\\"{"}} '
    for at in range(1, len(whole) - 1):
        assert streamed_calls(whole[:at], whole[at:], whole) == [whole, whole]
