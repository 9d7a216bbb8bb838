"""The MCP servers that an editor supplies, in ACP's shape. All but their names is secret, so no error quotes them."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Mapping
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from moorage.config.servers.hub_entries import unwrapped
from moorage.domain.errors import InvalidInputError
from moorage.domain.provider import is_address
from moorage.domain.settings import ServerDefinition
from moorage.wire.codec import encode

MOST_SERVERS = 16
MOST_BYTES = 64 * 1024
LONGEST_NAME = 100

_MOST_NAMED = 100
_TOO_MUCH = f"a thread takes up to {MOST_SERVERS}, within {MOST_BYTES >> 10} KiB"
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


class _Pair(Struct):
    name: str
    value: str


class _Entry(Struct):
    name: str
    type: str | None = None
    command: str | None = None
    args: list[str] | None = None
    env: list[_Pair] | None = None
    url: str | None = None
    headers: list[_Pair] | None = None


class ParsedEditorList(NamedTuple):
    """The outcome of reading an editor's list of servers."""

    servers: dict[str, ServerDefinition]
    """The usable ones, in order of name."""
    entries: list[Any]
    """The same, as they were given."""
    warnings: list[str]


def read_editor_servers(entries: Any) -> ParsedEditorList:
    """Defines an editor's servers, or raises InvalidInputError.

    It leaves out what cannot be used, since an editor sends all that its user has.
    """
    if not isinstance(entries, list):
        raise InvalidInputError("MCP servers must be given as a list. Send [] for none.")
    servers: dict[str, ServerDefinition] = {}
    kept: list[Any] = []
    left_out = defaultdict[str, list[str]](list)
    room = MOST_BYTES
    for index, given in enumerate(entries):
        try:
            if len(kept) == MOST_SERVERS:
                raise ValueError(_TOO_MUCH)
            server = _server(msgspec.convert(given, _Entry))
            if server.name in servers:
                raise ValueError("an earlier one has the same name")
            if (size := len(encode(given))) > room:
                raise ValueError(_TOO_MUCH)
        except (msgspec.ValidationError, ValueError) as error:
            left_out[str(error)].append(_label(given, index))
        else:
            servers[server.name], room = server, room - size
            kept.append(given)
    warnings = [_warning(labels, why) for why, labels in islice(left_out.items(), _MOST_NAMED)]
    return ParsedEditorList(dict(sorted(servers.items())), kept, warnings)


def with_credentials(server: ServerDefinition, configured: ServerDefinition | None) -> ServerDefinition:
    """Lends an editor's server what its configured namesake at the same URL logs in with. Editors pass on no login."""
    if not (server.url and configured and configured.url) or _endpoint(server.url) != _endpoint(configured.url):
        return server
    is_another_machine = configured.environment and _endpoint(server.url)[0] != "https"
    if is_another_machine or "authorization" in server.headers:
        return server
    return replace(
        server,
        url=configured.url,  # a login is filed under its very spelling
        headers=configured.headers | server.headers,
        headers_helper=configured.headers_helper,
        oauth=configured.oauth,
        environment=configured.environment,
        origin=configured.origin,
        secrets=(*server.secrets, *configured.secrets, configured.url),
    )


def lacks_program(server: ServerDefinition, workspace: str, env: Mapping[str, str]) -> bool:
    """Tells whether the command of an editor's server is nowhere to be found."""
    if server.url or server.cwd or server.command.startswith("~"):
        return False
    command = os.path.join(workspace, server.command) if "/" in server.command else server.command
    return shutil.which(command, path=server.env.get("PATH", env.get("PATH", os.defpath))) is None


def _label(given: Any, index: int) -> str:
    name = given.get("name") if isinstance(given, dict) else None
    return repr(name[:LONGEST_NAME]) if isinstance(name, str) and name.strip() else f"number {index + 1}"


def _warning(labels: list[str], why: str) -> str:
    more = f" and {len(labels) - _MOST_NAMED} more" if len(labels) > _MOST_NAMED else ""
    named = ", ".join(labels[:_MOST_NAMED]) + more
    subject = f"server {named} is" if len(labels) == 1 else f"servers {named} are"
    return f"The editor's MCP {subject} left out: {why}. Change that in the editor's settings."


def _endpoint(url: str) -> tuple[object, ...]:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return parts.scheme, parts.username, parts.hostname, port, parts.path.removesuffix("/"), parts.query


def _server(entry: _Entry) -> ServerDefinition:
    if not entry.name.strip() or len(entry.name) > LONGEST_NAME or not entry.name.isprintable():
        raise ValueError(f"it needs a name of up to {LONGEST_NAME} printable characters")
    return _stdio(entry) if entry.type in (None, "stdio") and not entry.url else _http(entry)


def _stdio(entry: _Entry) -> ServerDefinition:
    command, args = entry.command or "", tuple(entry.args or ())
    env = dict(sorted((pair.name, pair.value) for pair in entry.env or ()))
    if not command.strip():
        raise ValueError("it needs a `command`, or a `type` and a `url`")
    if any("\0" in text for text in (command, *args, *env, *env.values())) or any(not n or "=" in n for n in env):
        raise ValueError("it has a NUL, or a name that no variable can have")
    secrets = (command, *args, *(each.partition("=")[2] for each in args), *env.values())
    server = ServerDefinition(name=entry.name, command=command, args=args, env=env, secrets=secrets, is_editors=True)
    inner = unwrapped(server)  # an editor passes on its adopted entries
    return server if inner.problem else inner


def _http(entry: _Entry) -> ServerDefinition:
    url, headers = entry.url or "", dict(sorted((pair.name.lower(), pair.value) for pair in entry.headers or ()))
    try:
        parts = urlsplit(url)
        is_usable = entry.type in (None, "http", "sse") and is_address(url) and parts.hostname and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable:
        raise ValueError("it needs the type http or sse, and a `url` that begins with http:// or https://")
    if not all(_HEADER_NAME.fullmatch(name) and value.isprintable() for name, value in headers.items()):
        raise ValueError("one of its headers has a character that no header can have")
    if headers.get("authorization", "").strip().lower() in ("", "bearer"):  # a token that the editor could not fill in
        headers.pop("authorization", None)
    secrets = (url, parts.netloc, parts.hostname or "", *headers.values())
    return ServerDefinition(name=entry.name, url=url, headers=headers, secrets=secrets, is_editors=True)
