"""Which sandbox a mode or a permission profile stands for, and what a thread keeps of its earlier one."""

from contextlib import suppress
from typing import TYPE_CHECKING, get_args

from msgspec.structs import replace

from moorage.config.table import Table
from moorage.domain.errors import ConfigError, InvalidInputError
from moorage.domain.permissions import BUILT_IN, under, with_denies_of
from moorage.domain.settings import Sandbox, SandboxMode

if TYPE_CHECKING:
    from moorage.config.permissions.reading import Profile

DEFAULT_KEY = "default_permissions"
_MODES: tuple[SandboxMode, ...] = get_args(SandboxMode)


class Permissions:
    """One configuration's sandboxes. Making one raises ConfigError if the default profile has a fault."""

    def __init__(self, root: Table, workspace_write: Sandbox) -> None:
        self._root, self._workspace_write = root, workspace_write
        self._read_before: dict[str, Profile] = {}
        self._configured: Sandbox | None = None
        """The profile of `default_permissions`, if the user has defined it."""
        self.unenforced: list[str] = []
        mode, name = root.choice("sandbox_mode", _MODES, "workspace-write"), root.text(DEFAULT_KEY)
        if name and name not in BUILT_IN:
            if name not in self.names():
                raise root.error(DEFAULT_KEY, f"is {name[:100]!r}, but must be one of: {', '.join(self.names())}.")
            self._configured, self.unenforced = self._read(name)
        # The stronger layer decides between the two keys, and within one layer the stricter key does.
        lead = root.rank(DEFAULT_KEY) - root.rank("sandbox_mode")
        if name and lead >= 0:
            profile = self._configured or Sandbox(BUILT_IN[name], profile=name)
            if lead or _MODES.index(profile.mode) <= _MODES.index(mode):
                self.default = self._without_excluded(profile)
                if self.default.mode == "workspace-write":
                    self._workspace_write = replace(self.default, profile=None, extends=None)
                return
        self.default = self.of_mode(mode)

    def names(self) -> list[str]:
        return list(dict.fromkeys([*BUILT_IN, *sorted(self._root.table("permissions").values)]))

    def description(self, name: str) -> str | None:
        with suppress(ConfigError):
            return self._root.table("permissions").table(name).text("description")
        return None

    def of_mode(self, mode: SandboxMode) -> Sandbox:
        sandbox = self._workspace_write if mode == "workspace-write" else Sandbox(mode)
        return under(sandbox, self._configured) if self._configured else sandbox

    def of_profile(self, name: str) -> Sandbox:
        """The sandbox of a profile that a client asks for. Raises InvalidInputError or ConfigError."""
        if name in BUILT_IN:
            return replace(self.of_mode(BUILT_IN[name]), profile=name)
        if name not in self.names():
            known = ", ".join(self.names())
            raise InvalidInputError(f"there is no permission profile {name[:100]!r}; use one of: {known}")
        sandbox, unenforced = self._read(name)
        if unenforced:
            raise InvalidInputError(f"The permission profile {name!r} cannot be enforced. {' '.join(unenforced)}")
        is_default = self._configured and self._configured.profile == name
        return replace(sandbox, chosen_profile=None if is_default else name)

    def chosen(self, name: str, earlier: Sandbox) -> Sandbox:
        """The sandbox after a client has chosen a profile. Only one that the user has defined lifts earlier denies."""
        sandbox = self.of_profile(name)
        return self.held(sandbox, earlier) if name in BUILT_IN else sandbox

    def held(self, wanted: Sandbox, earlier: Sandbox) -> Sandbox:
        """`wanted`, held to the thread's profile as that is now defined, and to all that `earlier` denies."""
        chosen, is_profile = earlier.chosen_profile, wanted.profile and wanted.profile not in BUILT_IN
        configured = None if chosen else self._configured
        if not (chosen or configured or earlier.paths or earlier.hosts):
            return wanted
        if not is_profile:
            wanted = under(wanted, self._as_defined(chosen) or configured or earlier)
        elif now := self._as_defined(wanted.profile):
            wanted = _following(wanted, now)
        if configured:
            wanted = with_denies_of(wanted, configured)
        return replace(with_denies_of(wanted, earlier), chosen_profile=chosen)

    def _as_defined(self, name: str | None) -> Sandbox | None:
        """A stored thread's profile, or None if it is gone. Raises as `of_profile` does."""
        if self._configured and self._configured.profile == name:
            return self._configured
        return self.of_profile(name) if name and name in self.names() else None

    def _read(self, name: str) -> "Profile":
        from moorage.config.permissions.reading import read_profile  # only a profile needs it

        if name not in self._read_before:
            profile = read_profile(self._root.table("permissions"), name)
            self._read_before[name] = profile._replace(sandbox=self._without_excluded(profile.sandbox))
        return self._read_before[name]

    def _without_excluded(self, sandbox: Sandbox) -> Sandbox:
        """Applies the two keys of [sandbox_workspace_write] that can only take something from a profile."""
        if sandbox.mode != "workspace-write":
            return sandbox
        return replace(
            sandbox,
            exclude_slash_tmp=sandbox.exclude_slash_tmp or self._workspace_write.exclude_slash_tmp,
            exclude_tmpdir_env_var=sandbox.exclude_tmpdir_env_var or self._workspace_write.exclude_tmpdir_env_var,
        )


def _following(stored: Sandbox, now: Sandbox) -> Sandbox:
    """A thread's profile as it is now defined, with no wider mode, roots or network than the thread had."""
    if stored.mode == "read-only" and now.mode != stored.mode:
        return under(stored, now)
    dropped = set(stored.workspace_roots) - set(now.workspace_roots)
    return replace(
        now,
        writable_roots=tuple(root for root in stored.writable_roots if root not in dropped),
        network_access=stored.network_access and now.network_access,
        exclude_slash_tmp=stored.exclude_slash_tmp or now.exclude_slash_tmp,
        exclude_tmpdir_env_var=stored.exclude_tmpdir_env_var or now.exclude_tmpdir_env_var,
    )
