"""The entries in an agent's file, whichever of the agents' shapes they have."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path
from typing import Any

from moorage.config.edit.key_paths import KeyPath, value_at
from moorage.config.layers import parse_toml
from moorage.config.servers.entries import valid_name
from moorage.config.servers.hub_entries import HubCall, hub_call
from moorage.config.servers.server_list import parse_object
from moorage.domain.errors import ConfigError

_MAX_BYTES = 64 << 20  # Claude Code keeps much else in the same file
_SECTIONS: tuple[KeyPath, ...] = (
    ("mcpServers",),
    ("mcp_servers",),  # Codex
    ("servers",),  # VS Code
    ("context_servers",),  # Zed
    ("mcp",),  # OpenCode
    ("mcp", "servers"),  # OpenCode 2, and VS Code's settings.json
    ("mcp.servers",),
)
_ADDRESSES = ("httpUrl", "url", "serverUrl")  # Gemini prefers them in this order


@dataclass(frozen=True)
class AgentEntry:
    """One server's entry in an agent's file, with the keys that lead to it."""

    path: KeyPath
    written: dict[str, Any]

    @property
    def name(self) -> str:
        """What moorage calls the server. Names in other scripts stay apart by a digest."""
        if re.search(r"[a-zA-Z0-9_]", written := self.path[-1]):
            return valid_name(written).lstrip("-")
        return f"server-{blake2b(written.encode(errors='replace'), digest_size=3).hexdigest()}"

    @property
    def project(self) -> str | None:
        """The directory that Claude Code keeps it for."""
        return self.path[1] if self.path[0] == "projects" else None

    @property
    def label(self) -> str:
        return f"'{self.path[-1]}'" + (f" of {self.project}" if self.project else "")

    @property
    def launch_path(self) -> KeyPath:
        return (*self.path, "command") if self._is_nested else self.path

    @property
    def launch(self) -> dict[str, Any]:
        """The table that has the program, its arguments and its variables."""
        return dict(self.written["command"] if self._is_nested else self.written)

    @property
    def program_key(self) -> str:
        return "path" if self._is_nested else "command"

    @property
    def has_one_list(self) -> bool:
        """Whether the program and its arguments are one list, as OpenCode writes them."""
        return isinstance(self.launch.get(self.program_key), list)

    @property
    def env_key(self) -> str:
        return "environment" if self.has_one_list and "env" not in self.launch else "env"

    @property
    def env(self) -> dict[str, Any]:
        env = self.launch.get(self.env_key)
        return {name: value for name, value in env.items() if value is not None} if isinstance(env, dict) else {}

    @property
    def is_stdio(self) -> bool:
        if kind := self.written.get("type"):
            return str(kind).strip().lower() in ("stdio", "local")
        return not any(self.written.get(key) for key in _ADDRESSES)

    @property
    def fault(self) -> str | None:
        """Why its command line cannot be told."""
        program, args = self.launch.get(self.program_key), self.launch.get("args")
        first = program[0] if isinstance(program, list) and program else program
        if not isinstance(first, str) or not first.strip():
            return "It names no program. Give it a command."
        if not isinstance(args, list | None):
            return "Its args are not a list. Put [ ] around them."
        if not isinstance(self.launch.get(self.env_key), dict | None):
            return f"Its {self.env_key} is not a table. Give each variable's value under its name."
        if (
            isinstance(program, str)
            and not os.path.exists(program)
            and re.search(r"^\w+=|\s(&&|\|\|?|\d?>)|;\s", program)
        ):
            return 'Its command is a line for a shell. Make "sh" the command, with "-c" and that line as its args.'
        return None

    @property
    def words(self) -> list[Any]:
        """The program and its arguments, with no variable expanded. Only for an entry with no fault."""
        program = self.launch[self.program_key]
        return [*(program if isinstance(program, list) else _split(program)), *(self.launch.get("args") or ())]

    @property
    def inner_words(self) -> list[Any]:
        """The server's own command line, also if the hub is in front of it. Empty if there is none to be told."""
        if not self.is_stdio or self.fault:
            return []
        return self.words[-len(call.command) :] if (call := self.hub) and call.command else self.words

    @property
    def url(self) -> str | None:
        addresses = (str(self.written[key]) for key in _ADDRESSES if self.written.get(key))
        return None if self.is_stdio else next(addresses, "")

    @property
    def hub(self) -> HubCall | None:
        return hub_call(self.words[0], list(map(str, self.words[1:])))

    @property
    def runs_moorage(self) -> bool:
        program, *args = map(str, self.words)
        is_runner = re.fullmatch(r"uvx?|pipx|env|python[\d.]*", os.path.basename(program))
        return os.path.basename(program) == "moorage" or bool(is_runner and "moorage" in args)

    @property
    def _is_nested(self) -> bool:
        """Whether the launch is a table under `command`, as in Zed's earlier format."""
        return isinstance(self.written.get("command"), dict)


def read_agent_file(path: Path) -> bytes:
    if not os.path.isfile(path):
        raise ConfigError(f"{path} is not a regular file. Name the file that lists the servers.")
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}. Make it a readable file.") from None
    if len(data) > _MAX_BYTES:
        raise ConfigError(f"{path} is larger than the limit of {_MAX_BYTES >> 20} MiB. Shorten it.")
    return data


def is_toml(path: Path) -> bool:
    return ".toml" in (suffix.lower() for suffix in path.suffixes)


def parse_agent_file(path: Path, data: bytes) -> dict[str, Any]:
    return parse_toml(path, data) if is_toml(path) else parse_object(path, data)


def entries_in(path: Path, document: dict[str, Any]) -> list[AgentEntry]:
    projects = document.get("projects")
    sections = [
        *_SECTIONS,
        *(("projects", name, "mcpServers") for name in (projects if isinstance(projects, dict) else ())),
    ]
    entries = [entry for section in sections for entry in _below(document, section)]
    # A file of settings has other tables with a `command`, so only a file of servers may leave the section out.
    return entries or (list(_below(document, ())) if path.name.endswith("mcp.json") else [])


def _below(document: dict[str, Any], section: KeyPath) -> Iterator[AgentEntry]:
    servers = value_at(document, section)
    for name, entry in servers.items() if isinstance(servers, dict) else ():
        if not isinstance(entry, dict) or name.startswith(("//", "_comment", "$")):
            continue
        if any(entry.get(key) is not None for key in ("command", *_ADDRESSES)):
            yield AgentEntry((*section, name), entry)


def _split(command: str) -> list[str]:
    """Splits a `command` into words, unless it is a path.

    Some agents take a whole command line as `command`. A path may have spaces of its own.
    """
    first = command.split()[0]
    if " " in command.strip() and not os.path.exists(command) and ("/" not in first or os.path.isfile(first)):
        with suppress(ValueError):
            return shlex.split(command)
    return [command]
