"""The configuration, for a command that reads it without the daemon."""

import os
from argparse import Namespace
from pathlib import Path
from typing import Any

from moorage.config.layers import OVERRIDES, merge, parse_override
from moorage.config.load import Config
from moorage.domain.errors import ConfigError
from moorage.domain.settings import ClientContext, ServerDefinition
from moorage.home import find_home


def read_config(options: Namespace) -> Config:
    """Loads the configuration for this directory and environment, with the command line's profile and overrides."""
    overrides = tuple(map(parse_override, options.overrides))
    client = ClientContext(cwd=os.getcwd(), env=dict(os.environ), profile=options.profile, overrides=overrides)
    return Config(Path(find_home()), client)


def named_settings(config: Config, profile: str | None) -> dict[str, Any]:
    """Returns the settings that the command line names, by an override or by a profile."""
    return merge(layer.values for layer in config.layers if layer.origin == OVERRIDES or (profile and layer.profile))


def check_usable(server: ServerDefinition) -> None:
    """Raises ConfigError if the server is disabled, or its entry has a problem."""
    if server.problem:
        raise ConfigError(server.problem)
    if not server.enabled:
        raise ConfigError(f"MCP server '{server.name}' is disabled. Remove `enabled = false` in {server.origin}.")
