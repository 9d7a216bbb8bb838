"""An MCP server with the weight of real ones: documents, screenshots, and results of any size.

It speaks on stdio, and with `many` it has 120 tools. With `http` it prints a URL on loopback instead, below which
`/json` and `/events` answer in those two ways.
"""

import json
import random
import struct
import sys
import zlib
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WORDS = ("def", "class", "return", "self", "value", "index", "import", "config", "thread", "result", "error", "path")
_TOOLS = 120 if "many" in sys.argv else 0
_CORPUS_BYTES = 400_000
_BLOCK_BYTES = 300


def source_text(size: int, seed: int) -> str:
    """Lines like those of a program, with quotes to escape and a few letters that are not ASCII."""
    chance = random.Random(seed)
    lines = (f'    {" ".join(chance.choices(WORDS, k=7))} = "{chance.getrandbits(32):x}"\n' for _ in range(size // 40))
    return ("# naïve → café\n" + "".join(lines))[:size]


def png(size: int, seed: int) -> bytes:
    """A square of noise, which nothing can compress."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    chance, side = random.Random(seed), int((size / 3) ** 0.5)
    pixels = zlib.compress(b"".join(b"\0" + chance.randbytes(side * 3) for _ in range(side)), 0)
    head = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


CORPUS = source_text(_CORPUS_BYTES, 1)


def _content(*blocks: dict) -> str:
    return json.dumps({"content": blocks}, ensure_ascii=False)


def _image(size: int, seed: int) -> dict:
    return {"type": "image", "mimeType": "image/png", "data": b64encode(png(size, seed)).decode()}


def fetch_doc(size: int, seed: int) -> str:
    start = seed % (_CORPUS_BYTES - size)
    return _content({"type": "text", "text": CORPUS[start : start + size]})


def screenshot(size: int, seed: int) -> str:
    return _content(_image(size, seed))


def rows(size: int) -> str:
    row = '{"id":%d,"name":"a row","tags":["a","b"],"score":1.5}'
    listed = ",".join(row % (1_000_000 + number) for number in range(size // (len(row) + 6)))
    return '{"content":[],"structuredContent":{"rows":[' + listed + "]}}"


def text(size: int) -> str:
    return _content({"type": "text", "text": CORPUS * (size // len(json.dumps(CORPUS)) + 1)})


def blocks(size: int) -> str:
    return _content(*[{"type": "text", "text": "x" * (_BLOCK_BYTES - 30)}] * (size // _BLOCK_BYTES))


def images(size: int) -> str:
    """Twelve, of which a model is shown eight if they are small enough."""
    return _content(*(_image(size // 17, seed) for seed in range(12)))


def resource(size: int) -> str:
    blob = b64encode(random.Random(1).randbytes(size * 3 // 4)).decode()
    return _content({"type": "resource", "resource": {"uri": "heavy:blob", "blob": blob}})


def count(**arguments: list) -> str:
    return _content({"type": "text", "text": str(sum(map(len, arguments.values())))})


_ANSWERS = {each.__name__: each for each in (fetch_doc, screenshot, rows, text, blocks, images, resource, count)}


def _tool(name: str) -> dict:
    fields = {
        f"{word}_name": {"type": "string", "description": f"The {word}, as the service names it."} for word in WORDS[:4]
    }
    numbers = {key: {"type": "integer"} for key in ("size", "seed")}
    return {
        "name": name,
        "description": f"{name}: " + "Looks a thing up in the service and returns it. " * 4,
        "inputSchema": {"type": "object", "properties": numbers | fields},
        "annotations": {"readOnlyHint": True},
    }


def reply(line: bytes) -> bytes | None:
    request = json.loads(line)
    if "id" not in request or "method" not in request:
        return None
    method, params = request["method"], request.get("params") or {}
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "heavy", "version": "1"}}
        outcome = '"result":' + json.dumps({"protocolVersion": "2025-06-18", **about})
    elif method == "tools/list":
        names = [*_ANSWERS, *(f"other_{number:03}" for number in range(_TOOLS - len(_ANSWERS)))]
        outcome = '"result":' + json.dumps({"tools": [*map(_tool, names)]})
    elif method == "tools/call":
        outcome = '"result":' + _ANSWERS[params["name"]](**params["arguments"])
    else:
        outcome = '"error":{"code":-32601,"message":"Method not found"}'
    return f'{{"jsonrpc":"2.0","id":{json.dumps(request["id"])},{outcome}}}'.encode()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        self.send_error(405)

    def do_POST(self) -> None:
        answer, is_stream = reply(self.rfile.read(int(self.headers["Content-Length"]))), self.path == "/events"
        self.send_response(202 if answer is None else 200)
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.end_headers()
        if answer:
            self.wfile.write(b"data: %s\n\n" % answer if is_stream else answer)


def main() -> None:
    if "http" in sys.argv:
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
    for answer in filter(None, map(reply, sys.stdin.buffer)):
        sys.stdout.buffer.write(answer + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
