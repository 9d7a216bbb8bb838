"""What an administrator requires of every sandbox: the paths that it hides, its hosts, and its permission profile."""

import os
import re
from collections.abc import Iterator

from msgspec.structs import replace

from moorage.config.permissions.choice import DEFAULT_KEY, Permissions
from moorage.config.restrictions.unenforced import cannot_enforce
from moorage.config.table import Table
from moorage.domain.bounds import SANDBOX_MODES
from moorage.domain.errors import ConfigError, InvalidInputError
from moorage.domain.permissions import BUILT_IN, under, with_denies_of
from moorage.domain.settings import Access, Sandbox, SandboxMode

PROFILE_LIST = "allowed_permission_profiles"
RESERVED = ("filesystem", "network")
"""The tables below `permissions` that are no profiles."""
NETWORK_TABLES = ("experimental_network", "network_proxy")

_PROFILE_OF = {mode: name for name, mode in BUILT_IN.items()}
_NETWORK_KEYS = """allowed_domains denied_domains domains enabled allow_local_binding allow_unix_sockets unix_sockets
dangerously_allow_all_unix_sockets dangerously_allow_non_loopback_proxy http_port socks_port transparent_tcp"""
"""The first four are obeyed. The others open what moorage keeps closed, or are about Codex's own proxy."""
_NO_RESTRICTION = {"allow_upstream_proxy": True, "managed_allowed_domains_only": False}


class RequiredAccess:
    """Reads these requirements from their merged table. Making one raises ConfigError if they are malformed."""

    def __init__(self, root: Table) -> None:
        self._root, permissions = root, root.table("permissions")
        self._files = permissions.table("filesystem")
        self._networks = [permissions.table("network"), *map(root.table, NETWORK_TABLES)]
        self._denied = [_absolute(self._files, path) for path in self._files.texts("deny_read")]
        self._hosts = _hosts(self._networks)
        self._needs_proxy = any(table.flag("enabled", False) for table in self._networks)
        listed = root.table(PROFILE_LIST)
        self.profiles = [name for name in listed.values if listed.flag(name, False)] if PROFILE_LIST in root else None
        """The names of the allowed profiles, or None if all are."""

    def unenforced(self) -> Iterator[str]:
        yield from (cannot_enforce(self._files, key) for key in self._files.values if key != "deny_read")
        for table in self._networks:
            for key, value in table.values.items():
                if key not in _NETWORK_KEYS.split() and value != _NO_RESTRICTION.get(key, []):
                    yield cannot_enforce(table, key)

    def keep_usable(self, permissions: Permissions) -> set[SandboxMode]:
        """Drops the allowed profiles that cannot be used, and gives the modes of the others. Raises ConfigError."""
        usable, faults = {}, []
        for name in self.profiles or ():
            try:
                usable[name] = permissions.of_profile(name).mode
            except (ConfigError, InvalidInputError) as error:
                faults.append(str(error))
        if not usable:
            why = " ".join(faults) or "Ask your administrator to set one to true."
            raise self._root.error(PROFILE_LIST, f"allows no profile that can be used. {why}")
        self.profiles = list(usable)
        return set(usable.values())

    def check(self, profile: str) -> None:
        """Raises InvalidInputError if a client may not choose this profile."""
        if self.profiles is not None and profile not in self.profiles:
            raise InvalidInputError(
                f"The permission profile {profile[:100]!r} is not allowed by {self._root.origin(PROFILE_LIST)}. "
                f"Choose one of: {', '.join(self.profiles)}."
            )

    def as_allowed_profile(self, sandbox: Sandbox, permissions: Permissions) -> Sandbox:
        """Puts an allowed profile in the place of any other sandbox: the thread's, or else a default one."""
        if self.profiles is None or sandbox.profile in self.profiles:
            return sandbox
        if _PROFILE_OF[sandbox.mode] in self.profiles:
            # A mode alone is that built-in profile, so nothing may open more than that does.
            closed = under(Sandbox("read-only"), sandbox)
            return replace(sandbox, writable_roots=(), network_access=False, paths=closed.paths, hosts=closed.hosts)
        usual = (sandbox.chosen_profile, permissions.default.profile, self._root.text(DEFAULT_KEY))
        usual_first = (*usual, ":workspace", ":read-only", *self.profiles)
        default = permissions.of_profile(next(name for name in usual_first if name in self.profiles))
        if SANDBOX_MODES.index(default.mode) > SANDBOX_MODES.index(sandbox.mode):
            default = replace(under(Sandbox(sandbox.mode), default), chosen_profile=default.chosen_profile)
        return with_denies_of(
            default, replace(sandbox, paths=tuple(each for each in sandbox.paths if each[1] == "deny"))
        )

    def applied(self, sandbox: Sandbox) -> Sandbox:
        """Adds the required paths and hosts. An allowed host counts only in place of an open network."""
        if self._hosts or self._needs_proxy:
            allowed = {host: True for host in self._hosts if sandbox.network_access}
            denied = {host: False for host, is_allowed in self._hosts.items() if not is_allowed}
            hosts = tuple((allowed | dict(sandbox.hosts) | denied).items())
            sandbox = replace(sandbox, hosts=hosts, network_access=sandbox.network_access and not self._needs_proxy)
        if not self._denied:
            return sandbox
        # A profile can open a path inside one that is denied, but not inside what a glob denies.
        is_opening = any(access != "deny" for _, access in sandbox.paths)
        paths: dict[str, Access] = dict.fromkeys([*self._denied, *map(_as_glob, self._denied * is_opening)], "deny")
        return replace(sandbox, paths=tuple((dict(sandbox.paths) | paths).items()), scan_depth=None)


def _absolute(files: Table, path: str) -> str:
    """Spells a path as a profile does. A relative one starts from the file that has it."""
    folder = "" if path == "~" or path.startswith("~/") else os.path.dirname(files.origin("deny_read"))
    return os.path.normpath(os.path.join(folder, path)).removesuffix("/**") or "/"


def _as_glob(path: str) -> str:
    """Writes a path as a glob that matches only that path."""
    if path in ("/", "~") or re.search(r"[*?\[{]", path):
        return path
    escape = "" if path[-1].isalnum() else "\\"
    return f"{path[:-1]}[{escape}{path[-1]}]"


def _hosts(networks: list[Table]) -> dict[str, bool]:
    """Gives each pattern of hosts with True if it is allowed. Deny wins."""
    found = [(host, True) for table in networks for host in table.texts("allowed_domains")]
    found += [(host, False) for table in networks for host in table.texts("denied_domains")]
    for domains in (table.table("domains") for table in networks):
        found += [(host, domains.choice(host, ("allow", "deny"), "deny") == "allow") for host in domains.values]
    return {host.strip().lower().rstrip("."): allows for host, allows in sorted(found, key=lambda each: not each[1])}
