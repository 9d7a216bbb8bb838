"""Skeletons of heavy JSON, and the worker that makes them. Low limits stand in for large input."""

import asyncio
import json
import os
import signal
import time
from typing import Any
from unittest.mock import patch

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw, Struct

from moorage.runtime.worker import WorkerError, in_worker
from moorage.wire import bulk, sse
from moorage.wire.bulk import MAX_VALUES, Bulk, with_skeleton
from moorage.wire.codec import MisshapenError, decode, encode

DENSE = b"[" + b"{}," * MAX_VALUES + b"{}]"
texts = st.text('a"\\[]{},: é\n', max_size=60)
values = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=7) | st.dictionaries(texts, inner, max_size=7),
    max_leaves=10,
)


class Part(Struct):
    text: str = ""
    rest: Any = None


class Message(Struct):
    parts: list[Part]


@settings(max_examples=40)
@given(st.dictionaries(texts, values, min_size=1, max_size=7), st.sampled_from([None, 1]))
def test_a_skeleton_loses_nothing_however_it_is_read(value, indent):
    with patch.multiple(bulk, LIGHT_BYTES=50, _MOST_MEMBERS=5, _MOST_LEVELS=3):
        payload = with_skeleton(json.dumps(value, indent=indent).encode())
    assert decode(payload, object) == json.loads(encode(decode(payload, object, passes_on=True))) == value
    members = decode(payload, dict[str, Raw])
    assert json.loads(encode(members)) == {key: decode(each, object) for key, each in members.items()} == value


def test_too_many_values_are_refused_only_where_they_would_be_decoded():
    unknown, known = (with_skeleton(b'{"parts":[{"%s":%s,"text":"hi"}]}' % (key, DENSE)) for key in (b"other", b"rest"))
    assert isinstance(unknown, Bulk) and len(unknown.skeleton) < 100
    assert decode(unknown, Message) == Message([Part("hi")])
    assert decode(known, Message, passes_on=True) == Message([Part("hi", Raw(DENSE))])
    with pytest.raises(MisshapenError, match=r"limit of 100,000 values.*parts\[0\]\.rest"):
        decode(known, Message)


def test_what_looks_like_values_in_a_string_does_not_count():
    assert decode(with_skeleton(b'{"parts":[{"text":"%s"}]}' % DENSE), Message) == Message([Part(DENSE.decode())])


@pytest.mark.parametrize("size", [1, 3, 7, 1 << 16])
def test_a_long_event_keeps_its_data_wherever_it_is_cut(monkeypatch, size):
    monkeypatch.setattr(sse, "_LONG_LINE", 20)
    line, reader = b" " + b"x" * 50, sse.SseReader()
    stream = b": %s\ndata: %s\ndata:\ndata:y%s\n\ndata: next\n\n" % (line, line, line)
    events = [each for at in range(0, len(stream), size) for each in reader.feed(stream[at : at + size])]
    assert events == [b"%s\n\ny%s" % (line, line), b"next"]


@pytest.mark.parametrize(
    ("function", "argument", "error", "words"),
    [
        (int, "x", ValueError, "invalid literal"),
        (bytes, 1 << 60, WorkerError, "ran out of memory"),
        (signal.raise_signal, signal.SIGKILL, WorkerError, "was killed"),
        (signal.raise_signal, signal.SIGXCPU, WorkerError, "limit of 120 s"),
    ],
)
def test_a_workers_failure_names_its_cause(function, argument, error, words):
    with pytest.raises(error, match=words):
        asyncio.run(in_worker(function, argument))


def test_a_cancelled_worker_is_ended():
    async def scenario():
        before = set(psutil.Process(os.getpid()).children())
        task = asyncio.ensure_future(in_worker(time.sleep, 600))
        async with asyncio.timeout(30):
            while not (started := set(psutil.Process().children()) - before):
                await asyncio.sleep(0.01)
            task.cancel()
            while any(each.is_running() for each in started):
                await asyncio.sleep(0.01)
        return task.cancelled()

    assert asyncio.run(scenario())
