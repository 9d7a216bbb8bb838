"""The list of clients that show approvals to a person. Others may accept them unseen."""

from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Literal

from msgspec import Struct, convert

from moorage.config import toml
from moorage.domain.errors import ConfigError
from moorage.files.text import read_text_head

_FILE = "known_clients.toml"
_MOST_BYTES = 1 << 20


class _Known(Struct, frozen=True, forbid_unknown_fields=True):
    """An entry of known_clients.toml, whose first lines explain the fields."""

    names: tuple[str, ...] = ()
    variable: str = ""
    capabilities: dict[Literal["experimentalApi", "requestAttestation"], bool] = {}


def shows_approvals(home: Path, name: str, variables: Collection[str], capabilities: Mapping[str, object]) -> bool:
    """Tells whether a client is on the list. Raises ConfigError if the user's own part of that cannot be read."""
    return any(
        each != _Known()
        and (not each.names or name in each.names)
        and (not each.variable or each.variable in variables)
        and all(capabilities.get(key) is value for key, value in each.capabilities.items())
        for each in (_shipped() | _read(home / _FILE)).values()
    )


@cache
def _shipped() -> dict[str, _Known]:
    return _read(Path(__file__).with_name(_FILE))


def _read(path: Path) -> dict[str, _Known]:
    try:
        text = read_text_head(path, _MOST_BYTES, lambda _: True) if path.exists() else ""
        return convert(toml.loads(text), dict[str, _Known])
    except (OSError, ValueError, RecursionError) as error:
        fix = 'Until it is corrected, no client is asked under auto_review. An entry is [any] with names = ["NAME"].'
        raise ConfigError(f"{path} cannot be used: {error}. {fix}") from None
