"""The readers and namers that take whatever the other side sends."""

import sys
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.domain.secrets import redact, secrets_in
from moorage.pool.transport.stdout_filter import StdoutFilter
from moorage.rpc.lines import LineSplitter
from moorage.tools.output.excerpt import Excerpt
from moorage.wire.codec import decode_any
from moorage.wire.sse import SseReader

cuts = st.lists(st.integers(0, 200), max_size=8)
lines = st.binary(max_size=30).map(lambda line: line.replace(b"\n", b"").replace(b"\r", b""))


def chunks(data, points):
    return [data[start:end] for start, end in pairwise([0, *sorted(points), None])]


@given(st.lists(st.lists(lines, min_size=1, max_size=3), max_size=4), st.sampled_from([b"\n", b"\r\n", b"\r"]), cuts)
def test_events_are_the_same_however_the_stream_is_cut(events, end, points):
    framed = [[b": comment", b"event: x", *(b"data: " + line for line in event), b""] for event in events]
    reader = SseReader()
    found = [
        data for chunk in chunks(end.join(line for f in framed for line in f), points) for data in reader.feed(chunk)
    ]
    assert found + reader.finish() == [b"\n".join(event) for event in events]


@given(st.lists(lines, max_size=8), cuts)
def test_lines_are_the_same_however_the_stream_is_cut(sent, points):
    found = []
    splitter = LineSplitter(found.append, lambda head, tail: found.append(("overlong", head[:5], tail[-5:])), limit=10)
    for chunk in chunks(b"".join(line + b"\n" for line in sent), points):
        splitter.feed(chunk)
    assert found == [line if len(line) <= 10 else ("overlong", line[:5], line[-5:]) for line in sent]


@given(st.text("aé€😀", min_size=21, max_size=60), cuts)
def test_an_excerpt_is_cut_between_characters(text, points):
    excerpt = Excerpt(20)
    for chunk in chunks(text.encode(), points):
        excerpt.add(chunk)
    head, note, tail = excerpt.finish().split("\n")
    assert text.startswith(head) and text.endswith(tail)
    assert f": {len(text.encode()) - len((head + tail).encode())} of" in note


@pytest.mark.parametrize(
    "arguments",
    [
        ["--api-key", "hunter2"],
        ["--token=hunter2"],
        ["-e", "DB_PASSWORD=hunter2"],
        ["--header", "Authorization: Basic hunter2"],
        ["sh", "-c", "exec server --api-key 'hunter2'"],
        ["--config", '{"apiKey": "hunter2"}'],
        ["https://example.test/s/hunter2" + "a1" * 10 + "/mcp"],
        ["postgres://me:a/hunter2@db/app"],
        ["postgres://me:hunter2@db/app"],
        ["https://example.test/mcp?api_key=hunter2&x=1"],
        ["hunter2" + "a1" * 10],
    ],
)
def test_secrets_in_a_command_line_are_hidden(arguments):
    argv = ["server", "--port", "8080", *arguments]
    shown = redact(" ".join(argv), secrets_in({}, argv))
    assert "hunter2" not in shown and shown.startswith("server --port 8080 ")


REPLY = b'{"jsonrpc":"2.0","id":3,"result":{"structuredContent":{"result":"x"}}}'


@pytest.mark.parametrize(
    ("line", "request_id"),
    [
        (b"working..." + REPLY, 3),
        (b'{"step": 1} {done} ' + REPLY, 3),
        (b'received: {"method": "tools/call", "id": 3, "jsonrpc": "2.0"}', None),
        (b'received: {"id":3,"result":{},"jsonrpc":"2.0"}', None),
        (b'{"level":"warn","id":3,"error":"cache miss"}', None),
        (b'{"id":3,"result":"cached"}', None),
    ],
)
def test_a_servers_messages_are_told_from_its_logging(line, request_id):
    stdout_filter = StdoutFilter()
    stdout_filter.message_in(REPLY)
    stdout_filter.note_sent(b'{"id":3,"result":{},"jsonrpc":"2.0"}')
    assert getattr(stdout_filter.message_in(line), "id", None) == request_id


def test_a_number_out_of_range_does_not_spoil_the_rest():
    assert decode_any(b'{"maximum": 1e999, "minimum": NaN}') == {"maximum": sys.float_info.max, "minimum": None}
