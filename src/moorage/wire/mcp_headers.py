"""The HTTP headers in which MCP 2026-07-28 repeats parts of a request."""

import base64
import re
from collections.abc import Iterator
from typing import Any

from moorage.wire.mcp import JsonObject, member

_MARK = "x-mcp-header"
_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_NAMED_BY |= dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId")
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_PLAIN = re.compile(r"([\x21-\x7e]([\x20-\x7e]*[\x21-\x7e])?)?")
_ENCODED = re.compile(r"=\?base64\?.*\?=")
_MAPS = ("patternProperties", "dependentSchemas", "$defs", "definitions")
_DATA = ("const", "default", "enum", "examples")

Path = tuple[str, ...]


def request_headers(method: str, params: JsonObject, tool: JsonObject | None = None) -> dict[str, str]:
    """Gives the headers that a request must carry, with those that its tool's schema asks for."""
    headers = {"mcp-method": method}
    if isinstance(name := params.get(_NAMED_BY.get(method, "")), str):
        headers["mcp-name"] = _header_value(name)
    for path, schema in _marked(member(tool, "inputSchema")):
        value: Any = params.get("arguments")
        for key in path or ():
            value = value.get(key) if isinstance(value, dict) else None
        if path and isinstance(value, str | int | float):
            headers[f"mcp-param-{schema[_MARK]}"] = _header_value(value)
    return headers


def header_flaw(tool: JsonObject) -> str | None:
    """Says why the specification has an HTTP client leave this tool out, if it does."""
    taken: set[str] = set()
    for path, schema in _marked(member(tool, "inputSchema")):
        name, kinds = schema[_MARK], schema.get("type")
        kinds = [kind for kind in (kinds if isinstance(kinds, list) else [kinds]) if kind != "null"]
        if not isinstance(name, str) or not _TOKEN.fullmatch(name):
            return f"an {_MARK} in its schema is not a valid header name"
        if name.lower() in taken:
            return f"its schema uses {_MARK} {name[:50]} twice"
        if not path or not kinds or any(kind not in ("string", "integer", "boolean") for kind in kinds):
            return f"its {_MARK} {name[:50]} is not on a plain string, integer or boolean property"
        taken.add(name.lower())
    return None


def _marked(root: JsonObject) -> Iterator[tuple[Path | None, JsonObject]]:
    """Yields each marked schema, with its path if only `properties` lead there."""
    pending: list[tuple[Path | None, Any]] = [((), root)]
    while pending:
        path, schema = pending.pop()
        if isinstance(schema, list):
            pending += [(None, each) for each in schema]
        for key, value in schema.items() if isinstance(schema, dict) else ():
            if key == _MARK:
                yield path, schema
            elif key == "properties" and isinstance(value, dict):
                pending += [(None if path is None else (*path, name), each) for name, each in value.items()]
            elif key in _MAPS and isinstance(value, dict):
                pending += [(None, each) for each in value.values()]
            elif key not in _DATA and isinstance(value, dict | list):
                pending.append((None, value))


def _header_value(value: str | float) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if _PLAIN.fullmatch(text) and not _ENCODED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="
