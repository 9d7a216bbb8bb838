"""Reads the rules of the editors: Cursor, VS Code with Copilot, and Zed."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from moorage.config.adopt.rules.limits import ServerLimits, ToolRule, Verdict
from moorage.config.adopt.rules.matchers import may_fit, naming_command, surely_fits
from moorage.config.adopt.rules.patterns import matches
from moorage.config.adopt.rules.settings import AgentServer, Files, Settings
from moorage.config.layers import merge

_ALLOWED = ("chat.mcp.allowedServers", "ChatAllowedMcpServers", "allowedMcpServers")
_DENIED = ("chat.mcp.deniedServers", "ChatDeniedMcpServers", "deniedMcpServers")
_ZEDS = {"allow": Verdict.ALLOW, "confirm": Verdict.ASK, "deny": Verdict.DENY}


def add_cursor_limits(limits: ServerLimits, server: AgentServer, files: Files) -> None:
    folder = files.home / ".cursor"
    for settings in files.read(*sorted(folder.glob("projects/*/mcp-disabled.json"))):
        if server.name in settings.texts():
            limits.turn_off(settings.origin)
    own = [files.named("CURSOR_CONFIG_DIR", folder), files.named("XDG_CONFIG_HOME", files.home / ".config") / "cursor"]
    paths = [
        *(each / "cli-config.json" for each in own),
        *(each / ".cursor/cli.json" for each in files.projects(server)),
    ]
    for settings in files.layers(*paths):
        for rule in settings.texts("permissions", "deny"):
            found = re.fullmatch(r"(?i:mcp)\(([^:]*):?(.*)\)", rule.strip())
            if found and matches(found[1].strip() or "*", server.name):
                limits.add([ToolRule(found[2].strip() or "*", Verdict.DENY, settings.origin)])


def add_vscode_limits(limits: ServerLimits, server: AgentServer, files: Files) -> None:
    is_from_registry = any(each.has("servers", server.name, "gallery") for each in files.layers(files.agent_file.path))
    for settings in _vscodes(server, files):
        for key in ("chat.mcp.access", "chat.mcp.enabled", "ChatMCP"):
            if settings.at(key) in ("none", False) or (settings.at(key) == "registry" and not is_from_registry):
                limits.turn_off(settings.where(key))
        for key in (*_DENIED, "disabledMcpServers"):
            if any(may_fit(rule, server, files.env) for rule in _listed(settings, key)):
                limits.turn_off(settings.where(key))
        for key in filter(settings.has, _ALLOWED):
            if not any(surely_fits(rule, server, files.env) for rule in _listed(settings, key)):
                limits.turn_off(settings.where(key))


def vscode_command_rule(server: AgentServer, files: Files) -> str | None:
    rules = [rule for each in _vscodes(server, files) for key in (*_DENIED, *_ALLOWED) for rule in _listed(each, key)]
    return naming_command(rules, server, files.env)


def _vscodes(server: AgentServer, files: Files) -> list[Settings]:
    """Returns the settings of VS Code that bear on a server.

    A profile's servers are under that profile's settings. A project's and Copilot's are under any.
    """
    *editors, copilots = files.users["vscode"]
    own = [files.agent_file.path] if files.agent_file.path in editors else editors
    paths = [*(path.with_name("settings.json") for path in own), *files.in_projects("vscode", server)]
    if files.agent_file.path not in editors:
        paths += [copilots.with_name(name) for name in ("settings.json", "config.json")]
    managed = files.system("github-copilot", "GitHubCopilot") / "managed-settings.json"
    paths = [path for path in paths if path.name != "mcp.json"]
    return files.layers(*paths, files.system("vscode") / "policy.json", managed)


def _listed(settings: Settings, key: str) -> list[Settings]:
    """Returns the rules of a list, which a policy may hold as a text of JSON."""
    with suppress(ValueError, TypeError, RecursionError):
        return Settings(settings.origin, json.loads(settings.at(key))).parts()
    return settings.parts(key)


def add_zed_limits(limits: ServerLimits, server: AgentServer, files: Files) -> None:
    for settings in files.read(*(path for path in files.in_projects("zed", server) if path != files.agent_file.path)):
        if settings.says("context_servers", server.name, "enabled") is False:
            limits.turn_off(f"its entry in {settings.origin}")
    for settings in files.layers(*files.users["zed"]):
        agent = Settings(settings.origin, merge([settings.table("assistant"), settings.table("agent")]))
        limits.add(_zeds_profile(agent, server.name))
        limits.add(_zeds_permissions(agent.part("tool_permissions"), server.name))


def _zeds_profile(agent: Settings, server: str) -> Iterator[ToolRule]:
    name = "".join(agent.texts("default_profile")) or "write"
    profile = agent.part("profiles", name)
    has_all = profile.says("enable_all_context_servers")
    if not (name == "write" if has_all is None else has_all):
        yield ToolRule("*", Verdict.DENY, agent.origin)
    tools = profile.part("context_servers", server, "tools")
    yield from (
        ToolRule(tool, Verdict.ALLOW if tools.says(tool) else Verdict.DENY, agent.origin) for tool in tools.table()
    )


def _zeds_permissions(permissions: Settings, server: str) -> Iterator[ToolRule]:
    usual = _ZEDS.get(str(permissions.at("default")), Verdict.ALLOW)
    yield ToolRule("*", usual, permissions.origin)
    for key in permissions.table("tools"):
        if (tool := key.removeprefix(f"mcp:{server}:")) != key:
            own = permissions.part("tools", key)
            verdict = _ZEDS.get(str(own.at("default") or own.at("default_mode")), usual)
            floor = Verdict.DENY if own.at("always_deny") else Verdict.ASK if own.at("always_confirm") else verdict
            yield ToolRule(tool, max(verdict, floor), permissions.origin, floor <= verdict)
