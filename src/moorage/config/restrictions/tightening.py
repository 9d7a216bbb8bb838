"""Taking from a table of settings only what makes a thread stricter."""

from collections.abc import Collection

from msgspec.structs import replace

from moorage.config.table import Table
from moorage.domain.settings import Sandbox, ServerDefinition, ToolApprovalMode

_TOOL_MODES: tuple[ToolApprovalMode, ...] = ("prompt", "writes", "auto", "approve")
"""The strictest first."""
TOOL_SWITCHES = {"shell_tool": ("exec_command", "write_stdin"), "view_image": ("view_image",), "goals": ("goals",)}
"""Codex's features that stand for built-in tools."""
SERVER_SWITCHES = ("apps", "plugins")
"""Those that stand for kinds of servers."""


def tools_left(root: Table, tools: Collection[str]) -> tuple[str, ...]:
    """Gives the built-in tools that `root` does not turn off."""
    features = root.table("features")
    off = {tool for name, switched in TOOL_SWITCHES.items() if not features.flag(name, True) for tool in switched}
    if not root.table("tools").table("experimental_request_user_input").flag("enabled", True):
        off.add("request_user_input")
    return tuple(tool for tool in tools if tool not in off)


def without_switched_off(root: Table, server: ServerDefinition) -> ServerDefinition:
    """Disables a plugin's server, or one that brings connectors, if `root` turns that feature off."""
    features = root.table("features")
    has_plugins, has_apps = features.flag("plugins", True), features.flag("apps", True)
    is_off = (server.plugins and not has_plugins) or (server.trusted_connectors and not has_apps)
    return replace(server, enabled=False) if is_off else server


def narrowed_sandbox(root: Table, sandbox: Sandbox) -> Sandbox:
    """Applies the switches of [sandbox_workspace_write] that take something away."""
    table = root.table("sandbox_workspace_write")
    network = table.flag("network_access", True)
    slash_tmp, tmpdir = table.flag("exclude_slash_tmp", False), table.flag("exclude_tmpdir_env_var", False)
    if sandbox.mode != "workspace-write":
        return sandbox
    return replace(
        sandbox,
        network_access=sandbox.network_access and network,
        exclude_slash_tmp=sandbox.exclude_slash_tmp or slash_tmp,
        exclude_tmpdir_env_var=sandbox.exclude_tmpdir_env_var or tmpdir,
    )


def narrowed_server(entry: Table, server: ServerDefinition) -> ServerDefinition:
    """Applies the keys of a server's entry that hide its tools, or have more of them asked about."""
    enabled, tools = server.enabled_tools, entry.table("tools")
    if "enabled_tools" in entry:
        listed = frozenset(entry.texts("enabled_tools"))
        enabled = listed if enabled is None else listed & enabled
    usual = entry.choice("default_tools_approval_mode", _TOOL_MODES, "approve")
    modes = {
        tool: _stricter(
            server.tool_approval_modes.get(tool, server.approval_mode),
            tools.table(tool).choice("approval_mode", _TOOL_MODES, usual),
        )
        for tool in {*server.tool_approval_modes, *tools.values}
    }
    return replace(
        server,
        enabled=server.enabled and entry.flag("enabled", True),
        enabled_tools=enabled,
        disabled_tools=server.disabled_tools | set(entry.texts("disabled_tools")),
        approval_mode=_stricter(server.approval_mode, usual),
        tool_approval_modes=modes,
    )


def _stricter(one: ToolApprovalMode, other: ToolApprovalMode) -> ToolApprovalMode:
    return min(one, other, key=_TOOL_MODES.index)
