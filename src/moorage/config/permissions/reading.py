"""Reading one of the tables below `permissions` into a sandbox."""

import math
import os
import re
from typing import NamedTuple

from msgspec.structs import replace

from moorage.config.keys import nearest
from moorage.config.table import Table
from moorage.domain.permissions import BUILT_IN, MINIMAL, TMPDIR, WORKSPACE_ROOTS
from moorage.domain.settings import Access, Sandbox

_PLACES = {
    ":root": "/",
    ":slash_tmp": "/tmp",
    ":project_roots": WORKSPACE_ROOTS,
    **{name: name for name in (WORKSPACE_ROOTS, TMPDIR, MINIMAL)},
}
_MODE_OPENS = (WORKSPACE_ROOTS, "/tmp", TMPDIR)
_PARENTS: dict[str, dict[str, Access]] = {
    ":read-only": {"/": "read"},
    ":workspace": {"/": "read", WORKSPACE_ROOTS: "write", "/tmp": "write", TMPDIR: "write"},
}
_MOST_PARENTS, _MOST_PATHS, _MOST_ALTERNATIVES, _MOST_NAMED = 32, 1000, 256, 10
"""A repository can bring a profile, so the work that one makes has bounds."""
_DEPTH = "glob_scan_max_depth"
_KEYS = frozenset({"description", "extends", "filesystem", "network", "workspace_roots"})
_NETWORK_KEYS = frozenset(
    {"enabled", "domains", "mode", "allow_upstream_proxy", "mitm"}
    # These open what moorage keeps closed, or say where Codex's own proxy listens.
    | {"allow_local_binding", "unix_sockets", "proxy_url", "socks_url", "enable_socks5", "enable_socks5_udp"}
    | {"dangerously_allow_all_unix_sockets", "dangerously_allow_non_loopback_proxy", "transparent_tcp"}
)
_STRENGTH = ("read", "write", "deny")
"""Where two keys of one profile name the same path, the later of these wins."""


class Profile(NamedTuple):
    """One permission profile, with all that it inherits."""

    sandbox: Sandbox
    unenforced: list[str]
    """Sentences that each name a restriction which moorage cannot enforce."""


def read_profile(profiles: Table, name: str) -> Profile:
    """Reads a profile that `profiles` has. Raises ConfigError."""
    parent, lineage = _lineage(profiles, name)
    paths: dict[str, Access] = {"/": "deny", **_PARENTS.get(parent, {})}
    roots: dict[str, bool] = {}
    unenforced: list[str] = []
    depth = None
    for table in lineage:
        unenforced += _unknown_keys(table, _KEYS)
        files, listed = table.table("filesystem"), table.table("workspace_roots")
        paths |= _paths(files, unenforced)
        roots |= {_checked(listed, root): listed.flag(root, True) for root in listed.values}
        if _DEPTH in files:
            depth = max(1, int(files.number(_DEPTH, 8, zero_allowed=False)))
    if len(paths) + len(roots) > _MOST_PATHS:
        raise profiles.error(name, f"has over {_MOST_PATHS} paths. Join them with globs.")
    is_open, hosts = _network([table.table("network") for table in lineage], unenforced)
    sandbox = Sandbox(
        "read-only",
        network_access=is_open,
        hosts=hosts,
        workspace_roots=tuple(root for root, is_on in roots.items() if is_on),
        scan_depth=depth,
        profile=name,
        extends=lineage[-1].text("extends"),
    )
    if paths.get(WORKSPACE_ROOTS, paths["/"]) == "write":
        sandbox = replace(
            sandbox,
            mode="workspace-write",
            writable_roots=sandbox.workspace_roots,
            exclude_slash_tmp=paths.get("/tmp") != "write",
            exclude_tmpdir_env_var=paths.get(TMPDIR) != "write",
        )
        # The mode makes these writable, so that a change of mode or a client's own policy takes that away again.
        paths |= {place: "read" for place in _MODE_OPENS if paths.get(place) == "write"}
    return Profile(replace(sandbox, paths=tuple(each for each in paths.items() if each != ("/", "read"))), unenforced)


def _lineage(profiles: Table, name: str) -> tuple[str, list[Table]]:
    """The built-in profile that `name` starts from, if any, and the tables that make it up, parents first."""
    if name.startswith(":"):
        raise profiles.error(name, "has a name that is kept for built-in profiles. Remove its colon.")
    names = [name]
    while (parent := (table := profiles.table(names[0])).text("extends") or "") and parent not in _PARENTS:
        if parent in names:
            raise table.error("extends", f"closes a circle of profiles: {', '.join(names)}. Remove it from one.")
        if len(names) > _MOST_PARENTS:
            raise table.error("extends", f"makes a chain of over {_MOST_PARENTS} profiles. Shorten it.")
        if parent in BUILT_IN or parent not in profiles:
            others = [*_PARENTS, *(each for each in profiles.values if each not in names)]
            raise table.error("extends", f"is {parent[:100]!r}, but must be one of: {', '.join(others)}.")
        names.insert(0, parent)
    return parent, [profiles.table(each) for each in names]


def _paths(files: Table, unenforced: list[str]) -> dict[str, Access]:
    found: list[tuple[str, Access]] = []
    for key, value in files.values.items():
        if key == _DEPTH:
            continue
        if key.startswith(":") and key not in _PLACES:
            if value != "write":
                unenforced.append(f"{files.where(key)} is no place that moorage knows. Write its path.")
            continue
        top = _PLACES.get(key) or _checked(files, key)
        if key not in _PLACES and not (key.startswith(("/", "~/")) or key == "~"):
            raise files.error(key, f'must begin with / or ~/. Put a path in the workspace below "{WORKSPACE_ROOTS}".')
        if not isinstance(value, dict):
            found.append((_normal(top), _access(files, key)))
            continue
        if top == MINIMAL:
            raise files.error(key, 'has no paths below it. Set it to "read".')
        for below in (table := files.table(key)).values:
            if not _checked(table, below) or below.startswith(("/", "~/")) or ".." in below.split("/"):
                raise table.error(below, 'must be "." or a relative path without "..". Give others a key of their own.')
            found.append((_normal(f"{top}/{below}"), _access(table, below)))
    return dict(sorted(found, key=lambda each: _STRENGTH.index(each[1])))


def _normal(path: str) -> str:
    """Gives a path one spelling. A directory's rule covers all below it, so a last `/**` adds nothing."""
    top, _, below = path.partition("/")
    if top and os.path.normpath(below).startswith(".."):
        return path
    below = os.path.normpath(f"/{below.lstrip('/')}").removesuffix("/**")
    return top + below.rstrip("/") or "/"


def _checked(table: Table, path: str) -> str:
    if "\0" in path:
        raise table.error(None, "has a path with a NUL in it. Remove that.")
    if math.prod(each.count(",") + 1 for each in re.split("[{}]", path)) > _MOST_ALTERNATIVES or path.count("{") > 16:
        raise table.error(None, f"has a path with too many alternatives: {path[:60]!r}. Split it.")
    return path


def _access(table: Table, key: str) -> Access:
    access: Access = "deny" if table.values[key] == "none" else table.choice(key, _STRENGTH, "deny")
    return access


def _network(lineage: list[Table], unenforced: list[str]) -> tuple[bool, tuple[tuple[str, bool], ...]]:
    """Whether commands get the machine's network, and the hosts for those that do not."""
    deciding = {key: table for table in lineage for key in table.values}
    hosts: dict[str, bool] = {}
    for table in lineage:
        unenforced += _unknown_keys(table, _NETWORK_KEYS)
        domains, own = table.table("domains"), dict[str, bool]()
        for pattern in domains.values:
            host = pattern.strip().lower().rstrip(".")
            own[host] = domains.choice(pattern, ("allow", "deny"), "deny") == "allow" and own.get(host, True)
        hosts |= own
    if not ("enabled" in deciding and deciding["enabled"].flag("enabled", False)):
        return False, tuple(each for each in hosts.items() if not each[1])
    if (said := deciding.get("mode")) and said.choice("mode", ("full", "limited"), "full") == "limited":
        unenforced.append(f"{said.where('mode')} limits the methods of requests, which moorage cannot see inside TLS.")
    if (said := deciding.get("mitm")) and said.values["mitm"]:
        unenforced.append(f"{said.where('mitm')} needs a proxy that opens TLS, which moorage's never does.")
    if (said := deciding.get(key := "allow_upstream_proxy")) and not said.flag(key, True):
        unenforced.append(f"{said.where(key)} forbids your own proxy, which moorage uses whenever one is set.")
    return "domains" not in deciding, tuple(hosts.items())


def _unknown_keys(table: Table, known: frozenset[str]) -> list[str]:
    return [
        f"{table.where(key)} is not a known key, and may be a restriction. "
        + (f"Did you mean `{guess}`?" if (guess := nearest(key, known, 0.7)) else "Remove it.")
        for key in [key for key in table.values if key not in known][:_MOST_NAMED]
    ]
