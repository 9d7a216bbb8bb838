"""Finds and reads the files of settings that bear on one server of an agent."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from moorage.config.adopt.agent_files import IN_A_PROJECT, AgentFile, users_files
from moorage.config.adopt.entries import parse_agent_file, read_agent_file
from moorage.config.edit.key_paths import value_at
from moorage.config.project import project_root
from moorage.config.servers.server_list import parse_json


class Settings(NamedTuple):
    """One file, or a part of one. A value of the wrong type reads as empty, and a lone text as a list of it."""

    origin: str
    values: Any

    def at(self, *keys: str) -> Any:
        return value_at(self.values, keys)

    def has(self, *keys: str) -> bool:
        return self.at(*keys) is not None

    def part(self, *keys: str) -> "Settings":
        return Settings(self.origin, self.at(*keys))

    def says(self, *keys: str) -> bool | None:
        return {"true": True, "false": False}.get(str(self.at(*keys)).lower())

    def table(self, *keys: str) -> dict[str, Any]:
        return value if isinstance(value := self.at(*keys), dict) else {}

    def parts(self, *keys: str) -> list["Settings"]:
        value = self.at(*keys)
        return [Settings(self.origin, each) for each in (value if isinstance(value, list) else [value])]

    def texts(self, *keys: str) -> list[str]:
        return [each.values for each in self.parts(*keys) if isinstance(each.values, str)]

    def where(self, *keys: str) -> str:
        return f"`{'.'.join(keys)}` in {self.origin}"


class AgentServer(NamedTuple):
    """A server as an agent's rules see it."""

    name: str
    words: tuple[str, ...]
    """Its command line, with no variable expanded. Empty if it has a URL."""
    url: str | None
    project: Path | None
    """None if it is for every project."""


class Files:
    """The settings around one file of servers. Each is read once, and one that cannot be read raises ConfigError."""

    def __init__(self, agent_file: AgentFile, env: Mapping[str, str], cwd: Path, root: Path) -> None:
        self.agent_file, self.env, self.cwd, self._root = agent_file, env, cwd, root
        self.home = cwd / (env.get("HOME") or os.path.expanduser("~"))
        self.users = users_files(env, cwd)
        self._read: dict[Path, Settings] = {}

    def named(self, variable: str, default: Path) -> Path:
        return self.cwd / self.env[variable] if self.env.get(variable) else default

    def system(self, name: str, on_macos: str | None = None) -> Path:
        """Returns the directory where an administrator puts an agent's settings."""
        is_apart = on_macos and sys.platform == "darwin"
        return self._root / (f"Library/Application Support/{on_macos}" if is_apart else f"etc/{name}")

    def projects(self, server: AgentServer, known: Iterable[str] = ()) -> list[Path]:
        """Returns the projects that have the server: of those `known` to the agent, and the one around here."""
        here = [*reversed(self.cwd.parents), self.cwd]
        near = (name for name in known if name.startswith(str(server.project or "")))
        found = [*here[here.index(project_root(self.cwd)) :], *map(Path, near)]
        if own := server.project:
            found = [project_root(own), own, *(each for each in found if each.is_relative_to(own))]
        return [each for each in dict.fromkeys(found) if each.is_absolute()]

    def in_projects(self, agent: str, server: AgentServer, known: Iterable[str] = ()) -> list[Path]:
        paths = [project / name for project in self.projects(server, known) for name in IN_A_PROJECT[agent]]
        return [path for path in paths if path not in self.users[agent]]

    def layers(self, *paths: Path) -> list[Settings]:
        """Reads files that are laid out like an agent's main settings."""
        return self.read(*paths)

    def read(self, *paths: Path) -> list[Settings]:
        return [self._settings(path) for path in dict.fromkeys(paths) if os.path.exists(path)]

    def _settings(self, path: Path) -> Settings:
        if path not in self._read:
            data = read_agent_file(path)
            # Cursor's list of disabled servers is the one file that holds no object.
            parse = parse_json if path.name == "mcp-disabled.json" else parse_agent_file
            self._read[path] = Settings(str(path), parse(path, data))
        return self._read[path]


class LoneFile(Files):
    """A file of no known agent, which is then all the settings that there are."""

    def layers(self, *paths: Path) -> list[Settings]:
        return [self._settings(self.agent_file.path)]

    def read(self, *paths: Path) -> list[Settings]:
        return []
