"""Reading the responses of an HTTP server."""

from __future__ import annotations

import asyncio
import math
import re
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec import Raw

from moorage.rpc import heavy
from moorage.wire import jsonrpc
from moorage.wire.codec import decode, decode_any
from moorage.wire.jsonrpc import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    MAX_FRAME_BYTES,
    PARSE_ERROR,
    BadFrameError,
    Frame,
    RequestId,
    RpcError,
)
from moorage.wire.mcp import UNSUPPORTED_VERSION
from moorage.wire.retry_after import asked_pause
from moorage.wire.sse import Event, SseError, SseReader

if TYPE_CHECKING:
    from aiohttp import ClientResponse

EVENT_STREAM = "text/event-stream"
TOO_LONG = f"The message is longer than the limit of {MAX_FRAME_BYTES >> 20} MiB"
MOST_IN_A_BATCH = 4096

_ERROR_BYTES = 64 * 1024
_GLANCE_SECONDS = 1
_ABOUT_THE_SESSION = re.compile(r"session|not (been |yet )?initiali", re.I)
_ABOUT_THE_GREETING = re.compile(r"session.?id|valid session|not (been |yet )?initiali|protocol.version", re.I)
_ADVICE = {403: "Check its credentials", 404: "Check its url", 405: "Check its url", 429: "Try again later"}


class HttpRefusal(RpcError):
    """An HTTP error, with the JSON-RPC error in its body if there is one."""

    def __init__(self, status: int, code: int, message: str, data: Any = None, *, is_answer: bool = False) -> None:
        super().__init__(code, message, data)
        self.status, self._is_answer = status, is_answer

    @property
    def ends_session(self) -> bool:
        """Whether the server has forgotten the session. The specification says 404, and many servers say 400."""
        return self.status in (400, 404, 410) and (not self._is_answer or bool(_ABOUT_THE_SESSION.search(self.message)))

    @property
    def wants_greeting(self) -> bool:
        """Whether the server needs a new handshake, since it speaks another version or has begun to keep sessions."""
        is_about_it = not self._is_answer and bool(_ABOUT_THE_GREETING.search(self.message))
        return self.status == 400 and (self.code == UNSUPPORTED_VERSION or is_about_it)


async def refusal(response: ClientResponse, request_id: RequestId | None = None) -> HttpRefusal:
    """Reads an HTTP error into an exception, with advice where its status suggests some."""
    body = await _glance(response)
    said: Any = None
    with suppress(ValueError):
        said = decode_any(body)
    error = said.get("error") if isinstance(said, dict) else None
    seconds = asked_pause(response.headers)
    wait = f"Try again in {math.ceil(seconds)} s" if seconds else None
    if isinstance(error, dict) and isinstance(error.get("code"), int):
        message, is_answer = str(error.get("message"))[:2000], said.get("id") == request_id
        message = f"{message.rstrip('.')}. {wait}" if wait else message
        return HttpRefusal(response.status, error["code"], message, error.get("data"), is_answer=is_answer)
    words = excerpt(response, body)
    parts = (f"HTTP {response.status} {response.reason or ''}".strip(), words, wait or _ADVICE.get(response.status))
    return HttpRefusal(response.status, INTERNAL_ERROR, ". ".join(part.rstrip(".") for part in parts if part))


async def says_session_is_unknown(response: ClientResponse) -> bool:
    """Whether a 401 only means a forgotten session, which no login would cure."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_GLANCE_SECONDS):
            return b"session not found" in (await _glance(response)).lower()
    return False


def excerpt(response: ClientResponse, body: bytes) -> str:
    if response.content_type == "text/html":
        return ""
    text = " ".join(body[:_ERROR_BYTES].decode(errors="replace").split())
    return " ".join(text[:300].split(" ")[:-1]) if len(text) > 300 else text  # never half a secret


async def read_body(response: ClientResponse, limit: int) -> tuple[list[bytes], bool]:
    """Returns up to a little over `limit` bytes of the body in chunks, and whether that is all of it."""
    import aiohttp

    parts, size = [], 0
    with suppress(aiohttp.ClientError, OSError):
        async for chunk in response.content.iter_any():
            parts.append(chunk)
            if (size := size + len(chunk)) > limit:
                break
        else:
            return parts, True
    return parts, False


async def events(response: ClientResponse, reader: SseReader) -> AsyncGenerator[Event]:
    """Yields each event's name and data, until the stream ends or breaks. Raises RpcError for one that is too long."""
    import aiohttp

    try:
        with suppress(aiohttp.ClientError, OSError):
            async for chunk in response.content.iter_any():
                for event in reader.feed_named(chunk):
                    yield event
            for event in reader.finish_named():
                if await _is_whole(event[1]):  # or else it was cut short
                    yield event
    except SseError:
        raise RpcError(INTERNAL_ERROR, TOO_LONG) from None


async def messages(data: list[bytes]) -> list[Frame | BadFrameError]:
    """Reads the frame in a body or an event, or the frames of a batch, which 2025-03-26 allows."""
    if (text := heavy.light(data)) is not None:
        return _messages(text, jsonrpc.parse)
    try:
        return await heavy.read_heavy(_messages, data)
    except BadFrameError as error:
        return [error]


def _messages(text: bytes, parse: heavy.Parse) -> list[Frame | BadFrameError]:
    texts = [text] if text.strip() else []
    if text[:100].lstrip().startswith(b"["):
        with suppress(ValueError):
            if len(batch := decode(text, list[Raw])) > MOST_IN_A_BATCH:
                excess = f"A batch has more than the limit of {MOST_IN_A_BATCH} messages"
                return [BadFrameError(INVALID_REQUEST, excess, None)]
            texts = [bytes(each) for each in batch]
    found: list[Frame | BadFrameError] = []
    for each in texts:
        try:
            found.append(parse(each))
        except BadFrameError as error:
            found.append(error)
    return found


async def _glance(response: ClientResponse) -> bytes:
    return b"".join((await read_body(response, _ERROR_BYTES))[0])


async def _is_whole(data: list[bytes]) -> bool:
    if (text := heavy.light(data)) is None:
        return not any(isinstance(each, BadFrameError) and each.code == PARSE_ERROR for each in await messages(data))
    try:
        decode_any(text)
    except ValueError:
        return False
    return True
