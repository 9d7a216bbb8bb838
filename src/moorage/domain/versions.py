"""The order of moorage's versions, and the version of Codex that it stands in for."""

import re

CODEX_VERSION = "0.177.3"
"""Clients read it from `userAgent` or `--version`, and hold back features from earlier versions."""


def is_newer(version: str, than: str) -> bool:
    return _numbers(version) > _numbers(than)


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", version)]
