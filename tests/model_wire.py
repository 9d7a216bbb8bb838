"""Asking an adapter directly, a server with canned answers, and the vendors' types and rules for each API."""

import asyncio
import json
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from moorage.domain.ids import new_id
from moorage.domain.items import Call, Image, Text, UserMessage
from moorage.domain.provider import ProviderDefinition
from moorage.net.http import Http
from moorage.providers.base import ModelRequest, Retry, ToolSpec
from moorage.providers.factory import make_provider
from moorage.providers.lessons import Lessons

APIS = ("responses", "chat", "anthropic")
KEY = "sk-not-a-real-key"
PNG = Image("data:image/png;base64,iVBORw0KGgoAAAANSUhEUg==")
TOOLS = [ToolSpec("look", "Looks.", {"type": "object", "properties": {"at": {"type": "string"}}})]


class AnyCall(Call, frozen=True, kw_only=True):
    """A kind of call that no adapter has heard of."""


def user(*parts):
    return UserMessage(new_id(), tuple(Text(part) if isinstance(part, str) else part for part in parts))


def ran(call_id="call_1", **fields):
    return AnyCall(
        **{"id": call_id, "name": "look", "arguments": "{}", "status": "completed", "output": "seen"} | fields
    )


def recorded(reply):
    """A reply as the turn loop puts it into the history."""
    calls = [
        ran(each.id, name=each.name, arguments=each.arguments, echo=each.echo, part=each.part, joins_previous=index > 0)
        for index, each in enumerate(reply.calls)
    ]
    return [*reply.said, *calls]


class Asker:
    def __init__(self, url, api, env=None, **definition):
        self.definition = ProviderDefinition(id="mock", base_url=url, wire_api=api, env_key="KEY", **definition)
        self.env = {"KEY": KEY} | (env or {})
        self.heard, self.warnings = [], []
        self.lessons = Lessons(warn=self.warnings.append)

    @property
    def retries(self):
        return [news.message for news in self.heard if isinstance(news, Retry)]

    def __call__(self, *history, **fields):
        fields = {"model": "m", "instructions": "Be brief.", "tools": TOOLS, "effort": None, "cache_key": "t"} | fields
        request = ModelRequest(history=history or [user("Hello.")], **fields)

        async def listen(news):
            self.heard.append(news)

        async def ask():
            http = Http()
            try:
                home = Path("/nonexistent")
                provider = make_provider(http, self.definition, request.model, self.env, home, lessons=self.lessons)
                return await provider.respond(request, listen)
            finally:
                await http.close()

        return asyncio.run(ask())


class Refusal(NamedTuple):
    status: int
    body: object = "refused"
    headers: dict = {}  # noqa: RUF012


class Canned(ThreadingHTTPServer):
    """Gives its `answers` in turn, and then the last one again.

    An answer is a Refusal, a list of events, or a function that gives one of those for the request.
    """

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _CannedHandler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}/v1"
        self.answers, self.requests = [], []
        self.pages = {"/props": {"default_generation_settings": {"n_ctx": 128_000}}}
        """What it says of its models, by path. A page that is an Event is not answered until that is set."""
        self.asked = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _CannedHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.asked.append(path := self.path.partition("?")[0])
        if isinstance(page := self.server.pages.get(path), threading.Event):
            page.wait(60)
            return
        with suppress(ConnectionError):
            self.send_response_only(404 if page is None else 200)
            self.end_headers()
            self.wfile.write(_text(page).encode())

    def do_POST(self):
        if self.path in self.server.pages:
            self.rfile.read(int(self.headers["Content-Length"]))
            self.do_GET()
            return
        answers, requests = self.server.answers, self.server.requests
        requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.last_headers = self.headers
        answer = answers[min(len(requests), len(answers)) - 1]
        answer = answer(requests[-1]) if callable(answer) else answer
        if isinstance(answer, Refusal):
            status, headers, text = (
                answer.status,
                {"Content-Type": "application/json"} | answer.headers,
                _text(answer.body),
            )
        else:
            status, headers = 200, {"Content-Type": "text/event-stream"}
            text = "".join(f"data: {_text(event)}\n\n" for event in answer)
        with suppress(ConnectionError):
            self.send_response_only(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())


def _text(value):
    return value if isinstance(value, str) else json.dumps(value)


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def ending(api, usage=None, is_cut_off=False):
    """The events of a reply that says nothing."""
    if api == "responses":
        details = {"incomplete_details": {"reason": "max_output_tokens"}}
        return [
            {"type": f"response.{'incomplete' if is_cut_off else 'completed'}", "response": {"usage": usage} | details}
        ]
    if api == "chat":
        return [chunk("length" if is_cut_off else "stop"), {"choices": [], "usage": usage}, "[DONE]"]
    stop = {"type": "message_delta", "delta": {"stop_reason": "max_tokens" if is_cut_off else "end_turn"}}
    return [{"type": "message_start", "message": {"usage": usage}}, stop, {"type": "message_stop"}]


@cache
def _request_type(api):
    from pydantic import TypeAdapter

    if api == "responses":
        from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as Params
    elif api == "chat":
        from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as Params
    else:
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as Params
    return TypeAdapter(Params)


def _unrolled(value):
    """pydantic checks an Iterable only as it is read."""
    if isinstance(value, dict):
        return {key: _unrolled(inner) for key, inner in value.items()}
    return [_unrolled(each) for each in value] if isinstance(value, list | Iterator) else value


def check_request(api, body):
    """The vendor's type drops the members that it does not know, so a sound request comes through it unchanged."""
    body = json.loads(json.dumps(body))
    for message in body["messages"] if api == "chat" else ():
        message.pop("reasoning_content", None)  # other vendors' addition, sent only to those that sent it
    assert _unrolled(_request_type(api).validate_python(body)) == body
    check_rules(api, body)


def check_rules(api, body):
    """What the API demands of a history beyond its types."""
    {"responses": _responses_rules, "chat": _chat_rules, "anthropic": _anthropic_rules}[api](body)


def _check_ids(calls, results):
    assert calls == results and len(set(calls)) == len(calls)
    assert all(len(each) <= 40 and each.replace("-", "_").isidentifier() and each.isascii() for each in calls)


def _responses_rules(body):
    items = body["input"]
    _check_ids(
        *([i["call_id"] for i in items if i["type"] == kind] for kind in ("function_call", "function_call_output"))
    )
    assert items[-1].get("role") == "user" or items[-1]["type"] == "function_call_output"
    for item, following in pairwise(items):
        if item["type"] == "reasoning":
            assert following.get("role") == "assistant" or following["type"] in ("function_call", "reasoning")
    assert all(item["content"] for item in items if item["type"] == "message")


def _chat_rules(body):
    messages = body["messages"][body["messages"][0]["role"] == "system" :]
    assert messages[0]["role"] == "user" and messages[-1]["role"] in ("user", "tool") and body.get("tools") != []
    assert all(one["role"] != other["role"] or one["role"] == "tool" for one, other in pairwise(messages))
    calls, results = [], []
    for message in messages:
        if message["role"] == "tool":
            results.append(message["tool_call_id"])
            continue
        assert calls == results and message["role"] != "system" and (message["content"] or message["tool_calls"])
        for call in message.get("tool_calls", ()):
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
            calls.append(call["id"])
    _check_ids(calls, results)


def _anthropic_rules(body):
    messages = body["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant"] * (len(messages) // 2) + ["user"]
    blocks = [block for message in messages for block in message["content"]]
    assert all(message["content"] for message in messages)
    assert all(block["text"].strip() for block in blocks if block["type"] == "text")
    for answer, following in zip(messages[1::2], messages[2::2], strict=True):
        calls = [block["id"] for block in answer["content"] if block["type"] == "tool_use"]
        assert calls == [block.get("tool_use_id") for block in following["content"][: len(calls)]]
        assert "thinking" not in answer["content"][-1]["type"] and (not calls or body["tools"])
    _check_ids(*([b[key] for b in blocks if key in b] for key in ("id", "tool_use_id")))
    assert json.dumps(body).count('"cache_control"') <= 4
    assert body.get("thinking", {}).get("budget_tokens", 0) < body["max_tokens"]
