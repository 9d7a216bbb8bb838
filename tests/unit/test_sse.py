"""The reader of server-sent events, on anything at all."""

from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.wire import sse
from moorage.wire.sse import SseError, SseReader

scraps = st.sampled_from([b"data:", b"data", b" ", b":", b"event: x", b"\r", b"\n", b"\n\n", b"\xef\xbb\xbf"])
streams = st.lists(st.lists(scraps | st.binary(max_size=4), max_size=6).map(b"".join), max_size=12)


def read(chunks):
    reader = SseReader()
    return [data for chunk in chunks for data in reader.feed(chunk)] + reader.finish()


@given(streams, st.integers(1, 200))
def test_any_bytes_give_the_same_events_however_they_are_cut_or_else_its_own_error(chunks, limit):
    whole = b"".join(chunks)
    expected = read([whole])
    assert read([whole[index : index + 1] for index in range(len(whole))]) == expected
    with patch.object(sse, "MAX_EVENT_BYTES", limit):
        try:
            assert read(chunks) == expected
        except SseError:
            assert len(whole) + 2 > limit


@pytest.mark.parametrize("chunk", [b"x" * 10, b"data: xyz\n"])
def test_an_endless_event_is_an_error(monkeypatch, chunk):
    monkeypatch.setattr(sse, "MAX_EVENT_BYTES", 100)
    assert len(read([b"data: x\n\n"] * 100)) == 100
    with pytest.raises(SseError):
        read([chunk] * 11)


def test_the_last_id_counts_only_once_its_event_is_whole():
    reader = SseReader()
    events = reader.feed_named(b"id: 1\nretry: 250\nevent: endpoint\ndata: /a\n\nid: 2\ndata: {")
    assert events == [(b"endpoint", [b"/a"])] and reader.finish_named() == [(b"", [b"{"])]
    assert (reader.successor().last_id, reader.successor().retry_seconds) == ("1", 0.25)
