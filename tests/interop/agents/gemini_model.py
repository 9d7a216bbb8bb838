"""Gemini's streaming API on loopback, which follows the same scripts as ScriptedModel."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from moorage.testing.script import next_step


class GeminiModel(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self._released = threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def release(self, hold):
        """Lets every held step go on, whatever its name."""
        self._released.set()

    def close(self):
        self._released.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if ":streamGenerateContent" not in self.path:
            self.send_error(404)
            return
        self.server.requests.append(body)
        _, step = next_step(_conversation(body))
        if "hold" in step:
            self.server._released.wait()
        parts = [{"text": piece} for piece in step.get("say", ())]
        parts += [{"functionCall": {"name": tool, "args": json.loads(text)}} for tool, text in step.get("calls", ())]
        reply = {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(f"data: {json.dumps(reply)}\n\n".encode())


def _conversation(body):
    for content in body["contents"]:
        if content["role"] == "user":
            yield from (part["text"] for part in content["parts"] if "text" in part)
        elif any("functionCall" in part for part in content["parts"]):
            yield None
