"""Reads Codex's rules: an administrator's requirements, and the other layers of its configuration."""

from moorage.config.adopt.rules.limits import ServerLimits
from moorage.config.adopt.rules.settings import AgentServer, Files, Settings
from moorage.config.restrictions.allowed_servers import is_identity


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
    return is_identity(identity.values, server.words, server.url, identity.origin)
