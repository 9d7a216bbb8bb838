"""Answers what the rules of every agent that uses a file say about an entry in it."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from moorage.config.adopt.agent_files import AgentFile, aliases
from moorage.config.adopt.entries import AgentEntry, is_toml
from moorage.config.adopt.rules import claude, codex, editors, gemini, opencode
from moorage.config.adopt.rules.limits import ServerLimits
from moorage.config.adopt.rules.settings import AgentServer, Files, LoneFile, Settings
from moorage.domain.variables import STANDARD_VARIABLES

_LIMITS: dict[str, Callable[[ServerLimits, AgentServer, Files], None]] = {
    "claude-code": claude.add_limits,
    "claude-desktop": claude.add_desktop_limits,
    "codex": codex.add_limits,
    "cursor": editors.add_cursor_limits,
    "vscode": editors.add_vscode_limits,
    "gemini": gemini.add_limits,
    "qwen": gemini.add_qwen_limits,
    "zed": editors.add_zed_limits,
    "opencode": opencode.add_limits,
}
_COMMAND_RULES: dict[str, Callable[[AgentServer, Files], str | None]] = {
    "claude-code": claude.command_rule,
    "claude-desktop": claude.desktop_command_rule,
    "codex": codex.command_rule,
    "vscode": editors.vscode_command_rule,
}
_ALWAYS_PASSED = {"MOORAGE_HOME", *STANDARD_VARIABLES}
_MERGED_WITH = {"codex": codex.other_entries, "opencode": opencode.other_entries}


class Rulebook:
    """The rules of all agents that use one file.

    Reads settings as they are needed, and raises ConfigError if it cannot. `root` holds the machine's /etc.
    """

    def __init__(self, agent_file: AgentFile, env: Mapping[str, str], cwd: Path, root: Path = Path("/")) -> None:
        if not agent_file.agent and is_toml(agent_file.path):
            agent_file = agent_file._replace(agent="codex")
        self._files = [
            (Files if each.agent else LoneFile)(each, env, cwd, root) for each in aliases(agent_file, env, cwd)
        ]
        # A project's .mcp.json is also VS Code's, and either can be told to use any other file.
        is_common = not agent_file.agent or agent_file.path.name == ".mcp.json"
        others = [agent_file._replace(agent=agent) for agent in ("claude-code", "vscode") if is_common]
        self._also = [Files(each, env, cwd, root) for each in others]

    def limits(self, entry: AgentEntry) -> ServerLimits:
        limits = ServerLimits()
        for files in self._files:
            for agent in [files.agent_file.agent] if files.agent_file.agent else _LIMITS:
                _LIMITS[agent](limits, _server(entry, files.agent_file, entry.inner_words), files)
        if cause := self.sandbox(entry):
            limits.turn_off(f"{cause}: its agent runs it in a sandbox, and moorage would not")
        return limits

    def sandbox(self, entry: AgentEntry) -> str | None:
        """Returns the setting by which the agent runs in a sandbox, with the servers that it starts."""
        inside = [files for files in self._files if files.agent_file.agent in gemini.AGENTS and entry.is_stdio]
        return next(filter(None, (gemini.sandbox(_server(entry, each.agent_file, []), each) for each in inside)), None)

    def command_rule(self, entry: AgentEntry, words: list[object]) -> str | None:
        """Returns the file with a rule that fits the entry by its command line, if that were `words`."""
        found = (
            rule(_server(entry, files.agent_file, words), files)
            for files in (*self._files, *self._also)
            if (rule := _COMMAND_RULES.get(files.agent_file.agent or ""))
        )
        return next(filter(None, found), None)

    def completed_in(self, entry: AgentEntry) -> str | None:
        """Returns a file whose entry the agent merges with this one, if the hub's words would spoil the result."""
        return next((other.origin for other in self._merged_with(entry) if _mixes(entry, other)), None)

    def _merged_with(self, entry: AgentEntry) -> Iterator[Settings]:
        for files in self._files:
            if others := _MERGED_WITH.get(files.agent_file.agent or ""):
                yield from others(_server(entry, files.agent_file, entry.words), files)


def _server(entry: AgentEntry, agent_file: AgentFile, words: list[object]) -> AgentServer:
    project = Path(entry.project) if entry.project else agent_file.project
    return AgentServer(entry.path[-1], tuple(map(str, words)), entry.url, project)


def _mixes(entry: AgentEntry, other: Settings) -> bool:
    """Tells whether the merged launch may have parts of both entries, once either has the hub's `args`."""

    def parts(settings: Settings) -> set[str]:
        names = [*settings.table("env"), *settings.table("environment"), *settings.texts("env_vars")]
        is_whole = isinstance(settings.at("command"), list)
        variables = (f"${name}" for name in names if name not in _ALWAYS_PASSED)
        return {*filter(settings.has, ("command", "args")), *["args"] * is_whole, *variables}

    own, others = parts(Settings("", entry.written)), parts(other)
    return bool(others) and (own != others or "args" not in own)
