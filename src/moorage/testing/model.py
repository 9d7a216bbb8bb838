"""A model on loopback that does what each prompt's script says, through any of the three APIs."""

import json
import threading
from collections import Counter, defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from moorage.testing.apis.anthropic import AnthropicApi
from moorage.testing.apis.base import Api, Json, PlannedReply, Point
from moorage.testing.apis.chat import ChatApi
from moorage.testing.apis.responses import ResponsesApi
from moorage.testing.script import next_step

_LONGEST_HOLD = 120
_BYTES_PER_TOKEN = 4
_WINDOW = 128_000
_APIS: dict[str, Api] = {"/responses": ResponsesApi(), "/chat/completions": ChatApi(), "/messages": AnthropicApi()}


class ScriptedModel:
    """An HTTP server on loopback that stands in for a model, and plays the script in each prompt.

    It serves from a thread of its own while it is entered as a context manager.
    """

    def __init__(self) -> None:
        self.requests: list[dict[str, Any]] = []
        """The body of each request so far."""
        self.headers: list[dict[str, str]] = []
        """Their headers, with the names in lower case."""
        self.paths: list[str] = []
        """Their paths, with any query."""
        self.context_bytes: int | None = None
        """If set, a longer request is refused as too long, and a request counts one input token for four bytes."""
        self._attempts = Counter[str]()
        self._holds: defaultdict[str, threading.Event] = defaultdict(threading.Event)
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        """The `base_url` for a provider entry, whatever its `wire_api`."""

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self._holds):
            self.release(name)
        self._server.shutdown()
        self._server.server_close()

    def release(self, hold: str) -> None:
        """Lets every stream go on that is, or will be, held under this name."""
        self._hold(hold).set()

    def _hold(self, name: str) -> threading.Event:
        with self._lock:
            return self._holds[name]

    def _record(self, path: str, headers: dict[str, str], body: Json) -> None:
        with self._lock:
            self.paths.append(path)
            self.headers.append(headers)
            self.requests.append(body)

    def _failure(self, reply: PlannedReply) -> int | str | None:
        """Counts an attempt at a reply, and returns how the attempt is to fail, or None if it is to end well."""
        with self._lock:
            attempt = self._attempts[reply.name]
            self._attempts[reply.name] += 1
        return next(iter(reply.step.get("fail", ())[attempt:]), None)


class _Server(ThreadingHTTPServer):
    model: ScriptedModel
    request_queue_size = 512


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def log_message(self, format: str, *args: object) -> None:
        """Logs nothing."""

    def do_GET(self) -> None:
        """Tells the window as llama.cpp does, so that no thread warns of an unknown model. It is not recorded."""
        with suppress(ConnectionError):
            if self.path.partition("?")[0].endswith("/props"):
                self._answer(200, {"default_generation_settings": {"n_ctx": _WINDOW}})
            else:
                self._answer(404, {"error": {"message": "the scripted model has no such page"}})

    def do_POST(self) -> None:
        with suppress(ConnectionError):
            model, size = self.server.model, int(self.headers["Content-Length"])
            if len(data := self.rfile.read(size)) < size:
                return
            body, limit = json.loads(data), model.context_bytes
            model._record(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
            api = next((api for end, api in _APIS.items() if self.path.partition("?")[0].endswith(end)), None)
            if api is None:
                self._answer(404, {"error": {"message": f"the scripted model serves {', '.join(_APIS)}"}})
            elif limit is not None and size > limit:
                self._answer(400, api.too_long(size // _BYTES_PER_TOKEN, limit // _BYTES_PER_TOKEN))
            else:
                tokens = 1 if limit is None else size // _BYTES_PER_TOKEN
                self._play(api, PlannedReply(*next_step(api.conversation(body)), body.get("model", ""), tokens))

    def _play(self, api: Api, reply: PlannedReply) -> None:
        failure = self.server.model._failure(reply)
        if isinstance(failure, int):
            cause = " (against the usage policy)" * (
                failure == 400
            )  # with none, it might be a request that is too long
            self._answer(failure, api.error(failure, f"scripted failure {failure}{cause}"))
            return
        self._begin(200, "text/event-stream")
        for event in api.events(reply):
            is_break = event is Point.BREAK and failure
            if (event is Point.HOLD or is_break) and "hold" in reply.step:
                self.server.model._hold(reply.step["hold"]).wait(_LONGEST_HOLD)
            if is_break:
                if failure == "overloaded":
                    self._send(api.overloaded())
                return
            if not isinstance(event, Point):
                self._send(event)

    def _begin(self, status: int, content_type: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def _answer(self, status: int, body: Json) -> None:
        self._begin(status, "application/json")
        self.wfile.write(json.dumps(body).encode())

    def _send(self, event: Json | str) -> None:
        name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
        self.wfile.write(f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode())
