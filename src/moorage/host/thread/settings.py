"""Applying what a client asks for to a thread's settings."""

import os

from msgspec.structs import asdict, replace

from moorage.config.load import Config
from moorage.domain.errors import InvalidInputError
from moorage.domain.permissions import with_denies_of
from moorage.domain.settings import SettingsChange, ThreadSettings
from moorage.wire.codec import valid_text


def first(change: SettingsChange, config: Config, client_cwd: str) -> ThreadSettings:
    """Returns the settings of a new thread."""
    defaults = config.moved(config.defaults, workspace(client_cwd, change.cwd or ""))
    return changed(defaults, replace(change, cwd=None), config, client_cwd)


def changed(settings: ThreadSettings, change: SettingsChange, config: Config, client_cwd: str) -> ThreadSettings:
    """Returns the settings with a client's change applied. Relative paths start from `client_cwd`.

    Raises InvalidInputError for a policy that an administrator does not allow.
    """
    config.requirements.bounds.check(change)
    values = {name: value for name, value in asdict(change).items() if value is not None and name != "cwd"}
    if change.cwd is not None and (cwd := workspace(client_cwd, change.cwd)) != settings.cwd:
        settings = config.moved(settings, cwd)
    project, wanted = config.project(settings.cwd), change.sandbox
    if name := values.pop("profile", None):
        config.requirements.access.check(name)
        chosen = config.permissions.chosen(name, settings.sandbox)
        config.requirements.bounds.check(SettingsChange(sandbox=chosen))
        values["sandbox"] = project.narrowed(chosen)
    elif isinstance(wanted, str):
        values["sandbox"] = config.permissions.held(project.narrowed(config.sandbox(wanted)), settings.sandbox)
    elif wanted:
        values["sandbox"] = with_denies_of(config.permissions.held(wanted, settings.sandbox), wanted)
    if change.edit_policy == "default":
        values["edit_policy"] = None
    return config.held(replace(settings, **values))


def workspace(client_cwd: str, path: str) -> str:
    """Resolves the directory that a client names. Raises InvalidInputError if it cannot be used."""
    path = os.path.normpath(os.path.join(client_cwd, path))
    if valid_text(path) != path:
        raise InvalidInputError(
            f"The name of {valid_text(path)} is not UTF-8. Rename it, or work through a link to it."
        )
    if not os.path.isabs(path) or not os.path.isdir(path):
        raise InvalidInputError(f"The workspace {path[:500]} is not a directory. Create it, or give another as cwd.")
    return path
