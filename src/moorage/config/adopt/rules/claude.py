"""Reads Claude Code's rules, of which the managed lists of servers also bind Claude Desktop."""

from pathlib import Path

from moorage.config.adopt.rules.limits import ServerLimits
from moorage.config.adopt.rules.matchers import may_fit, naming_command, surely_fits
from moorage.config.adopt.rules.permissions import add_permissions, plain_name
from moorage.config.adopt.rules.settings import AgentServer, Files, Settings

_ALLOWED, _DENIED = "allowedMcpServers", "deniedMcpServers"


def add_limits(limits: ServerLimits, server: AgentServer, files: Files) -> None:
    managed, everywhere, projects = _managed(files), _everywhere(files), _projects(server, files)
    for settings in files.read(*(folder / "managed-mcp.json" for folder in _managed_folders(files))):
        if settings.origin != str(files.agent_file.path):
            limits.turn_off(f"{settings.origin}, beside which Claude Code runs no other server")
    for settings in managed:
        if settings.says(key := "strictPluginOnlyCustomization") or "mcp" in settings.texts(key):
            limits.turn_off(settings.where(key))
    # A project adds to the user's list of allowed servers, so each project has a list of its own.
    with_lists = [own for own in projects.values() if any(each.has(_ALLOWED) or each.has(_DENIED) for each in own)]
    for own in with_lists if server.project and with_lists else [[], *with_lists]:
        _add_lists(limits, server, files, [*everywhere, *own])
    is_listed = files.agent_file.path.name == ".mcp.json"
    for settings in (*everywhere, *(each for own in projects.values() for each in own)):
        add_permissions(limits, settings, server.name, is_claudes=True)
        for key in ("disabledMcpServers", *["disabledMcpjsonServers"] * is_listed):
            if plain_name(server.name) in map(plain_name, settings.texts(key)):
                limits.turn_off(settings.where(key))


def add_desktop_limits(limits: ServerLimits, server: AgentServer, files: Files) -> None:
    _add_lists(limits, server, files, _desktops(files))


def command_rule(server: AgentServer, files: Files) -> str | None:
    in_projects = [each for own in _projects(server, files).values() for each in own]
    return _naming_command([*_everywhere(files), *in_projects], server, files)


def desktop_command_rule(server: AgentServer, files: Files) -> str | None:
    return _naming_command(_desktops(files), server, files)


def _naming_command(layers: list[Settings], server: AgentServer, files: Files) -> str | None:
    rules = [rule for settings in layers for key in (_DENIED, _ALLOWED) for rule in settings.parts(key)]
    return naming_command(rules, server, files.env)


def _add_lists(limits: ServerLimits, server: AgentServer, files: Files, layers: list[Settings]) -> None:
    for settings in layers:
        if any(may_fit(rule, server, files.env) for rule in settings.parts(_DENIED)):
            limits.turn_off(settings.where(_DENIED))
    if any(settings.says("allowManagedMcpServersOnly") for settings in _managed(files)):
        layers = _managed(files)
    lists = [settings for settings in layers if settings.has(_ALLOWED)]
    rules = [rule for settings in lists for rule in settings.parts(_ALLOWED)]
    # Once a list has one command line, a name no longer admits a server with a command. URLs work alike.
    deciding = [rule for rule in rules if rule.has("serverUrl" if server.url else "serverCommand")] or rules
    if lists and not any(surely_fits(rule, server, files.env) for rule in deciding):
        limits.turn_off(lists[0].where(_ALLOWED))


def _desktops(files: Files) -> list[Settings]:
    """Returns the settings that bind Claude Desktop.

    The user's can add to a managed list there, but mean nothing without one.
    """
    managed = _managed(files)
    return _everywhere(files) if any(each.has(_ALLOWED) for each in managed) else managed


def _everywhere(files: Files) -> list[Settings]:
    return [*_managed(files), *files.layers(_folder(files) / "settings.json")]


def _projects(server: AgentServer, files: Files) -> dict[Path, list[Settings]]:
    """Returns the settings of each project that has the server, with what `.claude.json` keeps for it."""
    states = files.layers(*files.users["claude-code"])
    known = {name: state for state in states for name in state.table("projects")}
    found = {
        project: files.read(project / ".claude/settings.json", project / ".claude/settings.local.json")
        for project in files.projects(server, known)
    }
    for project, own in found.items():
        if state := known.get(str(project)):
            own.append(Settings(f"{state.origin} (for {project})", state.at("projects", str(project))))
    return found


def _managed(files: Files) -> list[Settings]:
    paths = [
        path
        for folder in _managed_folders(files)
        for path in (folder / "managed-settings.json", *sorted(folder.glob("managed-settings.d/[!.]*.json")))
    ]
    return files.read(*paths, _folder(files) / "remote-settings.json")


def _managed_folders(files: Files) -> list[Path]:
    usual = files.system("claude-code", "ClaudeCode")
    return [usual, files.named("CLAUDE_CODE_MANAGED_SETTINGS_PATH", usual)]


def _folder(files: Files) -> Path:
    return files.named("CLAUDE_CONFIG_DIR", files.home / ".claude")
