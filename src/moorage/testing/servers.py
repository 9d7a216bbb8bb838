"""Configuration entries that run the fake MCP server."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from moorage.testing import fake_mcp


def fake_server(
    *,
    versions: Sequence[str] = ("2025-11-25",),
    name: str = "fake",
    leases: bool = False,
    probe: Literal["unknown", "invalid", "empty", "ignore", "exit"] = "unknown",
    paging: Literal["none", "pairs", "loop", "endless", "empty-cursor", "second-fails"] = "none",
    extra_tools: Sequence[Mapping[str, Any]] = (),
    log: str | os.PathLike[str] | None = None,
    wait_for: str | os.PathLike[str] | None = None,
    asks_at_start: bool = False,
    stubborn: bool = False,
    resources: bool = False,
    instructions: str = "A fake server.",
    capabilities: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Returns an entry for `[mcp_servers]` that runs the fake MCP server.

    versions: the MCP versions that it speaks. With both eras, the first request fixes which one holds.
    name: its `serverInfo.name`.
    leases: it advertises the lease extension.
    probe: how an older server takes `server/discover`.
    paging: how it pages its tools; all but the first two are ways of getting it wrong.
    extra_tools: further definitions; each answers as `read` does.
    log: a file that gets a JSON line, with the pid, for each message received.
    wait_for: it reads nothing until this file exists.
    asks_at_start: it asks a question before it lists its tools.
    stubborn: it ignores the end of its input and SIGTERM, and has a descendant that left its session.
    resources: it also has resources under fake://, subscriptions, the prompt `greet`, completion and logging, and the
        tools `touch`, `log` and `roots`.
    instructions: what it says of itself.
    capabilities: further ones to declare.

    Its tools are `read`, `write`, `wait`, `ask`, `ask_quietly`, `reply`, `unlock` and `exit`; see their descriptions.
    """
    options = {
        "versions": list(versions),
        "name": name,
        "leases": leases,
        "probe": probe,
        "paging": paging,
        "extra_tools": list(extra_tools),
        "log": log and os.fspath(log),
        "wait_for": wait_for and os.fspath(wait_for),
        "asks_at_start": asks_at_start,
        "stubborn": stubborn,
        "resources": resources,
        "instructions": instructions,
        "capabilities": dict(capabilities or {}),
    }
    script = str(Path(fake_mcp.__file__))
    return {"command": sys.executable, "args": ["-IS", script], "env": {fake_mcp.VARIABLE: json.dumps(options)}}
