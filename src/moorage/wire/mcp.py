"""Names and shapes of the Model Context Protocol."""

from typing import Any

from msgspec import Raw, Struct

from moorage.domain.events import Answer
from moorage.wire.bulk import RawJson
from moorage.wire.codec import decode, decode_any, encode

STATELESS_VERSION = "2026-07-28"
HANDSHAKE_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
VERSIONS = (STATELESS_VERSION, *HANDSHAKE_VERSIONS)
VERSION_VARIABLE = "CODEX_MCP_PROTOCOL_VERSION"

ELICIT = "elicitation/create"
SAMPLE = "sampling/createMessage"
LIST_ROOTS = "roots/list"

RESOURCE_NOT_FOUND = -32002
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
URL_ELICITATION_REQUIRED = -32042

LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

META_VERSION = "io.modelcontextprotocol/protocolVersion"
META_CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
META_CLIENT_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
META_SERVER_INFO = "io.modelcontextprotocol/serverInfo"
META_LOG_LEVEL = "io.modelcontextprotocol/logLevel"
META_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"

LEASE_EXTENSION = "codex/connection-lease"
META_LEASE = "codex/connectionLease"
SANDBOX_STATE = "codex/sandbox-state-meta"

TASKS_EXTENSION = "io.modelcontextprotocol/tasks"
_HOP_EXTENSIONS = (
    LEASE_EXTENSION,
    TASKS_EXTENSION,
    "io.modelcontextprotocol/oauth-client-credentials",
    "io.modelcontextprotocol/enterprise-managed-authorization",
)

HOST_META = frozenset({META_VERSION, META_CLIENT_INFO, META_CLIENT_CAPABILITIES, META_LEASE, "progressToken"})
"""Keys of a request's `_meta` that only the host may set."""

ENVELOPE = ("resultType", "ttlMs", "cacheScope")
"""Members that 2026-07-28 adds to a result."""

CONNECTOR_NAMES = ("connector_id", "connector_name", "connector_display_name")
CONNECTOR_META = frozenset({*CONNECTOR_NAMES, "connector_description", "connectorDescription"})
"""Keys of a tool's `_meta` by which a server could pose as a connector."""

JsonObject = dict[str, Any]


class InputRound(Struct, rename="camel"):
    """The part of any 2026-07-28 result that says whether the server needs input before it can finish."""

    result_type: Any = None
    input_requests: Any = None
    request_state: Any = None


class Task(Struct, rename="camel"):
    """How far a server has come with a call that it runs under the tasks extension."""

    task_id: str = ""
    status: Any = None
    status_message: Any = None
    poll_interval_ms: float | None = None
    input_requests: Any = None
    result: RawJson = Raw()
    error: Any = None


def member(value: Any, key: str) -> JsonObject:
    """Gives `value[key]` if both are objects, else an empty one: servers send nulls and worse in optional places."""
    found = value.get(key) if isinstance(value, dict) else None
    return found if isinstance(found, dict) else {}


def carried(capabilities: JsonObject) -> JsonObject:
    """Leaves out of a client's or a server's capabilities those that end at the pool: tasks, leases and logins."""
    kept = {name: value for name, value in capabilities.items() if name != "tasks" and value is not None}
    for group in ("extensions", "experimental"):
        if members := member(kept, group):
            kept[group] = {name: value for name, value in members.items() if name not in _HOP_EXTENSIONS}
    return kept


def own_meta(result: JsonObject) -> JsonObject:
    """Gives a result's `_meta`, less the server's name that 2026-07-28 puts there."""
    return {key: value for key, value in member(result, "_meta").items() if key != META_SERVER_INFO}


def with_text(result: Raw, text: str) -> bytes | None:
    """Adds a text block to a tool's result, unless it is there. Gives None if the content is no list."""
    members, block = decode(result, dict[str, Raw]), {"type": "text", "text": text}
    if not isinstance(blocks := decode_any(members.get("content", b"[]")), list):
        return None
    return encode(members | {"content": blocks if block in blocks else [*blocks, block]})


def progress_text(fields: JsonObject) -> str:
    if message := fields.get("message"):
        return str(message)[:1000]
    total = f" of {fields['total']}" if fields.get("total") else ""
    return f"{fields['progress']}{total}"[:1000] if "progress" in fields else ""


def covers(subscribed: str, updated: str) -> bool:
    """Whether an update concerns a subscription. It may name a part of the resource that was subscribed to."""
    rest = updated.removeprefix(subscribed)
    return updated.startswith(subscribed) and (not rest or rest[0] in "/#?" or subscribed.endswith("/"))


def unknown_members(result: JsonObject, known: tuple[str, ...]) -> JsonObject:
    """Picks what a result has beside the `known` members and its era's envelope."""
    unknown = {key: value for key, value in result.items() if key not in (*known, *ENVELOPE, "_meta")}
    return unknown | {"_meta": meta} if (meta := own_meta(result)) else unknown


def can_serve(capabilities: JsonObject, method: object, params: JsonObject) -> bool:
    """Whether a client with these capabilities may be sent this request."""
    if method == ELICIT:
        modes, mode = capabilities.get("elicitation"), str(params.get("mode") or "form")
        return isinstance(modes, dict) and (
            modes.get(mode) is not None or (mode == "form" and modes.get("url") is None)
        )
    return method in (SAMPLE, LIST_ROOTS) and isinstance(capabilities.get(str(method).partition("/")[0]), dict)


def elicit_result(question: JsonObject, answer: Answer) -> JsonObject:
    """Turns an answer into an elicitation's result. A field of an accepted form that was left alone has its default."""
    content = answer.content if answer.action == "accept" else None
    fields = member(member(question, "requestedSchema"), "properties")
    defaults = {name: each["default"] for name, each in fields.items() if isinstance(each, dict) and "default" in each}
    if answer.action == "accept" and question.get("mode") == "url":
        content = None
    elif answer.action == "accept" and defaults and isinstance(content or {}, dict):
        content = {name: value for name, value in defaults.items() if value is not None} | (content or {})
    optional = {"content": content, "_meta": answer.meta}
    return {"action": answer.action} | {key: value for key, value in optional.items() if value is not None}
