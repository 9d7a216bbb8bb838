"""An MCP server that does next to nothing, so that a call's time is the host's. With `older`, it is not stateless."""

import json
import os
import sys

STATELESS = "2026-07-28"
PREFIX = "io.modelcontextprotocol/"
INFO = {"name": "benchmark", "version": "1"}
IS_OLDER = "older" in sys.argv
TOOLS = [
    {
        "name": name,
        "description": description,
        "inputSchema": {"type": "object", "properties": {key: {"type": kind} for key, kind in properties.items()}},
        "annotations": {"readOnlyHint": is_read_only, "destructiveHint": False, "openWorldHint": False},
    }
    for name, description, is_read_only, properties in (
        ("echo", "Returns its arguments.", True, {"message": "string"}),
        ("blob", "Returns that many characters.", True, {"size": "integer"}),
        ("store", "Counts as a write.", False, {"message": "string"}),
        ("crash", "Exits without answering.", False, {}),
    )
]


def call(name: str, arguments: dict) -> dict:
    if name == "crash":
        os._exit(3)
    if name == "blob":
        return {"content": [{"type": "text", "text": "x" * arguments["size"]}]}
    seen = {"pid": os.getpid(), "arguments": arguments}
    return {"content": [{"type": "text", "text": json.dumps(seen)}], "structuredContent": seen}


def result_for(method: str, params: dict) -> dict | None:
    about, caching = {"capabilities": {"tools": {}}}, {} if IS_OLDER else {"ttlMs": 0, "cacheScope": "private"}
    if method == "server/discover" and not IS_OLDER:
        return {"supportedVersions": [STATELESS], "_meta": {PREFIX + "serverInfo": INFO}, **about, **caching}
    if method == "initialize":
        return {"protocolVersion": min(params["protocolVersion"], "2025-11-25"), "serverInfo": INFO, **about}
    if method == "tools/list":
        return {"tools": TOOLS, **caching}
    if method == "tools/call":
        return call(params["name"], params.get("arguments") or {})
    return None


def main() -> None:
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            params = request.get("params") or {}
            result = result_for(request["method"], params)
            if result and PREFIX + "protocolVersion" in (params.get("_meta") or {}):
                result["resultType"] = "complete"
            outcome = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)


if __name__ == "__main__":
    main()
