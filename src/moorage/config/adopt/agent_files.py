"""Where each agent keeps its MCP servers."""

import os
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from moorage.config.keys import nearest
from moorage.config.project import project_root
from moorage.domain.errors import InvalidInputError

AGENTS = {
    "claude-code": "Claude Code",
    "claude-desktop": "Claude Desktop",
    "codex": "Codex",
    "cursor": "Cursor",
    "vscode": "VS Code",
    "gemini": "Gemini CLI",
    "qwen": "Qwen Code",
    "zed": "Zed",
    "opencode": "OpenCode",
}
_OTHER_NAMES = {
    "claude": "claude-code",
    "code": "vscode",
    "vs-code": "vscode",
    "gemini-cli": "gemini",
    "qwen-code": "qwen",
}
_OPENCODE_FILES = ("opencode.json", "opencode.jsonc")
IN_A_PROJECT = {
    "claude-code": (".mcp.json",),
    "codex": (".codex/config.toml",),
    "cursor": (".cursor/mcp.json",),
    "vscode": (".vscode/mcp.json", ".vscode/settings.json"),
    "gemini": (".gemini/settings.json",),
    "qwen": (".qwen/settings.json",),
    "zed": (".zed/settings.json",),
    "opencode": (*_OPENCODE_FILES, *(f".opencode/{name}" for name in _OPENCODE_FILES)),
}
_GIT_SECONDS = 5


class AgentFile(NamedTuple):
    """A file in which an agent lists MCP servers."""

    path: Path
    agent: str | None = None
    project: Path | None = None
    """None for a file that applies wherever the user works."""
    is_named: bool = False
    """Whether the user gave its path."""

    def __str__(self) -> str:
        return f"{self.path} ({AGENTS[self.agent]})" if self.agent else str(self.path)


def chosen_files(agents: Sequence[str], files: Sequence[str], env: Mapping[str, str], cwd: Path) -> list[AgentFile]:
    """Finds the files of the given agents and paths, or those of every agent if neither is given."""
    names = [_agent_named(each) for each in agents] or ([] if files else list(AGENTS))
    named = [_named_file(each, env, cwd)._replace(is_named=True) for each in files]
    return distinct([*named, *_found(names, env, cwd)])


def _agent_named(written: str) -> str:
    name = "-".join(written.lower().replace("_", " ").split())
    if (name := _OTHER_NAMES.get(name, name)) in AGENTS:
        return name
    guess = nearest(name, frozenset(AGENTS), 0.6)
    advice = f"Did you mean {guess}?" if guess else f"Choose from {', '.join(AGENTS)}, or give its file with --file."
    raise InvalidInputError(f"There is no agent {written!r}. {advice}")


def _found(agents: Sequence[str], env: Mapping[str, str], cwd: Path) -> list[AgentFile]:
    """The files that exist: the user's own, then those of the project around `cwd`."""
    own = users_files(env, cwd)
    agent_files = [AgentFile(path, agent) for agent in agents for path in own[agent]]
    # The home directory may pass for a project, and its files are still the user's own.
    taken = {path for paths in own.values() for path in paths}
    for project in (cwd, project_root(cwd)):
        found = [AgentFile(project / name, agent, project) for agent in agents for name in IN_A_PROJECT.get(agent, ())]
        agent_files += [agent_file for agent_file in found if agent_file.path not in taken]
    return [agent_file for agent_file in agent_files if os.path.exists(agent_file.path)]


def _named_file(written: str, env: Mapping[str, str], cwd: Path) -> AgentFile:
    """What can be told about a file that the user names."""
    path = Path(os.path.normpath(cwd / os.path.expanduser(written)))
    if not os.path.exists(path):
        raise InvalidInputError(f"There is no file {path}. Check the path after --file.")
    for agent, paths in users_files(env, cwd).items():
        if os.path.realpath(path) in map(os.path.realpath, paths):
            return AgentFile(path, agent)
    for agent, names in IN_A_PROJECT.items():
        for name in sorted(names, key=len, reverse=True):
            if str(path).endswith(f"/{name}"):
                return AgentFile(path, agent, path.parents[name.count("/")])
    return AgentFile(path)


def distinct(agent_files: Iterable[AgentFile]) -> list[AgentFile]:
    """Keeps one name for each real file, since people link one file into several agents' directories."""
    first: dict[str, AgentFile] = {}
    for agent_file in agent_files:
        first.setdefault(os.path.realpath(agent_file.path), agent_file)
    return list(first.values())


def aliases(agent_file: AgentFile, env: Mapping[str, str], cwd: Path) -> list[AgentFile]:
    """Returns `agent_file`, and the paths at which other agents find the same file through a link."""
    real = os.path.realpath(agent_file.path)
    others = [each for each in _found(list(AGENTS), env, cwd) if os.path.realpath(each.path) == real]
    return [agent_file, *(each for each in others if each.agent != agent_file.agent)]


def is_shared(agent_file: AgentFile) -> bool:
    """Tells whether a file is a project's that git tracks, and so one that other people's machines read."""
    if agent_file.project is None:
        return False
    # A repository's own settings can name a program as its file monitor.
    command = ["git", "-c", "core.fsmonitor=false", "--literal-pathspecs", "ls-files", "--", agent_file.path.name]
    try:
        listing = subprocess.run(
            command, cwd=agent_file.path.parent, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return bool(listing.stdout)


def users_files(env: Mapping[str, str], cwd: Path) -> dict[str, list[Path]]:
    """Returns where each agent looks for the user's own servers, weakest first."""

    def named(variable: str, default: Path) -> Path:
        return cwd / os.path.expanduser(env[variable]) if env.get(variable) else default

    home = named("HOME", Path(os.path.expanduser("~")))
    config = named("XDG_CONFIG_HOME", home / ".config")
    apps = home / "Library/Application Support" if sys.platform == "darwin" else config
    editors = [apps / name / "User" for name in ("Code", "Code - Insiders", "VSCodium")]
    editors += [home / name / "data/User" for name in (".vscode-server", ".vscode-server-insiders")]
    profiles = [profile for editor in editors for profile in (editor, *sorted(editor.glob("profiles/*")))]
    return {
        "claude-code": [named("CLAUDE_CONFIG_DIR", home) / ".claude.json"],
        "claude-desktop": [apps / "Claude/claude_desktop_config.json"],
        "codex": [named("CODEX_HOME", home / ".codex") / "config.toml"],
        "cursor": [home / ".cursor/mcp.json"],
        "vscode": [
            *(profile / name for profile in profiles for name in ("mcp.json", "settings.json")),
            named("COPILOT_HOME", home / ".copilot") / "mcp-config.json",
        ],
        "gemini": [named("GEMINI_CLI_HOME", home) / ".gemini/settings.json"],
        "qwen": [named("QWEN_HOME", home / ".qwen") / "settings.json"],
        "zed": [config / "zed/settings.json"],
        "opencode": [
            *(config / "opencode" / name for name in ("config.json", *_OPENCODE_FILES)),
            *([cwd / env["OPENCODE_CONFIG"]] if env.get("OPENCODE_CONFIG") else []),
            *(cwd / extra / name for name in _OPENCODE_FILES if (extra := env.get("OPENCODE_CONFIG_DIR"))),
        ],
    }
