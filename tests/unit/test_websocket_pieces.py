"""Cutting WebSocket frames into pieces."""

import struct
from itertools import cycle
from types import SimpleNamespace
from unittest.mock import patch

from aiohttp import WSMsgType
from hypothesis import given
from hypothesis import strategies as st

from moorage.daemon.http import pieces

MASK = b"\x01\x02\x04\x08"


def masked(data):
    return bytes(one ^ other for one, other in zip(data, cycle(MASK)))


def frame(first_byte, data):
    size = bytes([0x80 | len(data)]) if len(data) < 126 else struct.pack("!BH", 0xFE, len(data))
    return bytes([first_byte]) + size + MASK + masked(data)


def frames_in(stream):
    while stream:
        start = 14 if stream[1] == 0xFF else 6
        end = start + (int.from_bytes(stream[2:10]) if start == 14 else stream[1] & 0x7F)
        assert stream[0] & 0x80 and stream[start - 4 : start] == MASK
        yield stream[0] & 0xF, masked(stream[start:end])
        stream = stream[end:]


@given(st.lists(st.lists(st.binary(max_size=200), min_size=1, max_size=3), max_size=3), st.integers(1, 300))
def test_messages_and_pings_survive_any_fragments_and_reads(messages, read_size):
    stream, fed = b"", []
    for fragments in messages:
        for place, data in enumerate(fragments, 1):
            first_byte = (0x80 if place == len(fragments) else 0) | (WSMsgType.TEXT if place == 1 else 0)
            stream += frame(0x80 | WSMsgType.PING, b"ping") + frame(first_byte, data)
    with patch.object(pieces, "_PIECE_BYTES", 8):
        cutter = pieces.Cutter(SimpleNamespace(feed_data=fed.append))
        for at in range(0, len(stream), read_size):
            cutter.feed_data(stream[at : at + read_size])
    found, pings = [b""], []
    for kind, data in frames_in(b"".join(fed)):
        assert len(data) <= 8
        if kind == WSMsgType.PING:
            pings.append(data)
        else:
            found[-1:] = [found[-1] + data, *([b""] if kind == pieces.LAST else [])]
    assert found == [*map(b"".join, messages), b""]
    assert pings == [b"ping"] * sum(map(len, messages))
