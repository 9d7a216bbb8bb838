"""What streamable HTTP requires of a request, and the status for each refusal."""

import base64
import re
from collections.abc import Mapping
from contextlib import suppress

from moorage.wire import jsonrpc, mcp
from moorage.wire.codec import decode
from moorage.wire.jsonrpc import INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, RpcError
from moorage.wire.mcp import JsonObject, member
from moorage.wire.mcp_headers import header_flaw, request_headers

SESSION = "Mcp-Session-Id"
VERSION = "MCP-Protocol-Version"
_STATUSES = {METHOD_NOT_FOUND: 404, mcp.HEADER_MISMATCH: 400, mcp.MISSING_CAPABILITY: 400, mcp.UNSUPPORTED_VERSION: 400}
_IS_ERROR = re.compile(rb'\{"id":(-?\d+|"([^"\\]|\\.)*"),"error":\{"code":(?P<code>-?\d+)?').match
_ENCODED = re.compile(r"=\?base64\?(.*)\?=")
_INTEGER = re.compile(r"-?\d+")

Headers = Mapping[str, str]
"""Whose names match in any case."""


class RefusalError(RpcError):
    """A JSON-RPC error with the HTTP status that carries it."""

    def __init__(self, status: int, message: str, code: int = INVALID_REQUEST, data: object = None) -> None:
        super().__init__(code, message, data)
        self.status = status


def is_error(reply: bytes) -> bool:
    return bool(_IS_ERROR(reply))


def stateless_status(reply: bytes) -> int:
    return _STATUSES.get(int(found["code"] or 0), 200) if (found := _IS_ERROR(reply)) else 200


def is_stateless(headers: Headers, method: object, params: JsonObject) -> bool:
    if (stated := member(params, "_meta").get(mcp.META_VERSION)) is not None:
        return stated not in mcp.HANDSHAKE_VERSIONS or SESSION not in headers
    return method == "server/discover" or (headers.get(VERSION) == mcp.STATELESS_VERSION and method != "initialize")


def check_session_version(headers: Headers) -> None:
    """Refuses a version that no session can have. Clients before 2025-06-18 send none."""
    if (version := headers.get(VERSION)) not in (None, *mcp.HANDSHAKE_VERSIONS):
        raise _unsupported(version)


def check_stateless(headers: Headers, method: str, params: JsonObject) -> None:
    meta = member(params, "_meta")
    if not isinstance(version := meta.get(mcp.META_VERSION), str):
        raise RefusalError(400, f"`_meta` lacks {mcp.META_VERSION}. Add it, or begin with initialize.", INVALID_PARAMS)
    if headers.get(VERSION, "").strip() != version:
        raise _mismatch(VERSION)
    if version != mcp.STATELESS_VERSION:
        raise _unsupported(version)
    if not isinstance(meta.get(mcp.META_CLIENT_CAPABILITIES), dict):
        raise RefusalError(400, f"`_meta` lacks {mcp.META_CLIENT_CAPABILITIES}. Give {{}} for none.", INVALID_PARAMS)
    check_repeated(headers, method, params, None)
    if method in ("initialize", "ping"):
        raise RefusalError(404, f"Method not found: MCP {version} has no {method}", METHOD_NOT_FOUND)


def check_repeated(headers: Headers, method: str, params: JsonObject, tool: JsonObject | None) -> None:
    """Refuses a request whose headers do not repeat its method, name and marked arguments."""
    for name, expected in request_headers(method, params, tool).items():
        given = headers.get(name)
        if name == "mcp-method":
            is_right = given is not None and given.strip() == expected
        else:
            is_right = given is not None and _is_same(_plain(given.strip()), _plain(expected))
        if not is_right:
            raise _mismatch(name.title())


def marked_tools(reply: bytes) -> dict[str, JsonObject]:
    """Picks from a reply to tools/list the tools that may have arguments repeated in headers."""
    if b"x-mcp-header" not in reply or is_error(reply):
        return {}
    tools = decode(jsonrpc.parse(reply).result, JsonObject)["tools"]
    return {tool["name"]: tool for tool in tools if header_flaw(tool) is None}


def _plain(value: str) -> str | None:
    if found := _ENCODED.fullmatch(value):
        with suppress(ValueError):
            return base64.b64decode(found[1], validate=True).decode()
        return None
    return value if value.isascii() else None


def _is_same(given: str | None, expected: str | None) -> bool:
    if given is None or expected is None:
        return False
    return given == expected or bool(_INTEGER.fullmatch(expected) and re.fullmatch(rf"{expected}\.0+", given))


def _mismatch(header: str) -> RefusalError:
    message = f"Header mismatch: {header} is missing, malformed or unlike the body. Give the same value in both."
    return RefusalError(400, message, mcp.HEADER_MISMATCH)


def _unsupported(version: object) -> RefusalError:
    message = f"Unsupported protocol version. Use {mcp.STATELESS_VERSION}, or an older one after initialize."
    data = {"supported": mcp.VERSIONS, "requested": str(version)[:100]}
    return RefusalError(400, message, mcp.UNSUPPORTED_VERSION, data)
