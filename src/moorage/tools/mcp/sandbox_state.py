"""A turn's sandbox, in the shape that Codex gives to servers that confine their own work."""

import os
from collections.abc import Mapping
from pathlib import PurePosixPath

from moorage.config.layers import codex_home
from moorage.domain.policy import TurnPolicy
from moorage.domain.settings import ClientContext
from moorage.home import find_home
from moorage.sandbox.paths import within
from moorage.sandbox.policy import CODEX_CREDENTIALS, is_worktree, named_roots
from moorage.wire.codec import valid_text
from moorage.wire.mcp import JsonObject

_READ_ONLY_IN_A_ROOT = (".git", ".codex")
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
    if sandbox.mode == "danger-full-access":
        return {"type": "disabled"}
    home, codex = find_home(), os.path.normpath(codex_home(ClientContext(cwd=policy.cwd, env=dict(env))))
    entries = [_special("root", "read")]
    if sandbox.mode == "workspace-write":
        named = dict.fromkeys(map(os.path.normpath, named_roots(sandbox, policy.cwd, env)))
        # The deepest entry decides, so a root inside a home would open that part of it.
        roots = [
            root for root in named if all(not within(root, top) or is_worktree(root, top) for top in (home, codex))
        ]
        entries += [_path(root, "write") for root in roots]
        entries += [] if sandbox.exclude_slash_tmp else [_special("slash_tmp", "write")]
        entries += [] if sandbox.exclude_tmpdir_env_var else [_special("tmpdir", "write")]
        guarded = [os.path.join(root, name) for root in roots for name in _READ_ONLY_IN_A_ROOT]
        entries += [_path(path, "read") | _IF_THERE for path in dict.fromkeys([*guarded, codex]) if path not in roots]
    elif is_worktree(policy.cwd, home):
        entries.append(_path(policy.cwd, "read"))
    entries.append(_path(home, "deny"))  # it holds the daemon's token
    entries += [_path(os.path.join(codex, name), "deny") | _IF_THERE for name in CODEX_CREDENTIALS]
    return {
        "type": "managed",
        "file_system": {"type": "restricted", "entries": entries},
        "network": "enabled" if sandbox.network_access else "restricted",
    }


def _special(kind: str, access: str) -> JsonObject:
    return {"path": {"type": "special", "value": {"kind": kind}}, "access": access}


def _path(path: str, access: str) -> JsonObject:
    return {"path": {"type": "path", "path": valid_text(path)}, "access": access}
