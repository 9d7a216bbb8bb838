"""The entries under [mcp_servers]. A bad one disables that server alone."""

import re
from collections.abc import Mapping
from typing import Any, get_args

from msgspec.structs import replace

from moorage.config.keys import nearest
from moorage.config.layers import Layer
from moorage.config.servers.http import read_login_defaults, with_http
from moorage.config.servers.hub_entries import below_another, unwrapped
from moorage.config.table import Table
from moorage.domain.errors import ConfigError
from moorage.domain.settings import Environment, Scope, ServerDefinition, Share, ToolApprovalMode
from moorage.wire import mcp

CONNECTOR_SERVER = "codex_apps"

_APPROVAL_MODES = get_args(ToolApprovalMode)
_DEFAULTS = ServerDefinition(name="")
POOL_KEYS = ("share", "scope", "direct_start", "idle_timeout_sec")
"""How the pool runs a server. An entry can set these for a server that an editor or another agent defines."""
_RULE_FIELDS: tuple[str, ...] = (
    "enabled_tools",
    "disabled_tools",
    "tool_approval_modes",
    "startup_timeout_sec",
    "tool_timeout_sec",
)
_RULE_FIELDS += POOL_KEYS
_RULE_KEYS = {"default_tools_approval_mode", "tools", *_RULE_FIELDS}


def only_has_rules(entry: object) -> bool:
    """Tells whether an entry runs nothing, and only sets rules for an editor's server of that name."""
    return isinstance(entry, dict) and bool(entry) and entry.keys() <= _RULE_KEYS


def valid_name(name: str) -> str:
    """Gives `name`, or the nearest thing to it that a server may be called."""
    if re.fullmatch(r"[a-zA-Z0-9_-]+", name):
        return name
    return re.sub(r"[^a-zA-Z0-9_-]+", "-", name).strip("-") or "server"


def unusable(name: str, origin: str, problem: object) -> ServerDefinition:
    """Makes the definition of a server that is disabled by a fault in its entry."""
    return ServerDefinition(name=name, origin=origin, problem=f"MCP server '{name}' is disabled. {problem}")


def with_hubs_unwrapped(layers: list[Layer]) -> list[Layer]:
    """Prepares layers for merging.

    An entry that runs the hub is unwrapped where a stronger layer has the same server.
    """
    above: dict[str, dict[str, Any]] = {}
    result: list[Layer] = []
    for layer in reversed(layers):
        servers, changed = layer.values.get("mcp_servers"), {}
        for name, entry in servers.items() if isinstance(servers, dict) else ():
            if isinstance(entry, dict):
                if name in above:
                    entry = changed[name] = below_another(entry, above[name])
                above[name] = entry | above.get(name, {})
        values = layer.values | {"mcp_servers": layer.values["mcp_servers"] | changed} if changed else layer.values
        result.append(layer._replace(values=values))
    return result[::-1]


class ServerReader:
    """Reads entries in the light of the user's own configuration and of one client's variables."""

    def __init__(self, root: Table, client_env: Mapping[str, str]) -> None:
        self._root, self.env = root, client_env

    def read(self, servers: Table, name: str) -> ServerDefinition:
        """Builds the definition of one server. A fault in its entry becomes the definition's `problem`."""
        required, origin = False, servers.origin(name)
        try:
            entry = servers.table(name)
            transport = "url" if entry.rank("url") > entry.rank("command") else "command"
            origin = entry.origin(transport)
            if not entry.flag("enabled", True):
                return ServerDefinition(name=name, origin=origin, enabled=False)
            required = entry.flag("required", False)
            if (better := valid_name(name)) != name:
                raise entry.error(
                    None, f"has a name with more than letters, digits, _ and -. Rename it, say to {better}."
                )
            # The stronger layer chooses the transport, so that moorage's file can replace a server of Codex's.
            if "url" in entry and entry.rank("url") == entry.rank("command"):
                raise entry.error("url", "stands beside `command`. Keep one of the two.")
            server = replace(
                self._common(name, entry), origin=origin, required=required, environment=self._environment(entry)
            )
            if transport == "url":
                return with_http(server, entry, read_login_defaults(self._root), self.env)
            return unwrapped(_with_stdio(server, entry, self.env))
        except ConfigError as error:
            return replace(unusable(name, origin, error), required=required)

    def for_editor(self, server: ServerDefinition) -> ServerDefinition:
        """Puts an editor's server under the rules of the user's own entry of that name, if there is one."""
        try:
            mode = self._root.choice("editor_tools_approval_mode", _APPROVAL_MODES, "auto")
            entry = self._root.table("mcp_servers").table(server.name)
            rules, enabled = self._common(server.name, entry), entry.flag("enabled", True)
            oauth = read_login_defaults(self._root) if server.url else server.oauth
        except ConfigError as error:
            return unusable(server.name, "", error)
        fields = {name: getattr(rules, name) for name in _RULE_FIELDS}
        mode = rules.approval_mode if "default_tools_approval_mode" in entry else mode
        return replace(server, enabled=enabled, approval_mode=mode, oauth=oauth, **fields)

    def _common(self, name: str, entry: Table) -> ServerDefinition:
        return _common(name, entry, direct_start=self._root.flag("direct_start", True))

    def _environment(self, entry: Table) -> Environment | None:
        name = (entry.text("environment_id") or "").strip() or "local"
        if name == "local":
            return None
        environments = self._root.table("environments")
        if name not in environments:
            guess = nearest(name, frozenset({"local", *environments.values}), 0.6)
            addition = f'Add [environments.{name}] with launcher = ["ssh", "HOST"] to your config.toml.'
            fix = f'Did you mean "{guess}"?' if guess else addition
            raise entry.error("environment_id", f"names {name!r}, and there is no such environment. {fix}")
        table = environments.table(name)
        launcher = table.texts("launcher")
        if not launcher or not launcher[0].strip():
            raise table.error("launcher", 'is missing. Add launcher = ["ssh", "HOST"], or the like.')
        return Environment(name, launcher)


def _common(name: str, entry: Table, *, direct_start: bool) -> ServerDefinition:
    startup = entry.number("startup_timeout_ms", _DEFAULTS.startup_timeout_sec * 1000, zero_allowed=False) / 1000
    tools = entry.table("tools")
    return ServerDefinition(
        name=name,
        startup_readiness=entry.choice("startup_readiness", ("connection", "catalog"), "connection"),
        startup_timeout_sec=entry.number("startup_timeout_sec", startup, zero_allowed=False),
        tool_timeout_sec=entry.number("tool_timeout_sec", _DEFAULTS.tool_timeout_sec, zero_allowed=False),
        idle_timeout_sec=entry.number("idle_timeout_sec", _DEFAULTS.idle_timeout_sec),
        enabled_tools=frozenset(entry.texts("enabled_tools")) if "enabled_tools" in entry else None,
        disabled_tools=frozenset(entry.texts("disabled_tools")),
        share=entry.choice("share", get_args(Share), "auto"),
        scope=entry.choice("scope", get_args(Scope), "auto"),
        direct_start=entry.flag("direct_start", direct_start),
        approval_mode=entry.choice("default_tools_approval_mode", _APPROVAL_MODES, "auto"),
        tool_approval_modes={
            tool: tools.table(tool).choice("approval_mode", _APPROVAL_MODES, "auto")
            for tool in tools.values
            if "approval_mode" in tools.table(tool)
        },
        roots=entry.flag("roots", False),
        trusted_connectors=entry.flag("trusted_connectors", name == CONNECTOR_SERVER),
        disabled_connectors=frozenset(entry.texts("disabled_connectors")),
    )


def _with_stdio(server: ServerDefinition, entry: Table, client_env: Mapping[str, str]) -> ServerDefinition:
    if isinstance(entry.values.get("command"), list):
        program, rest = entry.example("command", "program"), entry.example("args", ["...", "..."], instead_of="command")
        raise entry.error("command", f"is a list. Write {program}, and the rest as {rest}.")
    command = (entry.text("command") or "").strip()
    if not command:
        program, url = entry.example("command", "program"), entry.example("url", "https://...")
        raise entry.error("command", f"is missing. Add {program}, or {url} for an HTTP server.")
    env, env_vars = entry.mapping("env"), _env_vars(entry)
    if any(not variable or "=" in variable or "\0" in variable for variable in env):
        fix = entry.example("env", {"NAME": "value"})
        raise entry.error("env", f"has a name that no variable can have. Write {fix}.")
    passed = client_env.get(mcp.VERSION_VARIABLE) if mcp.VERSION_VARIABLE in env_vars else None
    if (env.get(mcp.VERSION_VARIABLE, passed) or mcp.STATELESS_VERSION) not in mcp.VERSIONS:
        raise entry.error("env", f"has an unknown {mcp.VERSION_VARIABLE}. Use one of: {', '.join(mcp.VERSIONS)}.")
    cwd = entry.text("cwd")
    if server.scope == "machine" and cwd and not cwd.startswith(("/", "~")):
        raise entry.error("cwd", 'starts from a workspace, and scope = "machine" has none. Give a full path.')
    return replace(server, command=command, args=entry.texts("args"), env=env, env_vars=env_vars, cwd=cwd)


def _env_vars(entry: Table) -> tuple[str, ...]:
    """Reads the names of the variables to pass on. Codex also takes `{ name = "X" }` in place of "X"."""
    value = entry.values.get("env_vars", [])
    names = [each.get("name") if isinstance(each, dict) else each for each in value] if isinstance(value, list) else [0]
    if not all(isinstance(name, str) and "=" not in name for name in names):
        fix = entry.example("env_vars", ["NAME"])
        raise entry.error("env_vars", f"must list the names of variables. Write {fix}.")
    return tuple(map(str, names))
