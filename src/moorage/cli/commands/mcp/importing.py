"""`moorage mcp import`: copying other agents' entries into config.toml. No value is printed: it may be a secret."""

import os
import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

from moorage.cli.commands.mcp.edit import check_entry, in_codex
from moorage.cli.connect.conversation import reload_servers
from moorage.cli.ui.terminal import remark, show
from moorage.config.adopt.agent_files import AGENTS, AgentFile, chosen_files
from moorage.config.adopt.conversion import converted
from moorage.config.adopt.entries import AgentEntry, entries_in, parse_agent_file, read_agent_file
from moorage.config.adopt.rules.limits import LIMIT_KEYS, ServerLimits
from moorage.config.adopt.rules.rulebook import Rulebook
from moorage.config.adopt.rules.settings import Settings
from moorage.config.edit.servers import Entry, change_server
from moorage.config.layers import FILE_NAME, parse_toml, read_file
from moorage.domain.errors import ConfigError, InvalidInputError
from moorage.home import find_home, prepare_home

_WITH_SWITCHES = ("claude-desktop", "cursor", "vscode")
"""Agents that keep what is switched off in their window in a database of their own."""


def import_servers(options: Namespace) -> int:
    importer, failures, found = _Importer(options), 0, 0
    for agent_file in chosen_files(options.agents, options.file, os.environ, Path.cwd()):
        try:
            entries = entries_in(agent_file.path, parse_agent_file(agent_file.path, read_agent_file(agent_file.path)))
        except ConfigError as error:
            remark(f"moorage: {error}")
            failures += 1
            continue
        found += len(entries)
        if entries and (reason := _reason_to_pass_over(agent_file, bool(options.agents))):
            show(f"Passed over {agent_file}: {reason} `--file {shlex.quote(str(agent_file.path))}` copies them.")
            continue
        rules, before = Rulebook(agent_file, os.environ, Path.cwd()), len(importer.copied)
        # In Claude Code, a project's entry beats the user's of the same name.
        for entry in sorted(entries, key=lambda each: each.project is None):
            if entry.project and not Path.cwd().is_relative_to(entry.project):
                show(f"Skipped {entry.label} from {agent_file}: It belongs to that project. Run this there to copy it.")
                continue
            try:
                limits = rules.limits(entry)
            except ConfigError as error:
                remark(f"moorage: {error} That file may restrict {entry.label} from {agent_file}, which is not copied.")
                failures += 1
                continue
            importer.take(agent_file, entry, limits)
        if agent_file.agent in _WITH_SWITCHES and len(importer.copied) > before:
            show(
                f"moorage cannot see what you switched off in the window of {AGENTS[agent_file.agent]}. "
                "Repeat that with `enabled` or `disabled_tools`."
            )
    if not found and not failures:
        show("No agent's MCP servers were found. Give the path of its configuration with --file.")
    if options.dry_run:
        show("This was a dry run, so nothing was changed.")
    elif importer.copied:
        show(f"They are in {importer.path}. `moorage doctor` tries them.")
        reload_servers(options)
    return int(bool(failures))


def _reason_to_pass_over(agent_file: AgentFile, agents_are_named: bool) -> str | None:
    if agent_file.is_named:
        return None
    if agent_file.project:
        return "a project's servers would run everywhere, and without `moorage trust`."
    return "moorage reads its servers there." if agent_file.agent == "codex" and not agents_are_named else None


class _Importer:
    """Copies entries into config.toml one by one, and remembers which it has copied."""

    def __init__(self, options: Namespace) -> None:
        self._options, self.path = options, Path(find_home(), FILE_NAME)
        servers = parse_toml(self.path, read_file(self.path) or b"").get("mcp_servers")
        self._earlier: dict[str, Any] = servers if isinstance(servers, dict) else {}
        self.copied: dict[str, Entry] = {}

    def take(self, agent_file: AgentFile, source: AgentEntry, limits: ServerLimits) -> None:
        name = source.name
        try:
            entry, notes = converted(source, agent_file, os.environ)
            check_entry(name, entry)
            entry, limit_notes = limits.applied(entry)
            entry = self._over_codex(name, entry, agent_file)
            notes += limit_notes
            if (replacement := self._replacement(name, entry)) is None:
                show(f"{source.label} from {agent_file} is there already.")
                return
        except (ConfigError, InvalidInputError) as error:
            show(f"Skipped {source.label} from {agent_file}: {str(error).removeprefix('Nothing was added: ')}")
            return
        if not self._options.dry_run:
            prepare_home(str(self.path.parent))
            change_server(self.path, name, lambda _: replacement)
        self.copied[name] = replacement
        verb, renamed = "Would copy" if self._options.dry_run else "Copied", f" as '{name}'" * (name != source.path[-1])
        show(" ".join([f"{verb} {source.label} from {agent_file}{renamed}.", *notes]))

    def _replacement(self, name: str, entry: Entry) -> Entry | None:
        """Returns what to write, or None if it is there. One server from two sources gets the limits of both."""
        present = self.copied.get(name, self._earlier.get(name))
        if isinstance(present, dict) and _without_limits(present) == _without_limits(entry):
            check_entry(name, present)
            if present == entry or (stricter := _under(present, entry)) == present:
                return None
            if name not in self.copied and not self._options.force:
                raise ConfigError(f"{self.path} has it with fewer limits than its agent sets. Add --force to add them.")
            return stricter
        if name in self.copied:
            raise ConfigError(f"Another server was just copied as '{name}'. Rename one of the two.")
        if present is not None and not self._options.force:
            raise ConfigError(f"{self.path} has another server '{name}'. Add --force to replace it.")
        return entry

    def _over_codex(self, name: str, entry: Entry, agent_file: AgentFile) -> Entry:
        """Fits an entry to Codex's of the same name, over which moorage's is laid key by key."""
        codex_file, below = in_codex(name, self.path)
        if below and agent_file.agent != "codex" and not self._options.force:
            raise ConfigError(
                f"moorage has a server '{name}' from {codex_file}. Add --force to lay this entry over that one."
            )
        if below and agent_file.agent != "codex" and entry.keys() & LIMIT_KEYS:
            entry = _under(entry, below)  # or its keys would take the place of Codex's limits
        return entry | {"args": entry.get("args", [])} if "command" in entry and "args" in below else entry


def _without_limits(entry: Entry) -> Entry:
    return {key: value for key, value in entry.items() if key not in LIMIT_KEYS}


def _under(entry: Entry, other: Entry) -> Entry:
    """Returns `entry` with the limits of `other` as well."""
    limits = ServerLimits()
    limits.add_entry(Settings("", other))
    return limits.applied(entry)[0]
