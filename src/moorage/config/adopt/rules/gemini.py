"""Reads the rules of Gemini CLI, and of Qwen Code, which descends from it."""

import re
from collections.abc import Iterator
from pathlib import Path

from moorage.config.adopt.rules.limits import ServerLimits, ToolRule, Verdict
from moorage.config.adopt.rules.patterns import after, matches
from moorage.config.adopt.rules.permissions import add_hooks, add_permissions, tool_rules
from moorage.config.adopt.rules.settings import AgentServer, Files, Settings
from moorage.config.servers.respelling import respelled

AGENTS = {"gemini": ("GEMINI_CLI", "gemini-cli", "GeminiCli"), "qwen": ("QWEN_CODE", "qwen-code", "QwenCode")}
"""How each one's variables begin, and what its directory of managed settings is called on Linux and on macOS."""

_ALLOWED = (("mcp", "allowed"), ("allowMCPServers",))
_VERDICTS = {"allow": Verdict.ALLOW, "ask_user": Verdict.ASK, "deny": Verdict.DENY}
_CONDITIONS = ("argsPattern", "toolAnnotations", "modes", "interactive", "commandPrefix", "commandRegex")


def add_limits(limits: ServerLimits, server: AgentServer, files: Files) -> None:
    system, layers = files.system(*AGENTS["gemini"][1:]), _layers("gemini", server, files)
    _add_shared(limits, server, files, layers)
    for where, names in _allowed(layers):
        if server.name not in names:
            limits.turn_off(where)
    folders = (files.users["gemini"][0].parent, files.agent_file.path.parent)
    for settings in files.read(*(folder / "mcp-server-enablement.json" for folder in folders)):
        if any(_is_same(name, server.name) and settings.says(name, "enabled") is False for name in settings.table()):
            limits.turn_off(settings.origin)
    naming = _Naming(server.name, [name for settings in layers for name in settings.table("mcpServers")])
    for settings in layers:
        if settings.says("admin", "mcp", "enabled") is False:
            limits.turn_off(settings.where("admin", "mcp", "enabled"))
        for each in _excluded_tools(settings):
            # Here a tool's own name counts too, whichever server has it.
            tools = naming.tools(each.partition("(")[0]) or [each] * bool(re.fullmatch(r"(?!mcp_)[\w.-]+", each))
            limits.add(ToolRule(tool, Verdict.DENY, settings.origin, "(" not in each) for tool in tools)
        for each in settings.texts("tools", "confirmationRequired"):
            limits.add(ToolRule(tool, Verdict.ASK, settings.origin) for tool in naming.tools(each))
        if settings.has("tools", "core"):
            allowed = [
                *settings.texts("tools", "core"),
                *(n for each in layers for n in each.texts("tools", "allowed")),
            ]
            tools = [tool for each in allowed for tool in naming.tools(each.partition("(")[0])]
            limits.allow_only(tools, settings.origin)
        add_hooks(limits, settings, "BeforeTool", naming.prefix)
    for usual, key in ((folders[0] / "policies", "policyPaths"), (system / "policies", "adminPolicyPaths")):
        paths = [usual, *(_path(each, files) for settings in layers for each in settings.texts(key))]
        policies = files.read(*(file for path in paths for file in _policy_files(path)))
        limits.add(_policy_rules([rule for policy in policies for rule in policy.parts("rule")], naming))


def add_qwen_limits(limits: ServerLimits, server: AgentServer, files: Files) -> None:
    layers = _layers("qwen", server, files)
    _add_shared(limits, server, files, layers)
    # Its lists add up, but what a project adds holds only there.
    everywhere = [each for each in layers if server.project or not _is_a_projects(each, "qwen", server, files)]
    lists = _allowed(everywhere) or _allowed(layers)
    if lists and not any(matches(pattern, server.name) for _, patterns in lists for pattern in patterns):
        limits.turn_off(lists[0][0])
    for settings in layers:
        excluded = [*_excluded_tools(settings), *settings.texts("tools", "disabled")]
        limits.add(tool_rules(excluded, server.name, Verdict.DENY, settings.origin))
        add_permissions(limits, settings, server.name)
    answers = files.named("QWEN_CODE_MCP_APPROVALS_PATH", files.users["qwen"][0].with_name("mcpApprovals.json"))
    for settings in files.read(answers):
        if settings.at(str(server.project), server.name, "status") == "rejected":
            limits.turn_off(settings.origin)


def sandbox(server: AgentServer, files: Files) -> str | None:
    """Returns the setting that turns on the agent's sandbox, if one does."""
    agent = str(files.agent_file.agent)
    if written := files.env.get(variable := f"{agent.upper()}_SANDBOX", "").strip().lower():
        return None if written in ("0", "false") else f"${variable}"
    for settings in _layers(agent, server, files)[::-1]:
        for keys in (("tools", "sandbox", "enabled"), ("tools", "sandbox"), ("sandbox",)):
            if settings.at(*keys) and settings.says(*keys) is not False:
                return settings.where(*keys)
            if settings.has(*keys) and (server.project or not _is_a_projects(settings, agent, server, files)):
                return None
    return None


def _layers(agent: str, server: AgentServer, files: Files) -> list[Settings]:
    stem, *folders = AGENTS[agent]
    managed = files.named(f"{stem}_SYSTEM_SETTINGS_PATH", files.system(*folders) / "settings.json")
    defaults = files.named(f"{stem}_SYSTEM_DEFAULTS_PATH", managed.with_name("system-defaults.json"))
    return files.layers(defaults, *files.users[agent], *files.in_projects(agent, server), managed)


def _is_a_projects(settings: Settings, agent: str, server: AgentServer, files: Files) -> bool:
    return Path(settings.origin) in files.in_projects(agent, server)


def _add_shared(limits: ServerLimits, server: AgentServer, files: Files, layers: list[Settings]) -> None:
    """Adds the rules that both agents read alike."""
    is_stronger = False
    for settings in layers:
        for keys in (("mcp", "excluded"), ("excludeMCPServers",)):
            if any(_is_same(each, server.name) or matches(each, server.name) for each in settings.texts(*keys)):
                limits.turn_off(settings.where(*keys))
        if is_stronger:
            limits.add_entry(Settings(settings.origin, respelled(settings.table("mcpServers", server.name))))
        is_stronger |= settings.origin == str(files.agent_file.path)


def _allowed(layers: list[Settings]) -> list[tuple[str, list[str]]]:
    """Returns each list of allowed servers, after where it is."""
    return [(each.where(*keys), each.texts(*keys)) for each in layers for keys in _ALLOWED if each.has(*keys)]


def _excluded_tools(settings: Settings) -> list[str]:
    return [*settings.texts("tools", "exclude"), *settings.texts("excludeTools")]


def _is_same(one: str, other: str) -> bool:
    return one.strip().lower() == other.strip().lower()


class _Naming:
    """Gemini's names for one server's tools. Gemini calls a tool mcp_SERVER_TOOL, and once called it SERVER__TOOL."""

    def __init__(self, server: str, all_servers: list[str]) -> None:
        self.server, self.prefix = server, _prefix(server)
        self._of_others = {f"{_prefix(name)}*" for name in all_servers} - {f"{self.prefix}*"}

    def tools(self, pattern: str) -> list[str]:
        """Returns the patterns of the server's own tools that a pattern of full names stands for."""
        if pattern in self._of_others:
            return []
        pattern = self.prefix + pattern.removeprefix("mcp_*_") if pattern.startswith("mcp_*_") else pattern
        return (
            after(self.prefix, pattern) or after(f"mcp_{self.server}_", pattern) or after(f"{self.server}__", pattern)
        )


def _prefix(server: str) -> str:
    return "mcp_" + re.sub(r"[^a-zA-Z0-9_.:-]", "_", f"{server}_".removeprefix("mcp_"))


def _path(written: str, files: Files) -> Path:
    return files.home / written[2:] if written.startswith("~/") else files.cwd / written


def _policy_files(path: Path) -> list[Path]:
    return [path] if path.suffix == ".toml" else sorted(path.glob("*.toml"))


def _policy_rules(rules: list[Settings], naming: _Naming) -> Iterator[ToolRule]:
    """Yields the rules by rising priority, and among equals the strictest last."""

    def verdict(rule: Settings) -> Verdict:
        return _VERDICTS.get(str(rule.at("decision")), Verdict.DENY)

    def priority(rule: Settings) -> int:
        return int(written) if (written := str(rule.at("priority"))).isdecimal() else 0

    for rule in sorted(rules, key=lambda each: (priority(each), verdict(each))):
        is_exact, server = not any(map(rule.has, _CONDITIONS)), rule.at("mcpName")
        is_elsewhere = (
            rule.has("subagent") or rule.texts("modes") == ["plan"] or server not in (None, "*", naming.server)
        )
        if is_elsewhere or not (is_exact or verdict(rule)):
            continue
        for name in rule.texts("toolName") or ["*"] * bool(server):
            tools = naming.tools(name) if not server or name.startswith("mcp_") else [name]
            yield from (ToolRule(tool, verdict(rule), rule.origin, is_exact) for tool in tools)
