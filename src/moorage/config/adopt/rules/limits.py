"""What an agent's rules leave of one server, and how an entry of config.toml says the same."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from moorage.config.adopt.rules.patterns import is_literal, matches
from moorage.config.adopt.rules.settings import Settings
from moorage.config.edit.servers import Entry

LIMIT_KEYS = ("enabled", "enabled_tools", "disabled_tools", "default_tools_approval_mode", "tools")


class Verdict(IntEnum):
    """What a rule does with a call of a tool, from the mildest to the strictest."""

    ALLOW = 0
    ASK = 1
    DENY = 2


class ToolRule(NamedTuple):
    """An agent's verdict on the tools that fit a pattern."""

    pattern: str
    """For the name that the server itself gives a tool."""
    verdict: Verdict
    origin: str
    is_exact: bool = True
    """False if the agent applies it only to some calls, and moorage would to all."""

    @property
    def can_be_written(self) -> bool:
        return self.is_exact and (self.pattern == "*" or is_literal(self.pattern))


class ServerLimits:
    """Gathers restrictions. Where they disagree, or cannot be written exactly, the stricter reading wins."""

    def __init__(self) -> None:
        self._off: list[str] = []
        self._chains: list[list[ToolRule]] = []
        self._notes: list[str] = []

    def turn_off(self, cause: str) -> None:
        self._off.append(cause)

    def note(self, text: str) -> None:
        self._notes.append(text)

    def add(self, rules: Iterable[ToolRule]) -> None:
        """Takes rules of which the last that fits a tool decides. They cannot loosen those of another call."""
        self._chains.append(list(rules))

    def allow_only(self, patterns: Iterable[str], origin: str) -> None:
        self.add([ToolRule("*", Verdict.DENY, origin), *(ToolRule(each, Verdict.ALLOW, origin) for each in patterns)])

    def add_entry(self, entry: Settings) -> None:
        """Takes the restrictions of another entry for the same server, which has the keys of config.toml."""
        if entry.says("enabled") is False:
            self.turn_off(f"its entry in {entry.origin}")
        if entry.has("enabled_tools"):
            self.allow_only(entry.texts("enabled_tools"), entry.origin)
        self.add(ToolRule(name, Verdict.DENY, entry.origin) for name in entry.texts("disabled_tools"))
        modes = {"*": entry.at("default_tools_approval_mode")}
        modes |= {name: entry.at("tools", name, "approval_mode") for name in entry.table("tools")}
        self.add(
            ToolRule(
                name, Verdict.ASK if mode in ("prompt", "writes") else Verdict.ALLOW, entry.origin, mode != "writes"
            )
            for name, mode in modes.items()
            if mode
        )

    def applied(self, entry: Entry) -> tuple[Entry, list[str]]:
        """Returns `entry` under these restrictions too, and notes on what that changed."""
        limited, is_exact = self._with_tools(entry) if any(self._chains) else (entry, True)
        notes = []
        if self._off and entry.get("enabled") is not False:
            notes.append(f"It has enabled = false, because of {self._off[0]}.")
        if limited != entry:
            origins = dict.fromkeys(rule.origin for chain in self._chains for rule in chain if rule.verdict)
            result = "It has no tools, by" if limited.get("enabled_tools") == [] else "Its tools are limited by"
            notes.append(f"{result} the rules in {' and '.join(origins)}.")
            if not is_exact:
                rules = (rule for chain in self._chains for rule in chain)
                odd = dict.fromkeys(rule.pattern for rule in rules if not rule.can_be_written)
                notes.append(
                    f"That is stricter than the rule for {', '.join(odd)}, since config.toml has no patterns or "
                    "conditions. To loosen it, name tools in the entry's `enabled_tools` or `tools`."
                )
        return limited | ({"enabled": False} if self._off else {}), [*notes, *dict.fromkeys(self._notes)]

    def _with_tools(self, entry: Entry) -> tuple[Entry, bool]:
        rules, own = [rule for chain in self._chains for rule in chain], Settings("", entry)
        listed = own.texts("enabled_tools") if own.has("enabled_tools") else None
        names = [rule.pattern for rule in rules if is_literal(rule.pattern)] if listed is None else listed
        verdicts = {name: self._verdict(name) for name in names}
        others = [_for_other_tools(chain) for chain in self._chains if listed is None]
        default = max((each[-1] for each in others), default=Verdict.ALLOW)
        is_exact = default == max((each[0] for each in others), default=Verdict.ALLOW)

        limited, denied = dict(entry), [name for name, verdict in verdicts.items() if verdict is Verdict.DENY]
        if listed is not None or default is Verdict.DENY:
            limited["enabled_tools"] = [name for name in verdicts if name not in denied]
        elif denied:
            limited["disabled_tools"] = list(dict.fromkeys([*own.texts("disabled_tools"), *denied]))
        tools = own.table("tools")
        modes = {name: "prompt" for name in (*verdicts, *tools) if self._verdict(name) is Verdict.ASK}
        if default is Verdict.ASK:
            limited["default_tools_approval_mode"] = "prompt"
            usual = entry.get("default_tools_approval_mode", "auto")
            modes = {name: mode for name, mode in modes.items() if name in tools}
            modes |= {
                name: usual for name in verdicts if not verdicts[name] and name not in tools and usual != "prompt"
            }
        if modes:
            limited["tools"] = tools | {
                name: own.table("tools", name) | {"approval_mode": modes[name]} for name in modes
            }
        return limited, is_exact and all(rule.is_exact for rule in rules)

    def _verdict(self, tool: str) -> Verdict:
        last = (next((rule for rule in reversed(each) if matches(rule.pattern, tool)), None) for each in self._chains)
        return max((rule.verdict for rule in last if rule), default=Verdict.ALLOW)


def _for_other_tools(chain: list[ToolRule]) -> list[Verdict]:
    """Returns the verdicts that a tool may get if no rule names it, mildest first."""
    possible = {Verdict.ALLOW}
    for rule in chain:
        if rule.pattern == "*":
            possible = {rule.verdict}
        elif not is_literal(rule.pattern):
            possible.add(rule.verdict)
    return sorted(possible)
