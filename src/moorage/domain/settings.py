"""Settings of threads, and definitions of servers."""

import re
from typing import Any, Literal

from msgspec import Struct

ApprovalPolicy = Literal["untrusted", "on-request", "never"]
SandboxMode = Literal["read-only", "workspace-write", "danger-full-access"]
ToolApprovalMode = Literal["auto", "prompt", "writes", "approve"]
Share = Literal["auto", "always", "never", "copy-on-write"]
Scope = Literal["auto", "machine", "workspace"]
Reviewer = Literal["user", "auto_review", "guardian_subagent"]
EditPolicy = Literal["ask", "workspace_session", "session"]
Access = Literal["read", "write", "deny"]
Mode = Literal["default", "plan"]

DEFAULT_EFFORT = "default"
"""Asks the model for none. Codex's clients need a word for that, and send back the one that they were given."""


class Sandbox(Struct, frozen=True):
    """What a thread's commands may read and write, and whether they may use the network."""

    mode: SandboxMode
    writable_roots: tuple[str, ...] = ()
    network_access: bool = False
    exclude_slash_tmp: bool = False
    exclude_tmpdir_env_var: bool = False
    hosts: tuple[tuple[str, bool], ...] = ()
    """Patterns of hosts, each with True for allow. They count where `network_access` is False."""
    paths: tuple[tuple[str, Access], ...] = ()
    """A profile's paths and globs. Each begins with `/`, `~`, `:workspace_roots`, `:tmpdir` or `:minimal`."""
    workspace_roots: tuple[str, ...] = ()
    """The directories that the profile adds to what `:workspace_roots` stands for."""
    scan_depth: int | None = None
    """How many levels of directories are searched for a glob's matches."""
    profile: str | None = None
    """The permission profile that this sandbox is, until its mode is changed."""
    extends: str | None = None
    chosen_profile: str | None = None
    """The profile that a client has put in the place of `default_permissions`. It outlasts a change of mode."""


class ThreadSettings(Struct, frozen=True, kw_only=True):
    """The settings that a thread keeps across restarts. They are stored, so nothing secret belongs here."""

    cwd: str
    model: str
    provider: str
    approval: ApprovalPolicy
    sandbox: Sandbox
    effort: str | None = None
    base_instructions: str | None = None
    developer_instructions: str | None = None
    compact_prompt: str | None = None
    reviewer: Reviewer = "user"
    """Who is meant to answer approvals. moorage has only the user, so under any other they are declined."""
    edit_policy: EditPolicy | None = None
    """An editor's rule for patches, in place of what the sandbox and the approval policy say of them."""
    folders: tuple[str, ...] = ()
    """The folders that an editor has open beside `cwd`. Under workspace-write they are among the writable roots."""
    mode: Mode = "default"
    """In plan mode a turn changes nothing, whatever the other settings allow."""
    mode_instructions: str | None = None
    """A client's text for the mode. It is empty for moorage's own, and None if no mode was ever chosen."""
    plan_effort: str | None = None
    """The effort in plan mode. It is kept apart, so that `effort` holds again afterwards."""

    @property
    def effort_in_force(self) -> str | None:
        return self.plan_effort or self.effort


class SettingsChange(Struct, frozen=True, kw_only=True):
    """What a client asks to set; None leaves a setting alone."""

    cwd: str | None = None
    model: str | None = None
    provider: str | None = None
    approval: ApprovalPolicy | None = None
    sandbox: Sandbox | SandboxMode | None = None
    effort: str | None = None
    base_instructions: str | None = None
    developer_instructions: str | None = None
    compact_prompt: str | None = None
    reviewer: Reviewer | None = None
    edit_policy: EditPolicy | Literal["default"] | None = None
    profile: str | None = None
    """A permission profile, in place of `sandbox`."""
    mode: Mode | None = None
    mode_instructions: str | None = None
    """It counts only together with `mode`, and None then chooses moorage's own."""


class ClientTool(Struct, frozen=True):
    """A tool that a client runs. It is stored with its thread."""

    namespace: str | None
    name: str
    description: str
    schema: Any

    @property
    def alias(self) -> str:
        """The name by which the model calls the tool."""
        return f"{self.namespace}__{self.name}" if self.namespace else self.name


class ClientContext(Struct, frozen=True, kw_only=True):
    """What a client brings with it: its directory, environment and overrides. They live in memory only."""

    cwd: str
    env: dict[str, str]
    umask: int = 0o022
    profile: str | None = None
    overrides: tuple[tuple[str, Any], ...] = ()
    """Dotted keys with their values, weakest first."""
    is_absent: bool = False
    """No local client stands behind it, so it has only the daemon's few variables."""

    def __repr__(self) -> str:
        return f"ClientContext(cwd={self.cwd!r})"


class Environment(Struct, frozen=True):
    """Another machine or a container, and the command that runs a program there."""

    name: str
    launcher: tuple[str, ...]


class OAuthOptions(Struct, frozen=True, kw_only=True):
    """How to log in to an HTTP server, and where to keep the tokens."""

    store: Literal["auto", "keyring", "file"] = "auto"
    client_id: str | None = None
    client_secret: str | None = None
    client_metadata_url: str | None = None
    issuer: str | None = None
    """The authorization server to use, whichever the MCP server names."""
    scopes: tuple[str, ...] = ()
    resource: str | None = None
    callback_port: int | None = None
    callback_url: str | None = None
    """The redirect address that a pre-registered client was registered with."""

    def __repr__(self) -> str:
        return "OAuthOptions()"


class ServerDefinition(Struct, frozen=True, kw_only=True):
    """One MCP server as it is configured: how to start or reach it, how to share it, and which tools to offer."""

    name: str
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    env_vars: tuple[str, ...] = ()
    cwd: str | None = None
    url: str | None = None
    """Set for an HTTP server, in place of the five above."""
    headers: dict[str, str] = {}
    """With the values of the client's variables filled in, and names in lower case."""
    headers_helper: str | None = None
    """A shell command that prints more headers, as a JSON object."""
    oauth: OAuthOptions = OAuthOptions()
    environment: Environment | None = None
    origin: str = ""
    """The file that it comes from."""
    enabled: bool = True
    required: bool = False
    startup_readiness: Literal["connection", "catalog"] = "connection"
    startup_timeout_sec: float = 30
    tool_timeout_sec: float = 300
    idle_timeout_sec: float = 600
    enabled_tools: frozenset[str] | None = None
    disabled_tools: frozenset[str] = frozenset()
    share: Share = "auto"
    scope: Scope = "auto"
    direct_start: bool = True
    """The program behind an npx or uvx line is started without its runner."""
    is_repositorys: bool = False
    """It comes from a repository's list that the user has trusted."""
    approval_mode: ToolApprovalMode = "auto"
    tool_approval_modes: dict[str, ToolApprovalMode] = {}
    is_editors: bool = False
    """An editor supplied it: it is secret, and stays up while it is held."""
    roots: bool = False
    client_capabilities: dict[str, Any] = {}
    """What an agent behind the hub gives an older server: its `roots` (None if deferred) and `sampling` capability."""
    trusted_connectors: bool = False
    disabled_connectors: frozenset[str] = frozenset()
    """Ids or names."""
    plugins: tuple[str, ...] = ()
    """The names, as shown, of the plugins that bring this server."""
    connector_plugins: dict[str, tuple[str, ...]] = {}
    """The same for each connector id that a plugin claims."""
    secrets: tuple[str, ...] = ()
    """Secret values that were expanded into the entry, where nothing else marks them as such."""
    problem: str | None = None
    """Why the entry cannot be used, with the file, the key and the fix."""

    def __repr__(self) -> str:
        return f"ServerDefinition(name={self.name!r})"

    @property
    def is_only_editors(self) -> bool:
        """Tells whether an editor supplied the server, and no file gives it credentials."""
        return self.is_editors and not self.origin

    def allows(self, tool: str) -> bool:
        """Whether the filters let a tool through. Other agents' rules spell `repo.delete` as `repo_delete`."""
        if self.enabled_tools is not None and tool not in self.enabled_tools:
            return False
        return not self.disabled_tools or {tool, re.sub(r"[^a-zA-Z0-9_-]", "_", tool)}.isdisjoint(self.disabled_tools)
