"""The rules in an administrator's requirements.toml, which writes `prefix_rule` as TOML."""

from typing import Literal

import msgspec

from moorage.config.layers import Layer
from moorage.config.table import Table
from moorage.domain.command_rules import CommandRules, PrefixRule

_SHAPE = 'must be prefix_rules = [{ pattern = [{ token = "rm" }], decision = "forbidden" }] or the like'


class _Word(msgspec.Struct):
    token: str | None = None
    any_of: tuple[str, ...] = ()


class _Rule(msgspec.Struct):
    pattern: list[_Word]
    decision: Literal["prompt", "forbidden"]
    justification: str | None = None


class _Rules(msgspec.Struct, forbid_unknown_fields=True):
    prefix_rules: list[_Rule] = []


def required_rules(layers: list[Layer]) -> CommandRules:
    """Gives the rules of every layer, since a stronger one must not take a weaker one's back. Raises ConfigError."""
    rules = []
    for layer in layers:
        table = Table(layer.values, [layer])
        try:
            written = msgspec.convert(layer.values.get("rules", {}), _Rules).prefix_rules
        except msgspec.ValidationError as error:
            raise table.error("rules", f"{_SHAPE}: {error}. Ask your administrator to correct it.") from None
        for rule in written:
            if not rule.pattern or any(bool(word.token) == bool(word.any_of) for word in rule.pattern):
                raise table.error("rules", f"{_SHAPE}, with token or any_of in each word. Ask your administrator.")
            pattern = tuple((word.token,) if word.token else word.any_of for word in rule.pattern)
            rules.append(PrefixRule(pattern, rule.decision, rule.justification, layer.origin))
    return CommandRules(restricting=tuple(rules))
