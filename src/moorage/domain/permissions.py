"""What is left of a permission profile when a thread's sandbox changes. Above all, what was denied stays denied."""

from msgspec.structs import replace

from moorage.domain.settings import Access, Sandbox, SandboxMode

BUILT_IN: dict[str, SandboxMode] = {
    ":read-only": "read-only",
    ":workspace": "workspace-write",
    ":danger-full-access": "danger-full-access",
}
"""The profiles that are only other names for a mode."""

WORKSPACE_ROOTS, TMPDIR, MINIMAL = ":workspace_roots", ":tmpdir", ":minimal"


def denies(sandbox: Sandbox) -> bool:
    """Whether the sandbox denies a path or a host, so that no command of the model's may run unconfined."""
    return bool(_denied_paths(sandbox) or _denied_hosts(sandbox))


def confines(sandbox: Sandbox) -> bool:
    return sandbox.mode != "danger-full-access" or denies(sandbox)


def under(sandbox: Sandbox, profile: Sandbox) -> Sandbox:
    """The mode and roots of `sandbox`, with the paths and hosts of `profile`. Read-only gets none of its grants."""
    is_read_only = sandbox.mode == "read-only"
    return replace(
        sandbox,
        hosts=_denied_hosts(profile) if is_read_only else profile.hosts,
        paths=tuple((path, "read" if is_read_only and given == "write" else given) for path, given in profile.paths),
        workspace_roots=profile.workspace_roots,
        scan_depth=profile.scan_depth,
    )


def with_denies_of(sandbox: Sandbox, other: Sandbox) -> Sandbox:
    """Adds what `other` denies. What it opens inside such a path stays readable, unless `sandbox` denies that."""
    hosts = tuple((dict(sandbox.hosts) | dict(_denied_hosts(other))).items())
    own = _denied_paths(sandbox)
    if not (added := [path for path in _denied_paths(other) if path not in own]):
        return replace(sandbox, hosts=hosts)
    opened: dict[str, Access] = {
        path: "read" for path, _ in other.paths if _is_below(path, added) and not _is_below(path, own)
    }
    denied: dict[str, Access] = dict.fromkeys(added, "deny")
    depths = [each.scan_depth for each in (sandbox, other) if each.paths]
    return replace(
        sandbox,
        hosts=hosts,
        paths=tuple((opened | dict(sandbox.paths) | denied).items()),
        workspace_roots=tuple(dict.fromkeys(sandbox.workspace_roots + other.workspace_roots)),
        scan_depth=max(filter(None, depths)) if all(depths) else None,
    )


def in_mode(sandbox: Sandbox, mode: SandboxMode) -> Sandbox:
    """The sandbox for a review or an approved command. The roots stay, as `:workspace_roots` stands for them too."""
    return in_force(under(Sandbox(mode, sandbox.writable_roots if sandbox.paths else ()), sandbox))


def in_force(sandbox: Sandbox, folders: tuple[str, ...] = ()) -> Sandbox:
    """The sandbox as a turn gets it: its paths reach an editor's folders, and its hosts bound an open network."""
    if sandbox.paths and folders:
        sandbox = replace(sandbox, writable_roots=tuple(dict.fromkeys(sandbox.writable_roots + folders)))
    if not sandbox.hosts:
        return sandbox
    denied = _denied_hosts(sandbox)
    if sandbox.mode == "danger-full-access" or (sandbox.network_access and denied == sandbox.hosts):
        return replace(sandbox, network_access=False, hosts=(("*", True), *denied) if denied else ())
    return replace(sandbox, network_access=False)


def _denied_paths(sandbox: Sandbox) -> list[str]:
    return [path for path, given in sandbox.paths if given == "deny"]


def _denied_hosts(sandbox: Sandbox) -> tuple[tuple[str, bool], ...]:
    return tuple(each for each in sandbox.hosts if not each[1])


def _is_below(path: str, tops: list[str]) -> bool:
    return any(top == "/" or f"{path}/".startswith(f"{top}/") for top in tops)
