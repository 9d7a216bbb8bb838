"""Runs `moorage rules list|remove`, on the file that holds the rules."""

import json
import shlex
from argparse import Namespace
from pathlib import Path

from msgspec.structs import asdict

from moorage.cli.ui.terminal import harmless
from moorage.config.project import project_names
from moorage.config.rules import Rule, change_rules, read_rules
from moorage.domain.errors import InvalidInputError
from moorage.home import find_home


def run(options: Namespace) -> int:
    home = Path(find_home())
    rules = read_rules(home)
    if options.action == "remove":
        unwanted = {rule for name in options.rules for rule in _named(rules, name)}
        change_rules(home, lambda rules: [rule for rule in rules if rule not in unwanted])
        for rule in (rule for rule in rules if rule in unwanted):
            print(harmless(f"Removed {_line(rule)}"))
    elif options.json:
        print(json.dumps([{"id": rule.id, **asdict(rule)} for rule in rules], indent=2))
    else:
        print(
            harmless("\n".join(map(_line, rules))) or 'There are no rules. Answering "always" to a question adds one.'
        )
    return 0


def _named(rules: list[Rule], name: str) -> list[Rule]:
    """Finds rules by their id anywhere, or by what they allow in the project that the user is in."""
    places = [Path(each) for each in project_names(Path.cwd())]
    near = [rule for rule in rules if any(place.is_relative_to(rule.project) for place in places)]
    found = [rule for rule in rules if name == rule.id or (name == _subject(rule) and rule in near)]
    if not found:
        raise InvalidInputError(f"There is no rule {name!r}. `moorage rules list` gives each rule's id.")
    return found


def _subject(rule: Rule) -> str:
    return shlex.join(rule.prefix) if rule.prefix else rule.host or f"{rule.server}.{rule.tool}"


def _line(rule: Rule) -> str:
    if rule.host:
        return f"{rule.id}  {rule.project}  {rule.host}  (host)"
    kind = "tool" if not rule.prefix else "command, outside the sandbox" if rule.unconfined else "command"
    more = " ..." if rule.prefix and rule.then != "nothing" else ""
    return f"{rule.id}  {rule.project}  {_subject(rule)}{more}  ({kind})"
