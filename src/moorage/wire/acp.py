"""What an editor sends in the Agent Client Protocol, version 1. Members that moorage has no use for are skipped."""

from typing import Any

from msgspec import Struct, field

VERSION = 1
LOGIN_NEEDED = -32000
NOT_FOUND = -32002
REQUEST_CANCELLED = -32800
CANCEL_REQUEST = "$/cancel_request"


class Params(Struct, rename="camel", kw_only=True):
    """The base of an editor's messages, whose members are in camel case."""


class Initialize(Params):
    protocol_version: int
    client_capabilities: Any = None


class Abilities(Struct, frozen=True):
    """What an editor has advertised, of the things that moorage uses."""

    shows_terminals: bool = False
    shows_notices: bool = False
    elicitation_modes: tuple[str, ...] = ()


class Authenticate(Params):
    method_id: str


class NewSession(Params):
    cwd: str
    additional_directories: list[str] | None = None
    mcp_servers: Any = None
    """Secret, and so left to a reader whose errors never quote it."""


class OpenSession(NewSession, kw_only=True):
    session_id: str


class ListSessions(Params):
    cwd: str | None = None
    cursor: str | None = None


class OfSession(Params):
    session_id: str


class SetMode(OfSession):
    mode_id: str


class SetConfigOption(OfSession):
    config_id: str
    value: str


class TextBlock(Params, tag="text"):
    text: str


class ImageBlock(Params, tag="image"):
    data: str


class AudioBlock(Params, tag="audio"):
    pass


class LinkBlock(Params, tag="resource_link"):
    uri: str
    name: str = ""


class Resource(Params):
    uri: str
    text: str | None = None
    blob: str | None = None
    mime_type: str | None = None


class ResourceBlock(Params, tag="resource"):
    resource: Resource


Block = TextBlock | ImageBlock | AudioBlock | LinkBlock | ResourceBlock


class Prompt(OfSession):
    prompt: list[Block]


class CancelRequest(Params):
    request_id: int | float | str


class Outcome(Params):
    """The option that the user chose in a permission dialog, if any."""

    outcome: str
    option_id: str | None = None


class PermissionReply(Params):
    outcome: Outcome
    meta: Any = field(name="_meta", default=None)


class ElicitationReply(Params):
    action: str
    content: dict[str, Any] | None = None
    meta: Any = field(name="_meta", default=None)


class Reattach(OfSession):
    """Where an editor stands in a session. The relay keeps it for the next daemon."""

    cwd: str
    after: int
    is_loader: bool
    is_prompting: bool
    open_requests: list[int]


class KeptServers(OfSession):
    """An editor's MCP servers for one session. The relay keeps them for the next daemon."""

    mcp_servers: list[Any]
