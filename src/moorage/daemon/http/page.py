"""The web page's files, and the two requests by which it gets in. The page's access.js has the other half."""

import asyncio
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import TypeVar

import msgspec
from aiohttp import web

from moorage.daemon.http.kept_link import unkept_keys
from moorage.daemon.http.web_tokens import WebTokens
from moorage.domain.settings import ClientContext
from moorage.wire.codec import encode, valid_text

T = TypeVar("T")

_TOKEN_PREFIX = "moorage-token."
_LARGEST_BODY = 1024
_BODY_SECONDS = 10
_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self' {sockets}; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class _Code(msgspec.Struct):
    code: str


class _Challenge(msgspec.Struct):
    id: str
    nonce: str


async def handle(request: web.BaseRequest, tokens: WebTokens) -> web.Response | None:
    """Serves a path of the page, or returns None for any other. The caller has checked Host and Origin."""
    if is_file(request):
        response = _file(request)
    elif request.path == "/page/token":
        given = await _read(request, _Code)
        bought = tokens.redeem(given.code) if given else None
        response = _granted(*bought) if bought else _unknown()
    elif request.path == "/page/proof":
        challenge = await _read(request, _Challenge)
        proof = tokens.proof(challenge.id, challenge.nonce) if challenge else None
        response = _json({"proof": proof}) if proof else _unknown()
    else:
        return None
    return _guarded(response, f"ws://{request.host}")


def is_file(request: web.BaseRequest) -> bool:
    return request.path == "/" or request.path.startswith("/static/")


def file_for_remote(request: web.BaseRequest) -> web.Response:
    """Serves a file at the remote address, where the page asks for the token. A proxy may have taken the TLS off."""
    response = _file(request, body_tag=b"<body data-remote>")
    return _guarded(response, f"wss://{request.host}" + ("" if request.secure else f" ws://{request.host}"))


def offered_token(request: web.BaseRequest) -> str:
    """Reads the page's token from the WebSocket's subprotocols.

    A browser cannot give a WebSocket a header of its own, and would send a cookie to every local port.
    """
    offers = (each.strip() for each in request.headers.get("Sec-WebSocket-Protocol", "").split(","))
    return next((each.removeprefix(_TOKEN_PREFIX) for each in offers if each.startswith(_TOKEN_PREFIX)), "")


@cache
def _files() -> dict[str, bytes]:
    """Reads the page's files together, so that an upgrade on disk cannot mix two versions."""
    root = Path(str(files("moorage.fronts.gateway")), "static")
    return {str(each.relative_to(root)): each.read_bytes() for each in root.rglob("*") if each.suffix[1:] in _TYPES}


def _guarded(response: web.Response, sockets: str) -> web.Response:
    response.headers.update({**_HEADERS, "Content-Security-Policy": _POLICY.format(sockets=sockets)})
    return response


def _file(request: web.BaseRequest, body_tag: bytes = b"<body>") -> web.Response:
    name = request.path.removeprefix("/static").removeprefix("/") or "index.html"
    if name not in _files():
        return web.Response(status=404, text="The page has no such file.\n")
    body = _files()[name].replace(b"<body>", body_tag) if name == "index.html" else _files()[name]
    return web.Response(body=body, content_type=_TYPES[name.rpartition(".")[2]], charset="utf-8")


async def _read(request: web.BaseRequest, shape: type[T]) -> T | None:
    if request.method != "POST" or not 0 < (request.content_length or 0) <= _LARGEST_BODY:
        return None
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            return msgspec.json.decode(await request.read(), type=shape)
    except (ValueError, RecursionError, OSError, web.HTTPException, web.RequestPayloadError):
        return None


def _granted(token: str, client: ClientContext) -> web.Response:
    return _json({"token": token, "cwd": valid_text(client.cwd), "unkept": valid_text(", ".join(unkept_keys(client)))})


def _json(body: dict[str, str]) -> web.Response:
    return web.Response(body=encode(body), content_type="application/json")


def _unknown() -> web.Response:
    return web.Response(status=401, text="That is unknown, used or expired. Run `moorage web` for a new link.\n")
