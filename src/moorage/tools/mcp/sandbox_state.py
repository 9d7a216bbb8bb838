"""A turn's sandbox, in the shape that Codex gives to servers that confine their own work."""

import os
import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from moorage.config.layers import codex_home
from moorage.domain.permissions import confines
from moorage.domain.policy import TurnPolicy
from moorage.domain.settings import ClientContext
from moorage.home import find_home
from moorage.sandbox.paths import within
from moorage.sandbox.policy import CODEX_CREDENTIALS, is_worktree, named_roots
from moorage.sandbox.profile.entries import entries as profile_entries
from moorage.wire.codec import valid_text
from moorage.wire.mcp import JsonObject

_READ_ONLY_IN_A_ROOT = (".git", ".codex", ".agents")
_IF_THERE = {"missing_path_behavior": "skip"}


def sandbox_state(policy: TurnPolicy, env: Mapping[str, str]) -> JsonObject:
    """Describes the policy's sandbox. It looks at no file, so the result holds for as long as the policy does."""
    return {
        "permissionProfile": _profile(policy, env),
        "codexLinuxSandboxExe": None,
        "sandboxCwd": PurePosixPath(policy.cwd).as_uri(),
        "useLegacyLandlock": False,
        "useMxc": False,
    }


def _profile(policy: TurnPolicy, env: Mapping[str, str]) -> JsonObject:
    sandbox = policy.sandbox
    if not confines(sandbox):
        return {"type": "disabled"}
    home, codex = find_home(), os.path.normpath(codex_home(ClientContext(cwd=policy.cwd, env=dict(env))))
    listed = [each for each in profile_entries(sandbox, policy.cwd, env) if each.access == "deny" or not each.is_glob]
    denied = [each.path for each in listed if each.access == "deny"]
    reopened = {each.path for each in listed if each.is_profiles and each.access != "deny"}

    def may_open(path: str) -> bool:
        """The deepest entry decides, so one inside a home or a denied directory would open that part of it."""
        is_denied = path not in reopened and any(within(path, top) for top in denied if top != "/")
        return not is_denied and all(not within(path, top) or is_worktree(path, top) for top in (home, codex))

    entries = [] if "/" in denied else [_special("root", "write" if policy.has_full_access else "read")]
    if sandbox.mode == "workspace-write":
        roots = list(filter(may_open, dict.fromkeys(map(os.path.normpath, named_roots(sandbox, policy.cwd, env)))))
        entries += [_path(root, "write") for root in roots]
        entries += [] if sandbox.exclude_slash_tmp else [_special("slash_tmp", "write")]
        entries += [] if sandbox.exclude_tmpdir_env_var else [_special("tmpdir", "write")]
        guarded = [os.path.join(root, name) for root in roots for name in _READ_ONLY_IN_A_ROOT]
        entries += [_path(path, "read") | _IF_THERE for path in dict.fromkeys([*guarded, codex]) if path not in roots]
    elif is_worktree(policy.cwd, home):
        entries.append(_path(policy.cwd, "read"))
    for each in listed:
        if each.is_glob:
            glob = os.path.join(re.sub(r"[*?\[\]{}]", r"[\g<0>]", os.path.normpath(each.top)), each.below)
            entries.append({"path": {"type": "glob_pattern", "pattern": valid_text(glob)}, "access": "deny"})
        elif each.path != "/" and (each.access == "deny" or may_open(each.path)):
            entries.append(_path(each.path, each.access))
    # A server takes only globs that deny. Where another would limit writing, it gets no right to write at all.
    if any(each.is_glob and each.access == "read" for each in profile_entries(sandbox, policy.cwd, env)):
        entries = [each | {"access": "read"} if each["access"] == "write" else each for each in entries]
    entries.append(_path(home, "deny"))  # it holds the daemon's token
    entries += [_path(os.path.join(codex, name), "deny") | _IF_THERE for name in CODEX_CREDENTIALS]
    depth = {"glob_scan_max_depth": sandbox.scan_depth} if sandbox.scan_depth else {}
    is_open = sandbox.network_access or (policy.has_full_access and not sandbox.hosts)
    return {
        "type": "managed",
        "file_system": {"type": "restricted", "entries": entries, **depth},
        "network": "enabled" if is_open else "restricted",
    }


def _special(kind: str, access: str) -> JsonObject:
    return {"path": {"type": "special", "value": {"kind": kind}}, "access": access}


def _path(path: str, access: str) -> JsonObject:
    return {"path": {"type": "path", "path": valid_text(path)}, "access": access}
