"""Images of noise, which no store can compress, and calls of the fake server that return them."""

import base64
import json
import random
import struct
import zlib

from moorage.testing import call


def png(seed, size=6000):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    noise, width = random.Random(seed), 100 if size < 2_000_000 else 1000  # a very tall one would be scaled down
    rows = [b"\0" + noise.randbytes(3 * width) for _ in range(size // (3 * width))]
    head = struct.pack(">IIBBBBB", width, len(rows), 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", head)
        + chunk(b"IDAT", zlib.compress(b"".join(rows), 0))
        + chunk(b"IEND", b"")
    )


def encoded(seed, size=6000):
    return base64.b64encode(png(seed, size)).decode()


def data_url(seed, size=6000):
    return f"data:image/png;base64,{encoded(seed, size)}"


def returning(*content):
    return call("mcp__one__reply", {"before": json.dumps({"content": content})})


def screenshot(seed):
    return returning({"type": "image", "mimeType": "image/png", "data": encoded(seed)})
