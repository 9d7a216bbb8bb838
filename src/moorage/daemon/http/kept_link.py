"""What is stored of the command that made a link, so that the link's restrictions outlive the daemon."""

import re

import msgspec
from msgspec.structs import replace

from moorage.domain.settings import ClientContext

_FIND_CONFIG = ("HOME", "CODEX_HOME")
_NEVER_SECRET = re.compile(
    r"""approval_policy | approvals_reviewer | builtin_tools | default_permissions | editor_tools_approval_mode
    | model | model_provider | model_reasoning_effort | model_verbosity | on_disconnect | profile | service_tier
    | sandbox_backend | sandbox_mode | sandbox_workspace_write(\.\w+)? | web_search
    | permissions\.[\w-]+\.(extends | filesystem.* | workspace_roots.* | network\.domains.*)
    | shell_environment_policy\.(exclude | filters | include_only | inherit)
    | mcp_servers\.[\w-]+\.(default_tools_approval_mode | disabled_tools | enabled_tools | tools\.[\w-]+\.approval_mode)
    """,
    re.VERBOSE,
)


class KeptLink(msgspec.Struct):
    """All that decides which configuration a link's threads have. It holds no secret."""

    cwd: str
    env: dict[str, str]
    umask: int
    profile: str | None
    overrides: tuple[tuple[str, object], ...]

    def restored(self, absent: ClientContext) -> ClientContext:
        env = {name: value for name, value in absent.env.items() if name not in _FIND_CONFIG} | self.env
        return replace(absent, cwd=self.cwd, env=env, umask=self.umask, profile=self.profile, overrides=self.overrides)


def unkept_keys(client: ClientContext) -> list[str]:
    """Names the overrides that may hold a secret."""
    return [key for key, value in client.overrides if not _can_be_kept(key, value)]


def kept(client: ClientContext) -> KeptLink | None:
    """Gives None unless all of it can be stored, since whatever is left out might be a restriction."""
    env = {name: client.env[name] for name in _FIND_CONFIG if name in client.env}
    link = KeptLink(client.cwd, env, client.umask, client.profile, client.overrides)
    try:
        msgspec.json.encode(link)
    except UnicodeError:
        return None
    return None if unkept_keys(client) else link


def _can_be_kept(key: str, value: object) -> bool:
    if _NEVER_SECRET.fullmatch(key) or isinstance(value, bool) or (isinstance(value, int | float) and "." not in key):
        return True
    return isinstance(value, dict) and all(_can_be_kept(f"{key}.{name}", each) for name, each in value.items())
