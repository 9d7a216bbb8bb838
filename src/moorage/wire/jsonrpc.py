"""JSON-RPC frames. Payloads stay raw, so that large ones are passed on without being parsed."""

import re
from typing import Any

from msgspec import UNSET, Raw, Struct, UnsetType

from moorage.domain.errors import OUT_OF_MEMORY
from moorage.wire.bulk import RawJson, whole, with_skeleton
from moorage.wire.codec import MalformedError, MisshapenError, Pieces, decode, decode_any, encode, encode_in_pieces

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
OVERLOADED = -32001

MAX_FRAME_BYTES = 64 * 1024 * 1024
REPLY_TOO_LONG = {"reason": "replyTooLong"}
"""The data of the error that stands for such a reply."""

RequestId = int | float | str

_SHOWN_BYTES = 16 << 10
_ID = rb'"id"\s*:\s*(-?(?:0|[1-9]\d{0,199})(?:\.\d{1,99})?|"[ !#-\[\]-~]{0,200}")'
_SIMPLE_MEMBER = rb'"\w+"\s*:\s*"[^"\\]*"'
_ID_AT_START = re.compile(rb"\s*\{\s*(?:" + _SIMPLE_MEMBER + rb"\s*,\s*)*" + _ID + rb"\s*[,}]")
_ID_AT_END = re.compile(_ID + rb"(?:\s*,\s*" + _SIMPLE_MEMBER + rb")*\s*\}\s*$")


class RpcError(Exception):
    """A JSON-RPC error, to send or as received."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code, self.message, self.data = code, message, data


class BadFrameError(RpcError):
    """A frame that cannot be read, with as much as could be made out of whose it is."""

    def __init__(self, code: int, message: str, request_id: RequestId | None, is_reply: bool = False) -> None:
        super().__init__(code, message)
        self.request_id, self.is_reply = request_id, is_reply

    def __reduce__(self) -> tuple[Any, ...]:
        return BadFrameError, (self.code, self.message, self.request_id, self.is_reply)


class Frame(Struct):
    """A request, a notification or a reply."""

    id: RequestId | None = None
    method: str | UnsetType = UNSET
    params: RawJson = Raw(b"{}")
    result: RawJson = Raw(b"")
    error: Any = None
    jsonrpc: Any = None

    def failure(self) -> RpcError:
        fields = self.error if isinstance(self.error, dict) else {"message": self.error}
        code, message = fields.get("code"), fields.get("message")
        if isinstance(message, Raw):
            start = bytes(memoryview(message)[:_SHOWN_BYTES]).decode(errors="ignore")
            message = f"{start} [moorage cut the rest of {len(message)} bytes]"
        return RpcError(code if isinstance(code, int) else INTERNAL_ERROR, str(message), fields.get("data"))


class _HeavyFrame(Frame):
    """A frame of which nothing that may be heavy is decoded."""

    error: Raw = Raw(b"null")
    jsonrpc: Raw = Raw(b"null")


def parse(line: bytes, shape: type[Frame] = Frame) -> Frame:
    """Reads one frame. Raises BadFrameError, with the frame's id where one can be made out."""
    try:
        return _parse(line, shape)
    except MemoryError:
        raise without_memory(line[:512], line[-512:]) from None


def _parse(line: bytes, shape: type[Frame]) -> Frame:
    if not line.isascii():
        try:
            line.decode()
        except UnicodeDecodeError:  # raw payloads are not checked, yet are passed on
            line = line.decode(errors="replace").encode()
    try:
        frame = decode(line, shape)
    except MalformedError as error:
        raise unreadable(PARSE_ERROR, f"Not valid JSON: {error}", line[:512], line[-512:]) from None
    except MisshapenError as error:
        raise unreadable(INVALID_REQUEST, f"Invalid request: {error}", line[:512], line[-512:]) from None
    if frame.method is UNSET and not frame.result and frame.error is None:
        raise _empty(frame)
    if len(frame.params) == 4 and bytes(whole(frame.params)) == b"null":
        frame.params = Raw(b"{}")
    if frame.result and (b"\n" in line or line.find(b"\r", 0, -1) >= 0):  # it may be passed on within one line
        frame.result = Raw(_in_one_line(frame.result))
    return frame


def parse_heavy(line: bytes) -> Frame:
    """Reads a frame as `parse` does, and gives what is heavy a skeleton. It is for a worker, since it is slow."""
    found = parse(line, _HeavyFrame)
    params, result, error = (with_skeleton(_in_one_line(each)) for each in (found.params, found.result, found.error))
    frame = Frame(found.id, found.method, params, result, jsonrpc=None if found.jsonrpc == Raw(b"null") else "2.0")
    try:
        frame.error = decode(error, object, passes_on=True)
    except ValueError as flaw:
        raise BadFrameError(PARSE_ERROR, f"Not valid JSON: {flaw}", frame.id, frame.method is UNSET) from None
    if frame.method is UNSET and not frame.result and frame.error is None:
        raise _empty(frame)
    return frame


def _in_one_line(payload: RawJson) -> bytes:
    return bytes(whole(payload)).translate(None, b"\r\n")


def _empty(frame: Frame) -> BadFrameError:
    return BadFrameError(INVALID_REQUEST, "Invalid request: it has no method, result or error", frame.id)


def without_memory(head: bytes, tail: bytes) -> BadFrameError:
    return unreadable(INTERNAL_ERROR, f"The message cannot be read: {OUT_OF_MEMORY}", head, tail)


def unreadable(code: int, message: str, head: bytes, tail: bytes) -> BadFrameError:
    """Makes the error for a frame of which only the ends can be looked at. Libraries write the id first or last."""
    found = _ID_AT_START.match(head) or _ID_AT_END.search(tail)
    request_id = decode_any(found[1]) if found else None
    is_reply = b'"method"' not in head[:100] and (b'"result"' in head[:100] or b'"error"' in head[:100])
    return BadFrameError(code, message, request_id, is_reply)


class Framer:
    """Writes frames. A reply, and nothing else, starts with its id: the relay tells them apart by that."""

    def __init__(self, *, states_version: bool) -> None:
        self._version = {"jsonrpc": "2.0"} if states_version else {}

    def request(self, request_id: RequestId, method: str, params: Any) -> bytes:
        return encode({"method": method, "id": request_id, "params": params, **self._version})

    def notification(self, method: str, params: Any) -> bytes:
        return encode({"method": method, "params": params, **self._version})

    def result(self, request_id: RequestId, result: Any) -> bytes:
        return encode({"id": request_id, "result": result, **self._version})

    def notification_in_pieces(self, method: str, params: Any) -> bytes | Pieces:
        return encode_in_pieces({"method": method, "params": params, **self._version})

    def result_in_pieces(self, request_id: RequestId, result: Any) -> bytes | Pieces:
        return encode_in_pieces({"id": request_id, "result": result, **self._version})

    def error(self, request_id: RequestId | None, error: RpcError) -> bytes:
        body = {"code": error.code, "message": error.message, **({} if error.data is None else {"data": error.data})}
        return encode({"id": request_id, "error": body, **self._version})
