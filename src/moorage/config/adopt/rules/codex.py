"""Reads Codex's rules: an administrator's requirements, and the other layers of its configuration."""

import re

from moorage.config.adopt.rules.limits import ServerLimits
from moorage.config.adopt.rules.settings import AgentServer, Files, Settings
from moorage.domain.errors import ConfigError


def add_limits(limits: ServerLimits, server: AgentServer, files: Files) -> None:
    for settings in _requirements(files):
        if not _is_identity(settings.part("mcp_servers", server.name, "identity"), server):
            limits.turn_off(settings.where("mcp_servers"))
    for entry in other_entries(server, files):
        limits.add_entry(entry)


def command_rule(server: AgentServer, files: Files) -> str | None:
    fitting = (
        each for each in _requirements(files) if _is_identity(each.part("mcp_servers", server.name, "identity"), server)
    )
    return next((each.origin for each in fitting), None)


def other_entries(server: AgentServer, files: Files) -> list[Settings]:
    """Returns the entries that Codex merges with the server's, key by key."""
    [own], system = files.users["codex"], files.system("codex")
    known = [name for settings in files.read(own) for name in settings.table("projects")]
    paths = [system / "config.toml", own, *files.in_projects("codex", server, known), system / "managed_config.toml"]
    layers = files.read(*(path for path in paths if path != files.agent_file.path))
    return [each.part("mcp_servers", server.name) for each in layers if each.has("mcp_servers", server.name)]


def _requirements(files: Files) -> list[Settings]:
    return [each for each in files.read(files.system("codex") / "requirements.toml") if each.has("mcp_servers")]


def _is_identity(identity: Settings, server: AgentServer) -> bool:
    if server.url or not server.words:
        return _fits(identity.part("url"), server.url or "")
    program, *args = server.words
    if not identity.table("command"):
        return bool(identity.at("command") == program)
    wanted = identity.parts("command", "args") if identity.has("command", "args") else []
    return (
        identity.at("command", "executable") == program and len(wanted) == len(args) and all(map(_fits, wanted, args))
    )


def _fits(matcher: Settings, text: str) -> bool:
    match matcher.values:
        case str(value) | {"match": "exact", "value": str(value)}:
            return text == value
        case {"match": "prefix", "value": str(value)}:
            return text.startswith(value)
        case {"match": "regex", "expression": str(expression)}:
            return _fits_expression(expression, text, matcher.origin)
    return False


def _fits_expression(expression: str, text: str, origin: str) -> bool:
    try:
        return bool(re.fullmatch(expression.replace(r"\z", r"\Z"), text))
    except re.error:
        raise ConfigError(f"{origin} has a regular expression that moorage cannot read. Have it simplified.") from None
