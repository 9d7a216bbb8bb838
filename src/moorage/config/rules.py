"""What the user has said to always allow, for each project."""

from collections.abc import Callable
from hashlib import blake2b
from pathlib import Path
from typing import Literal

import msgspec

from moorage.config.jsonc import saved_json
from moorage.domain.errors import ConfigError
from moorage.files.atomic import rewrite
from moorage.wire.codec import decode, encode

FILE_NAME = "rules.json"


class Rule(msgspec.Struct, frozen=True, omit_defaults=True):
    """A command prefix, an MCP tool or a host. It is stored: add fields with defaults, and never rename one."""

    project: str
    prefix: tuple[str, ...] = ()
    then: Literal["anything", "operands", "nothing"] = "anything"
    """What may follow the prefix."""
    unconfined: bool = False
    server: str | None = None
    tool: str | None = None
    host: str | None = None

    @property
    def id(self) -> str:
        return blake2b(encode(self), digest_size=4).hexdigest()

    def covers(self, argv: tuple[str, ...]) -> bool:
        """Tells whether the rule allows a command."""
        if not self.prefix or argv[: len(self.prefix)] != self.prefix:
            return False
        rest = argv[len(self.prefix) :]
        if self.then == "operands":
            return not any(word.startswith("-") or "=" in word for word in rest)
        return self.then == "anything" or not rest


def read_rules(home: Path) -> list[Rule]:
    path = home / FILE_NAME
    try:
        return decode(saved_json(path.read_bytes()) or "[]", list[Rule])
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path} cannot be read, so no rule applies: {error}. Correct it, or delete it.") from None


def add_rule(home: Path, rule: Rule) -> None:
    change_rules(home, lambda rules: rules if rule in rules else [*rules, rule])


def change_rules(home: Path, change: Callable[[list[Rule]], list[Rule]]) -> None:
    """Rewrites the rules under a lock, and blocks meanwhile. A file that cannot be read is never rewritten."""
    rewrite(home / FILE_NAME, lambda: msgspec.json.format(encode(change(read_rules(home)))) + b"\n")
