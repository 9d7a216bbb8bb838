"""Reads OpenCode's rules: `tools` and `permission` of all its files, in which the last rule that fits decides."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from moorage.config.adopt.rules.limits import ServerLimits, ToolRule, Verdict
from moorage.config.adopt.rules.patterns import after
from moorage.config.adopt.rules.permissions import plain_name
from moorage.config.adopt.rules.settings import AgentServer, Files, Settings
from moorage.config.servers.respelling import respelled
from moorage.config.servers.server_list import parse_object

_VERDICTS = {
    "allow": Verdict.ALLOW,
    "true": Verdict.ALLOW,
    "ask": Verdict.ASK,
    "deny": Verdict.DENY,
    "false": Verdict.DENY,
}


def add_limits(limits: ServerLimits, server: AgentServer, files: Files) -> None:
    prefix, layers = f"{plain_name(server.name)}_", _layers(server, files)
    in_projects = set(map(str, files.in_projects("opencode", server)))
    # What a project allows again holds only there, and the copy of a user's server would run everywhere.
    for stack in (layers, *([] if server.project else [[each for each in layers if each.origin not in in_projects]])):
        agent = next((name for each in reversed(stack) for name in each.texts("default_agent")), "build")
        own = [each.part(key, agent) for each in stack for key in ("mode", "agent", "agents")]
        limits.add([*_rules(stack, prefix), *_rules(own, prefix)])
    is_stronger = False
    for settings in layers:
        for entry in _entries(settings, server) if is_stronger else ():
            limits.add_entry(Settings(entry.origin, respelled(entry.table())))
        is_stronger |= settings.origin == str(files.agent_file.path)


def other_entries(server: AgentServer, files: Files) -> list[Settings]:
    """Returns the entries that OpenCode merges with the server's, key by key."""
    others = [settings for settings in _layers(server, files) if settings.origin != str(files.agent_file.path)]
    return [entry for settings in others for entry in _entries(settings, server)]


def _entries(settings: Settings, server: AgentServer) -> list[Settings]:
    paths = (("mcp", server.name), ("mcp", "servers", server.name))
    return [settings.part(*path) for path in paths if settings.table(*path)]


def _layers(server: AgentServer, files: Files) -> list[Settings]:
    extra = files.named("OPENCODE_CONFIG_DIR", Path())
    usual, late = (
        [path for path in files.users["opencode"] if (path.parent == extra) is each] for each in (False, True)
    )
    managed = [files.system("opencode", "opencode") / name for name in ("opencode.json", "opencode.jsonc")]
    dotted = [files.home / ".opencode" / path.name for path in managed]
    return [
        *files.layers(*usual, *files.in_projects("opencode", server), *dotted, *late),
        *_variable("OPENCODE_CONFIG_CONTENT", files),
        *files.read(*managed),
        *(Settings(each.origin, {"permission": each.values}) for each in _variable("OPENCODE_PERMISSION", files)),
    ]


def _variable(name: str, files: Files) -> list[Settings]:
    text = files.env.get(name) if files.agent_file.agent else None
    return [Settings(f"${name}", parse_object(Path(f"${name}"), text.encode(errors="replace")))] if text else []


def _rules(layers: list[Settings], prefix: str) -> Iterator[ToolRule]:
    # The files are merged first, so a pattern keeps the place where it first stood.
    merged: dict[str, tuple[Any, str]] = {}
    for key in ("tools", "permission"):
        for settings in layers:
            table = {"*": settings.at(key)} if isinstance(settings.at(key), str) else settings.table(key)
            for pattern, value in table.items():
                # A table is about a call's arguments, and OpenCode gives "*" as those of every MCP tool.
                value = value.get("*") if isinstance(value, dict) else value
                if str(value).lower() in _VERDICTS:
                    merged[pattern] = (value, settings.origin)
    written = [(pattern, value, origin) for pattern, (value, origin) in merged.items()]
    for rule in (rule for settings in layers for rule in settings.parts("permissions")):  # OpenCode 2
        if rule.at("resource") in (None, "*"):
            written += [(pattern, rule.at("effect"), rule.origin) for pattern in rule.texts("action")]
    for pattern, value, origin in written:
        verdict = _VERDICTS.get(str(value).lower(), Verdict.DENY)
        yield from (ToolRule(rest, verdict, origin) for rest in after(prefix, pattern))
