"""Converting a server's tool definitions and results for the MCP version of the hub's client."""

import re
from collections.abc import Mapping
from hashlib import blake2b

from msgspec import Raw

from moorage.wire import mcp
from moorage.wire.bulk import RawJson, whole
from moorage.wire.codec import decode, decode_any, encode
from moorage.wire.mcp import JsonObject, member

LONGEST_NAME = 50
"""An agent adds a prefix of its own, and models take 64 characters."""
_SERVER_AT_LEAST = 12
_INVALID = re.compile(r"[^a-zA-Z0-9_-]")
_TOOL_MEMBERS = {"description": str, "title": str, "annotations": dict, "_meta": dict, "icons": list, "execution": dict}
_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")


def alias(server: str, name: str) -> str:
    """`server__name`, with a digest if that is invalid, long or ambiguous. Other names never affect it."""
    whole = f"{server}__{name}"
    if len(whole) <= LONGEST_NAME and not _INVALID.search(whole) and whole.index("__") == len(server):
        return whole
    digest = blake2b(ascii((server, name)).encode(), digest_size=4).hexdigest()
    room = LONGEST_NAME - len(f"___{digest}")
    server = server[: max(_SERVER_AT_LEAST, room - len(name))]
    return _INVALID.sub("_", f"{server}__{name[: room - len(server)]}_{digest}")


def tool(listed: JsonObject, *, is_stateless: bool) -> JsonObject | None:
    """Mends a tool's definition, or returns None if it cannot: clients refuse a whole list for one bad tool."""
    schema = listed.get("inputSchema")
    schema = {} if schema is None or schema is True or schema == [] else schema
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        return None
    shown = _well_typed(listed, _TOOL_MEMBERS)
    shown["inputSchema"] = _object_schema(schema)
    output = shown.pop("outputSchema", None)
    if isinstance(output, dict) and (is_stateless or output.get("type") == "object"):
        shown["outputSchema"] = output if is_stateless else _object_schema(output)
    if hints := shown.get("annotations"):
        shown["annotations"] = _well_typed(hints, {**dict.fromkeys(_HINTS, bool), "title": str})
    if member(shown, "execution").get("taskSupport") in ("required", "optional"):
        shown["execution"] = {key: value for key, value in shown["execution"].items() if key != "taskSupport"}
    return shown


def result(raw: RawJson, *, from_stateless: bool, to_stateless: bool) -> JsonObject:
    """Converts a result for the client's era. Its members stay unparsed, so a large one costs only a copy."""
    members: JsonObject = decode(raw, dict[str, Raw])
    if "_meta" in members:
        meta = decode(members["_meta"], object, passes_on=True)
        members["_meta"] = decode_any(members["_meta"]) if isinstance(meta, Raw) else meta  # it is looked into
    if from_stateless != to_stateless:
        members = {key: value for key, value in members.items() if key not in mcp.ENVELOPE}
    if from_stateless and not to_stateless:
        if meta := mcp.own_meta(members):
            members["_meta"] = meta
        else:
            members.pop("_meta", None)
        if "structuredContent" in members and memoryview(whole(members["structuredContent"]))[0] != ord("{"):
            del members["structuredContent"]  # older clients take only an object, and `content` says the same
    return members


def renamed(contents: Raw, own: str, shown: str) -> bytes | None:
    """Gives a resource's contents under the URI that the client knows it by, or None if they are no list."""
    if not isinstance(parts := decode_any(contents), list):
        return None
    return encode([it | {"uri": shown} if isinstance(it, dict) and it.get("uri") == own else it for it in parts])


def _well_typed(members: JsonObject, kinds: Mapping[str, type]) -> JsonObject:
    return {key: value for key, value in members.items() if isinstance(value, kinds.get(key, object))}


def _object_schema(schema: JsonObject) -> JsonObject:
    mended = _well_typed(schema, {"properties": dict, "required": list})
    if any(not isinstance(each, dict) for each in mended.get("properties", {}).values()):
        mended["properties"] = {
            name: each if isinstance(each, dict) else {"not": {}} if each is False else {}
            for name, each in mended["properties"].items()
        }
    if "required" in mended:
        mended["required"] = [name for name in mended["required"] if isinstance(name, str)]
    return mended | {"type": "object"}
