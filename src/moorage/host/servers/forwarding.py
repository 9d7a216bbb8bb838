"""A client's own MCP request, carried out on a lease."""

from typing import Any

from moorage.domain.errors import InvalidInputError
from moorage.pool.catalog.catalog import LIST_KINDS
from moorage.pool.lease import Lease, OnProgress
from moorage.wire import mcp
from moorage.wire.mcp import JsonObject, member

_LISTS = {shelf.method: kind for kind, shelf in LIST_KINDS.items()}
_SUBJECTS = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "resources/subscribe": "uri",
    "resources/unsubscribe": "uri",
    "logging/setLevel": "level",
    "completion/complete": None,
}


async def forward(
    lease: Lease, method: str, params: JsonObject, meta: JsonObject, on_progress: OnProgress | None = None
) -> Any:
    """Sends the request and returns its result. `meta` is the host's, and beats what `params` has under `_meta`."""
    if kind := _LISTS.get(method):
        return {kind: await lease.listing(kind)}
    if method not in _SUBJECTS:
        raise InvalidInputError(f"{method[:100]} cannot be sent; use one of: {', '.join([*_LISTS, *_SUBJECTS])}")
    if (key := _SUBJECTS[method]) and not isinstance(params.get(key), str):
        raise InvalidInputError(f"{method} needs `{key}`, as text, in its params")
    match method:
        case "resources/subscribe":
            await lease.subscribe(params["uri"])
        case "resources/unsubscribe":
            lease.unsubscribe(params["uri"])
        case "logging/setLevel" if params["level"] in mcp.LOG_LEVELS:
            lease.set_log_level(params["level"])
        case "logging/setLevel":
            raise InvalidInputError(f"`level` must be one of: {', '.join(mcp.LOG_LEVELS)}")
        case _:
            given = {key: value for key, value in member(params, "_meta").items() if key != mcp.SANDBOX_STATE}
            rest = {key: value for key, value in params.items() if key != "_meta"}
            return await lease.request(method, rest, given | meta, None, on_progress)
    return {}
