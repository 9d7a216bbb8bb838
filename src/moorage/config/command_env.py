"""Which of a client's variables its commands get: [shell_environment_policy]."""

from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase

from moorage.config.table import Table

_CORE = ("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TEMP", "TMP", "TMPDIR", "USER")
_LOOK_SECRET = ("*KEY*", "*SECRET*", "*TOKEN*")


def command_env(policy: Table, client_env: Mapping[str, str], model_keys: Collection[str]) -> dict[str, str]:
    """Builds the environment of a thread's commands. It never inherits the variables in `model_keys`."""
    inherited = {name: value for name, value in client_env.items() if name not in model_keys}
    return filtered(policy, inherited, policy.mapping("set"))


def filtered(policy: Table, env: Mapping[str, str], added: Mapping[str, str] | None = None) -> dict[str, str]:
    """Gives the variables that a policy leaves. Those in `added` are subject only to its lists of what to include."""
    inherit, filters = policy.choice("inherit", ("all", "core", "none"), "all"), _filters(policy.table("filters"))
    excluded = (*policy.texts("exclude"), *(() if policy.flag("ignore_default_excludes", True) else _LOOK_SECRET))
    excluded += tuple(pattern for pattern, action in filters.items() if action == "exclude")
    kept = {
        name: value
        for name, value in env.items()
        if (inherit == "all" or (inherit == "core" and name in _CORE)) and not _matches(name, excluded)
    } | dict(added or {})
    for only in (policy.texts("include_only"), [pattern for pattern, action in filters.items() if action == "include"]):
        if only:
            kept = {name: value for name, value in kept.items() if _matches(name, only)}
    return kept


def _filters(table: Table) -> dict[str, str]:
    """Gives each pattern's action. Of two that differ only in case, the stronger layer's counts, or else "exclude"."""
    actions = {pattern: table.choice(pattern, ("exclude", "include"), "") for pattern in table.values}
    in_order = sorted(actions, key=lambda pattern: (table.rank(pattern), actions[pattern] == "exclude"))
    return {pattern.upper(): actions[pattern] for pattern in in_order}


def _matches(name: str, patterns: Collection[str]) -> bool:
    return any(fnmatchcase(name.upper(), pattern.upper()) for pattern in patterns)
