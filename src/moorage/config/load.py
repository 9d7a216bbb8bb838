"""The configuration as one client sees it at one moment."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, get_args

from msgspec.structs import replace

from moorage.config import keys
from moorage.config.command_env import command_env
from moorage.config.layers import FILE_NAME, OVERRIDES, Layer, codex_home, merge, read_layers
from moorage.config.permissions.choice import DEFAULT_KEY, Permissions
from moorage.config.providers import PROVIDER_KEYS, default_model, read_provider, secret_variables
from moorage.config.servers.entries import ServerReader, only_has_rules, with_hubs_unwrapped
from moorage.config.servers.plugins import Plugin, clashes, connector_claims, plugin_servers, read_plugins
from moorage.config.servers.repository import repository_servers
from moorage.config.skills.settings import SkillSwitches, extra_roots
from moorage.config.strict import strict_complaint
from moorage.config.table import Table
from moorage.domain.builtin_tools import BUILTIN_TOOLS
from moorage.domain.errors import ConfigError
from moorage.domain.provider import ProviderDefinition
from moorage.domain.settings import (
    ApprovalPolicy,
    ClientContext,
    Reviewer,
    Sandbox,
    SandboxMode,
    ServerDefinition,
    SettingsChange,
    ThreadSettings,
)
from moorage.domain.state import CHARACTERS_PER_TOKEN

SHARING_FEATURE = "mcp_connection_sharing"


_SETTING_KEYS = {
    "model": "model",
    "model_provider": "provider",
    "approval_policy": "approval",
    "sandbox_mode": "sandbox",
    "model_reasoning_effort": "effort",
    "instructions": "base_instructions",
    "developer_instructions": "developer_instructions",
    "compact_prompt": "compact_prompt",
    "approvals_reviewer": "reviewer",
}


class Limits(NamedTuple):
    """The limits of the whole daemon. Each is named as its key."""

    max_connections: int = 2048
    max_loaded_threads: int = 10_000
    max_server_processes: int = 2048


class Config:
    """One client's configuration, read afresh from the files.

    Making one raises ConfigError for a fault that is not confined to one server or provider.
    """

    def __init__(self, home: Path, client: ClientContext, draft: dict[str, Any] | None = None) -> None:
        """Reads and checks every layer. `draft` stands in for moorage's own file."""
        self.path = home / FILE_NAME
        self.warnings: list[str] = []
        self.unenforced: list[str] = []
        self.layers = read_layers(home, client, self.warnings, draft)
        layers = with_hubs_unwrapped(self.layers)
        self._root = root = Table(merge(layer.values for layer in layers), layers)
        self.warnings += _typos(root)

        self.homes = (home, codex_home(client), Path(client.env.get("HOME") or home, ".codex"))
        self._reader = ServerReader(root, client.env)
        self._plugins, self.plugin_paths = read_plugins(root, home, client, self.warnings)
        self._configured = _configured(root.table("mcp_servers"), self._reader, self._plugins)
        self.servers = self.servers_in(client.cwd)
        self.warnings += dict.fromkeys(server.problem for server in self.servers.values() if server.problem)
        self.warnings += clashes(self._plugins, self.servers)
        self.skill_roots = [each for plugin in self._plugins for each in plugin.skill_roots]
        self.skill_roots += extra_roots(root, client, self.warnings)
        self.skill_switches = SkillSwitches(layers, client)

        self.sharing = root.table("features").flag(SHARING_FEATURE, True)
        self.unload_delay = root.number("thread_unload_delay_secs", 60)
        self.elicitation_timeout = root.number("elicitation_timeout_sec", 600, zero_allowed=False)
        self.daemon_idle_timeout = root.number("daemon_idle_timeout_sec", 600)
        self.hub_idle_timeout = root.number("hub_idle_timeout_sec", 600)
        self.limits = Limits(
            *(max(1, int(root.number(key, usual, zero_allowed=False))) for key, usual in Limits()._asdict().items())
        )
        self.interrupts_on_disconnect: bool = (
            root.choice("on_disconnect", ("continue", "interrupt"), "continue") != "continue"
        )
        self.project_doc_max_bytes = int(root.number("project_doc_max_bytes", 32 * 1024))
        self.sandbox_backend = root.choice("sandbox_backend", ("auto", "bubblewrap", "landlock", "none"), "auto")
        self.builtin_tools = _builtin_tools(root)
        self.command_env = command_env(root.table("shell_environment_policy"), client.env, secret_variables(root))
        window = root.number("model_context_window", 0)
        self.context_window = int(window)
        self.tool_search_share = _fraction(root, "mcp_tool_search_share", 0.1)
        self.compact_at_tokens = int(root.number("model_auto_compact_token_limit", window * 0.85)) or None
        output_tokens = root.number("tool_output_token_limit", min(16_384, window / 8 or 16_384), zero_allowed=False)
        self.output_budget = int(output_tokens * CHARACTERS_PER_TOKEN)
        self.permissions = Permissions(root, _workspace_write(root.table("sandbox_workspace_write")))
        self.unenforced += self.permissions.unenforced
        self.warnings += self.unenforced
        provider, model = default_model(root, client.env, home)
        self.defaults = ThreadSettings(
            cwd=client.cwd,
            model=model,
            provider=provider,
            approval=_approval(root),
            sandbox=self.permissions.default,
            effort=root.text("model_reasoning_effort"),
            base_instructions=root.text("instructions"),
            developer_instructions=root.text("developer_instructions"),
            compact_prompt=(root.text("compact_prompt") or "").strip() or None,
            reviewer=_reviewer(layers, home),
        )

    def servers_in(self, workspace: str) -> Mapping[str, ServerDefinition]:
        """The servers of a thread that works in `workspace`. It reads the repository's lists and their trust afresh."""
        return dict(
            sorted((repository_servers(workspace, self.homes, self._reader) | self.own_servers_in(workspace)).items())
        )

    def own_servers_in(self, workspace: str) -> dict[str, ServerDefinition]:
        """Gives the user's and the plugins' servers.

        Each takes the place of a repository's server of its name, whole.
        """
        return plugin_servers(self._plugins, self._reader, workspace) | self._configured

    def for_editor(self, server: ServerDefinition) -> ServerDefinition:
        return self._reader.for_editor(server)

    def sandbox(self, mode: SandboxMode) -> Sandbox:
        return self.permissions.of_mode(mode)

    def change_for(self, keys: Collection[str], change: SettingsChange) -> SettingsChange:
        """Fills `change` with the configured values of those of `keys` that are settings of a thread."""
        if DEFAULT_KEY in keys and not change.sandbox:
            change = replace(change, profile=change.profile or self.defaults.sandbox.profile)
        fields = (_SETTING_KEYS[key] for key in keys if key in _SETTING_KEYS)
        return replace(change, **{name: getattr(change, name) or getattr(self.defaults, name) for name in fields})

    def refuse_unknown_keys(self) -> None:
        """Raises ConfigError for any key that is not known, as --strict-config asks."""
        faults = [layer.fault for layer in self.layers if layer.fault]
        if faults := faults + list(_typos(self._root, strict_complaint)):
            raise ConfigError("\n".join(["--strict-config refuses this configuration:", *faults]))

    def provider(self, provider_id: str) -> ProviderDefinition:
        return read_provider(self._root, provider_id)


class OwnLimits:
    """The limits as moorage's own file now has them. While it has a fault, the last ones hold."""

    def __init__(self, home: Path) -> None:
        self._home, self._path = home, str(home / FILE_NAME)
        self._limits = Limits()
        self._fingerprint: tuple[int, ...] = ()

    def __call__(self) -> Limits:
        with suppress(OSError, ConfigError):
            file = os.stat(self._path)
            if (fingerprint := (file.st_ino, file.st_size, file.st_mtime_ns)) != self._fingerprint:
                self._fingerprint = fingerprint
                self._limits = Config(self._home, ClientContext(cwd="/", env={"CODEX_HOME": str(self._home)})).limits
        return self._limits


def _configured(entries: Table, reader: ServerReader, plugins: list[Plugin]) -> dict[str, ServerDefinition]:
    names = [name for name, entry in entries.values.items() if not only_has_rules(entry)]
    servers, claims = (reader.read(entries, name) for name in names), connector_claims(plugins)
    return {each.name: replace(each, connector_plugins=claims) if each.trusted_connectors else each for each in servers}


def _builtin_tools(root: Table) -> tuple[str, ...]:
    names = root.texts("builtin_tools") if "builtin_tools" in root else tuple(BUILTIN_TOOLS)
    if not set(names) <= set(BUILTIN_TOOLS):
        raise root.error("builtin_tools", f"may list only: {', '.join(BUILTIN_TOOLS)}.")
    return names


def _fraction(root: Table, key: str, default: float) -> float:
    if (value := root.number(key, default)) > 1:
        raise root.error(key, f"must be a fraction from 0 to 1. Write {key} = {default:g} for {default:.0%}.")
    return value


def _approval(root: Table) -> ApprovalPolicy:
    written = root.values.get("approval_policy")
    if written == "on-failure" or (isinstance(written, dict) and "granular" in written):
        return "on-request"
    policy: ApprovalPolicy = root.choice("approval_policy", get_args(ApprovalPolicy), "on-request")
    return policy


def _reviewer(layers: list[Layer], home: Path) -> Reviewer:
    """Reads who answers approvals, from moorage's own layers only.

    Codex's file asks for Codex's reviewer, and asking the user is the safe stand-in for that.
    """
    own = [layer for layer in layers if layer.origin == OVERRIDES or Path(layer.origin).parent == home]
    table, key = Table(merge(layer.values for layer in own), own), "approvals_reviewer"
    spelling = str(table.values.get(key, "user")).strip().lower().replace("-", "_")
    reviewers: tuple[Reviewer, ...] = get_args(Reviewer)
    if found := next((each for each in reviewers if each == spelling), None):
        return found
    raise table.error(key, f"must be one of: {', '.join(reviewers)}.")


def _workspace_write(table: Table) -> Sandbox:
    return Sandbox(
        "workspace-write",
        writable_roots=table.texts("writable_roots"),
        network_access=table.flag("network_access", False),
        exclude_slash_tmp=table.flag("exclude_slash_tmp", False),
        exclude_tmpdir_env_var=table.flag("exclude_tmpdir_env_var", False),
    )


def _typos(root: Table, complain: Callable[[str, keys.Keys], str | None] = keys.complaint) -> Iterator[str]:
    tables = [(root, keys.TOP), (root.table("features"), keys.FEATURES)]
    tables.append((root.table("sandbox_workspace_write"), keys.WORKSPACE_WRITE))
    sections = {"mcp_servers": keys.SERVER, "model_providers": PROVIDER_KEYS}
    lenient = {"environments": keys.ENVIRONMENT, "plugins": keys.PLUGIN}  # a fault there costs only what uses them
    sections |= {section: known for section, known in lenient.items() if isinstance(root.values.get(section), dict)}
    for section, known in sections.items():
        entries = root.table(section)
        tables += [(entries.table(name), known) for name, entry in entries.values.items() if isinstance(entry, dict)]
    servers = [table for table, known in tables if known is keys.SERVER]
    tables += [(each.table("oauth"), keys.OAUTH) for each in servers if isinstance(each.values.get("oauth"), dict)]
    for table, known in tables:
        for key in table.values:
            if complaint := complain(key, known):
                yield f"{table.where(key)} {complaint}"
