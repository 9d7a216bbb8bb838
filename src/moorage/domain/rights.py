"""Holding a sub-agent to what its parent may do."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import PurePath

from msgspec.structs import replace

from moorage.domain.agents import ToolFilter
from moorage.domain.bounds import SANDBOX_MODES
from moorage.domain.permissions import in_mode, under, with_denies_of
from moorage.domain.settings import Sandbox, SandboxMode, ThreadSettings

HELPS_TO_PLAN = (
    "The agent that started you is in plan mode, so you can change nothing. Read what you need, and report what you "
    "have found in an ordinary message."
)


def within(own: ThreadSettings, parent: ThreadSettings, *, is_in_own_worktree: bool) -> ThreadSettings:
    """Gives a child's settings without whatever its parent's do not allow. Both `cwd`s are real paths."""
    sandbox = _common(own.sandbox, parent.sandbox)
    places = (parent.cwd, *parent.sandbox.writable_roots)
    is_at_home = is_in_own_worktree or any(map(PurePath(own.cwd).is_relative_to, places))
    if not is_at_home and parent.sandbox.mode != "danger-full-access":
        sandbox = at_most(sandbox, "read-only")  # a workspace is writable, so moving would open any folder
    edits = "ask" if own.edit_policy == "ask" else parent.edit_policy
    if edits != "ask" and (sandbox.mode != parent.sandbox.mode or not is_at_home):
        edits = None
    held = replace(
        own,
        sandbox=sandbox,
        # Both others can do more than each other: one runs unasked, and one may ask to leave the sandbox.
        approval="untrusted" if own.approval == "untrusted" else parent.approval,
        reviewer=parent.reviewer,
        edit_policy=edits,
        folders=tuple(each for each in own.folders if each in parent.folders),
    )
    return helping_to_plan(held) if parent.mode == "plan" and own.mode != "plan" else held


def helping_to_plan(settings: ThreadSettings) -> ThreadSettings:
    return replace(settings, mode="plan", mode_instructions=HELPS_TO_PLAN)


def at_most(sandbox: Sandbox, mode: SandboxMode) -> Sandbox:
    return in_mode(sandbox, mode) if _rank(sandbox.mode) > _rank(mode) else sandbox


def passes(filters: Sequence[ToolFilter], *names: str) -> bool:
    """Tells whether a tool, which has any of these names, is left to a child."""
    return all(
        (each.only is None or any(name in each.only for name in names))
        and not any(fnmatchcase(name, pattern) for name in names for pattern in each.never)
        for each in filters
    )


def filter_names(server: str, tool: str) -> tuple[str, ...]:
    """Gives the names that a filter may have for an MCP tool. Other agents spell `repo.delete` as `repo_delete`."""
    whole = f"mcp__{server}"
    return whole, f"{whole}__{tool}", re.sub(r"[^a-zA-Z0-9_-]", "_", f"{whole}__{tool}")


def passes_server(filters: Sequence[ToolFilter], server: str) -> bool:
    """Tells whether any tool of an MCP server can be left to a child."""
    whole = f"mcp__{server}"
    parts = (name for each in filters for name in each.only or () if name.startswith(f"{whole}__"))
    return passes(filters, whole) or any(passes(filters, whole, name) for name in parts)


def _rank(mode: SandboxMode) -> int:
    return SANDBOX_MODES.index(mode)


def _common(own: Sandbox, parent: Sandbox) -> Sandbox:
    """Gives a sandbox that allows nothing that either of two does not."""
    if own == parent:
        return own
    if parent.mode == "danger-full-access":
        return with_denies_of(own, parent)
    if own.mode == "danger-full-access":
        return with_denies_of(parent, own)
    mode = min(own.mode, parent.mode, key=_rank)
    has_all_hosts = own.network_access and not any(allows for _, allows in own.hosts)
    paths = {
        path: "read" if given == "write" and (path, given) not in own.paths else given for path, given in parent.paths
    }
    paths |= {path: given for path, given in own.paths if given == "read" and _only_closes(path, parent)}
    common = replace(
        parent,
        mode=mode,
        writable_roots=tuple(each for each in parent.writable_roots if each in own.writable_roots),
        network_access=own.network_access and parent.network_access,
        exclude_slash_tmp=own.exclude_slash_tmp or parent.exclude_slash_tmp,
        exclude_tmpdir_env_var=own.exclude_tmpdir_env_var or parent.exclude_tmpdir_env_var,
        hosts=tuple(each for each in parent.hosts if not each[1] or has_all_hosts or each in own.hosts),
        paths=tuple(paths.items()),
    )
    if parent.hosts != common.hosts:  # with no allowed host left, an open network would have them all
        common = replace(common, network_access=False)
    return with_denies_of(under(common, common), own)


def _only_closes(path: str, parent: Sandbox) -> bool:
    """Whether a `read` entry can be added to the parent's paths without opening what those deny."""
    return not any(given == "deny" or each == ":minimal" for each, given in parent.paths) and path != ":minimal"
