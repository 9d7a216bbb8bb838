"""Which of a client's variables its commands get: [shell_environment_policy]."""

from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase

from moorage.config.table import Table

_CORE = ("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TEMP", "TMP", "TMPDIR", "USER")
_LOOK_SECRET = ("*KEY*", "*SECRET*", "*TOKEN*")


def command_env(policy: Table, client_env: Mapping[str, str], model_keys: Collection[str]) -> dict[str, str]:
    """Builds the environment of a thread's commands. It never inherits the variables in `model_keys`."""
    inherit = policy.choice("inherit", ("all", "core", "none"), "all")
    excluded = (*policy.texts("exclude"), *(() if policy.flag("ignore_default_excludes", True) else _LOOK_SECRET))
    env = {
        name: value
        for name, value in client_env.items()
        if (inherit == "all" or (inherit == "core" and name in _CORE))
        and name not in model_keys
        and not _matches(name, excluded)
    } | policy.mapping("set")
    only = policy.texts("include_only")
    return {name: value for name, value in env.items() if _matches(name, only)} if only else env


def _matches(name: str, patterns: Collection[str]) -> bool:
    return any(fnmatchcase(name.upper(), pattern.upper()) for pattern in patterns)
