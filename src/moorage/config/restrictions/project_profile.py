"""The permission profile that a project's settings choose, as far as it closes something."""

from collections.abc import Iterator

from msgspec.structs import replace

from moorage.config.permissions.choice import DEFAULT_KEY, Permissions
from moorage.config.table import Table
from moorage.domain.errors import InvalidInputError
from moorage.domain.permissions import TMPDIR, WORKSPACE_ROOTS, under, with_denies_of
from moorage.domain.settings import Sandbox

_OPENED_BY_THE_MODE = (WORKSPACE_ROOTS, "/tmp", TMPDIR)


def project_profile(file: Table, defined: Table) -> Sandbox:
    """Reads the profile that `file` names. `defined` has the user's and the project's. Raises ConfigError."""
    try:
        return Permissions(defined, Sandbox("workspace-write")).of_profile(file.text(DEFAULT_KEY) or "")
    except InvalidInputError as error:
        raise file.error(DEFAULT_KEY, f"cannot be used: {error}") from None


def with_closed_paths(profile: Sandbox, sandbox: Sandbox) -> Sandbox:
    """Adds what a project's profile denies, or leaves only to be read. Nothing that it opens counts."""
    if profile.mode == "danger-full-access":
        return sandbox
    closed = under(Sandbox("read-only"), replace(profile, workspace_roots=()))
    if any(access == "deny" for _, access in sandbox.paths):  # a path that the project names could lie in such a one
        closed = replace(closed, paths=tuple(each for each in closed.paths if each[1] == "deny"))
    else:
        kept = {path: access for path, access in profile.paths if access == "read"}
        sandbox = replace(sandbox, paths=tuple((dict(sandbox.paths) | kept).items()))
    return with_denies_of(sandbox, closed)


def narrowed_by_profile(profile: Sandbox, sandbox: Sandbox) -> Sandbox:
    """Takes from a sandbox the paths, the network and the temporary folders that a project's profile closes."""
    if profile.mode == "danger-full-access":
        return sandbox
    return replace(
        with_closed_paths(profile, sandbox),
        network_access=sandbox.network_access and profile.network_access,
        exclude_slash_tmp=sandbox.exclude_slash_tmp or profile.exclude_slash_tmp,
        exclude_tmpdir_env_var=sandbox.exclude_tmpdir_env_var or profile.exclude_tmpdir_env_var,
    )


def clashes(profile: Sandbox, file: Table, users: Sandbox) -> Iterator[str]:
    """Yields a sentence if a part of the profile has to be left out, so that it opens nothing of the user's."""
    added = [each for each in profile.paths if each not in users.paths]
    if users.paths and any(access == "read" and path not in _OPENED_BY_THE_MODE for path, access in added):
        where = file.where(DEFAULT_KEY if DEFAULT_KEY in file else "permissions")
        yield f"{where} has paths to be read, which moorage cannot join with your own profile."
