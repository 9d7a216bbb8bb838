"""What `.rules` files say about commands and hosts, once they have been evaluated."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

Argv = tuple[str, ...]


class PrefixRule(Struct, frozen=True):
    """A decision about the commands that begin with certain words."""

    pattern: tuple[tuple[str, ...], ...]
    """For each of the first words, what it may be."""
    decision: Literal["allow", "prompt", "forbidden"]
    justification: str | None = None
    file: str = ""

    def matches(self, argv: Argv) -> bool:
        pattern = self.pattern
        return len(argv) >= len(pattern) and all(word in words for word, words in zip(argv, pattern, strict=False))


class CommandRules(Struct, frozen=True):
    """The rules of one file, or of all the files that apply to a turn."""

    allowing: tuple[PrefixRule, ...] = ()
    restricting: tuple[PrefixRule, ...] = ()
    """Those that forbid or prompt."""
    executables: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Names of programs, each with the paths that stand for it. Of two entries for one name, the later counts."""
    hosts: tuple[tuple[str, bool], ...] = ()
    """Hosts, with True for one that is allowed and False for one that is denied."""
    asked_hosts: tuple[str, ...] = ()
    """The hosts that the user wants to be asked about, whatever else allows them."""

    def allows(self, argv: Argv) -> bool:
        """Tells whether an `allow` rule matches. A path stands for a bare name only if `executables` says so."""
        name = argv[0].rpartition("/")[2]
        spellings = [argv, (name, *argv[1:])] if argv[0] in dict(self.executables).get(name, ()) else [argv]
        return any(rule.matches(each) for rule in self.allowing for each in spellings)

    def objection(self, commands: Iterable[Argv]) -> PrefixRule | None:
        """Finds the strictest rule against any of the commands. Here every path stands for its bare name."""
        spellings = {each for argv in commands for each in (argv, (argv[0].rpartition("/")[2], *argv[1:]))}
        programs = {argv[0] for argv in spellings}
        near = (rule for rule in self.restricting if not programs.isdisjoint(rule.pattern[0]))
        matching = (rule for rule in near if any(map(rule.matches, spellings)))
        return min(matching, key=lambda rule: rule.decision != "forbidden", default=None)

    def only_restrictions(self) -> "CommandRules":
        denied = tuple(entry for entry in self.hosts if not entry[1])
        return CommandRules(restricting=self.restricting, hosts=denied, asked_hosts=self.asked_hosts)

    def __add__(self, later: "CommandRules") -> "CommandRules":
        asked = self.asked_hosts + later.asked_hosts
        return CommandRules(
            self.allowing + later.allowing,
            self.restricting + later.restricting,
            self.executables + later.executables,
            tuple((host, allowed) for host, allowed in self.hosts + later.hosts if not (allowed and host in asked)),
            asked,
        )
