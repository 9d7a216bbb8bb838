"""The [skills] table. A fault there costs only its own entry."""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from moorage.config.layers import Layer
from moorage.config.table import Table
from moorage.domain.errors import ConfigError
from moorage.domain.settings import ClientContext


class SkillSwitches:
    """The entries of [[skills.config]]. Those of all layers count, and the last that names a skill decides."""

    def __init__(self, layers: list[Layer], client: ClientContext) -> None:
        self._entries = [entry for layer in layers for entry in switches_in(layer.values)]
        self._client = client

    def allows(self, name: str | None, path: str | None) -> bool:
        real = path and os.path.realpath(path)
        names = {name, real, path and os.path.realpath(os.path.dirname(path))}
        return next((is_on for target, is_on in reversed(self._targets) if target in names), True)

    @cached_property
    def _targets(self) -> list[tuple[str, bool]]:
        targets = []
        for entry in self._entries:
            with suppress(ValueError):  # a NUL
                path = "path" in entry and os.path.realpath(_located(str(entry["path"]), self._client))
                targets.append((path or str(entry.get("name", "")), str(entry.get("enabled")).lower() != "false"))
        return targets


def switches_in(values: dict[str, Any]) -> list[dict[str, Any]]:
    skills = values.get("skills")
    entries = skills.get("config") if isinstance(skills, dict) else None
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def extra_roots(root: Table, client: ClientContext, warnings: list[str]) -> list[Path]:
    try:
        return [_located(each, client) for each in root.table("skills").texts("extra_roots")]
    except ConfigError as error:
        warnings.append(f"{error} Until then it is ignored.")
        return []


def _located(written: str, client: ClientContext) -> Path:
    if written == "~" or written.startswith("~/"):
        written = (client.env.get("HOME") or os.path.expanduser("~")) + written[1:]
    return Path(client.cwd, written)
