"""Applying what a client asks for to a thread's settings."""

import os

from msgspec.structs import asdict, replace

from moorage.config.load import Config
from moorage.config.models.choice import Choice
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
    values |= _of_mode(change, config)
    if change.mode == "plan":
        change = replace(change, effort=None)
    provider, model, effort = _model_choice(settings, change, config)
    return config.held(replace(settings, **values | {"provider": provider, "model": model, "effort": effort}))


def with_model(settings: ThreadSettings, model: str, provider: str | None, config: Config) -> ThreadSettings:
    """Returns the settings with another model, and with the provider and effort that go with it."""
    provider, model, effort = _model_choice(settings, SettingsChange(model=model, provider=provider), config)
    return replace(settings, provider=provider, model=model, effort=effort)


def _of_mode(change: SettingsChange, config: Config) -> dict[str, str | None]:
    """An effort that comes together with plan mode is only that mode's. One that comes alone holds in either."""
    if change.mode is None:
        return {"plan_effort": None} if change.effort else {}
    effort = change.effort or config.plan_effort if change.mode == "plan" else None
    return {"mode_instructions": change.mode_instructions or "", "plan_effort": effort}


def _model_choice(settings: ThreadSettings, change: SettingsChange, config: Config) -> Choice:
    """A model that is named alone decides the provider. Another provider inherits neither the model nor the effort."""
    provider, model, effort = change.provider or settings.provider, change.model or settings.model, settings.effort
    if not change.provider and model != settings.model:
        provider, model, _ = config.models.chosen(model, provider)
    if provider != settings.provider:
        config.provider(provider)  # raises if there is none, or an administrator does not allow it
        usual = config.models.usual(provider)
        model, effort = model if change.model else usual.model, usual.effort
        if not model:
            raise InvalidInputError(f"No model is configured for provider '{provider}'. Name one together with it.")
    return Choice(provider, model, effort if change.effort is None else change.effort)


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
