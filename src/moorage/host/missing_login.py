"""Telling a missing login from other reasons why a turn could not run."""

from collections.abc import Mapping
from pathlib import Path

from moorage.config.load import Config
from moorage.domain.errors import ConfigError
from moorage.domain.settings import ThreadSettings
from moorage.host.thread.thread import Thread
from moorage.providers.factory import lack_of_key


def missing_login(config: Config, settings: ThreadSettings, env: Mapping[str, str], home: Path) -> str | None:
    """What to tell the user, if `moorage login` is what a turn with these settings needs."""
    try:
        definition = config.provider(settings.provider)
    except ConfigError:
        return None
    return lack_of_key(definition, settings.model, env, home)


def missing_in(thread: Thread, home: Path) -> str | None:
    """The same for a thread's next turn, which may use the key of another of its clients."""
    settings = thread.keys.with_model(thread.state.settings, thread.client)
    try:
        access = thread.keys.access(settings.provider, thread.config, thread.client)
    except ConfigError:
        return None
    return lack_of_key(access.definition, settings.model, access.env, home)
