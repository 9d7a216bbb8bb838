"""The three functions that a `.rules` file can call, with the checks that Codex makes of their arguments."""

import os
import re
import shlex
from typing import Any

from msgspec.structs import replace

from moorage.domain.command_rules import Argv, CommandRules, PrefixRule

MOST_RULES = 20_000

_DECISIONS = ("allow", "prompt", "forbidden")
_PROTOCOLS = ("http", "https", "https_connect", "http-connect", "socks5_tcp", "socks5_udp")
_HOST = re.compile(r"\[(?P<bracketed>[^\]]*)\](?::\d+)?|(?P<named>[^:\[]+):\d+|(?P<whole>[^\[].*)", re.S)


class Declarations:
    """Collects what one file declares. Each method raises ValueError for a fault, in words for the file's author."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._rules: list[PrefixRule] = []
        self._examples: list[tuple[PrefixRule, Argv, bool]] = []
        self._executables: dict[str, tuple[str, ...]] = {}
        self._hosts: dict[tuple[str, str], None] = {}

    def prefix_rule(
        self, pattern: Any, decision: Any = "allow", match: Any = (), not_match: Any = (), justification: Any = None
    ) -> None:
        self._make_room()
        if not isinstance(pattern, list) or not pattern:
            raise ValueError('pattern must be a list of words, such as ["git", "push"]')
        words = tuple(_words([each] if isinstance(each, str) else each, "each part of a pattern") for each in pattern)
        rule = PrefixRule(words, _one_of(decision, _DECISIONS, "decision"), _reason(justification), self._file)
        self._rules.append(rule)
        for examples, must_match in ((match, True), (not_match, False)):
            if not isinstance(examples, list | tuple):
                raise ValueError("match and not_match must be lists of examples")
            for example in examples:
                argv = _words(shlex.split(example) if isinstance(example, str) else example, "an example")
                self._examples.append((rule, argv, must_match))

    def host_executable(self, name: Any, paths: Any) -> None:
        self._make_room()
        if not isinstance(name, str) or name in ("", ".", "..") or "/" in name:
            raise ValueError('name must be the bare name of a program, such as "git"')
        if not isinstance(paths, list) or not all(isinstance(path, str) for path in paths):
            raise ValueError("paths must be a list of strings")
        full = [os.path.normpath(path) for path in paths]
        if not all(os.path.isabs(path) and os.path.basename(path) == name for path in full):
            raise ValueError(f"each path must be absolute, and end in /{name}")
        self._executables[name] = tuple(full)

    def network_rule(self, host: Any, protocol: Any, decision: Any, justification: Any = None) -> None:
        self._make_room()
        _one_of(protocol, _PROTOCOLS, "protocol")
        _reason(justification)
        found = _HOST.fullmatch(host.strip()) if isinstance(host, str) else None
        name = (found["bracketed"] or found["named"] or found["whole"] or "").rstrip(".").lower() if found else ""
        if not name or re.search(r"[\s/?#*]", name):
            raise ValueError("host must be one name or address, with no scheme, path or wildcard")
        self._hosts[name, _one_of(decision, (*_DECISIONS, "deny"), "decision")] = None

    def finish(self) -> CommandRules:
        """Tries the examples, which had to wait for the last `host_executable`, and gives the file's rules."""
        for rule, argv, must_match in self._examples:
            name = os.path.basename(argv[0])
            is_alias = os.path.isabs(argv[0]) and argv[0] in self._executables.get(name, argv[:1])
            if (rule.matches(argv) or (is_alias and rule.matches((name, *argv[1:])))) != must_match:
                outcome = "is in match, but does not match" if must_match else "is in not_match, but matches"
                raise ValueError(f"the example `{shlex.join(argv)}` {outcome} its rule")
        return CommandRules(
            allowing=tuple(replace(rule, file="") for rule in self._rules if rule.decision == "allow"),
            restricting=tuple(rule for rule in self._rules if rule.decision != "allow"),
            executables=tuple(self._executables.items()),
            hosts=tuple((host, decision == "allow") for host, decision in self._hosts if decision != "prompt"),
            asked_hosts=tuple(host for host, decision in self._hosts if decision == "prompt"),
        )

    def _make_room(self) -> None:
        if len(self._rules) + len(self._executables) + len(self._hosts) >= MOST_RULES:
            raise ValueError(f"a file may declare at most {MOST_RULES} rules")


def _words(value: Any, what: str) -> tuple[str, ...]:
    if not isinstance(value, list) or not value or not all(isinstance(each, str) for each in value):
        raise ValueError(f"{what} must be a string, or a list of strings that is not empty")
    return tuple(value)


def _one_of(value: Any, choices: tuple[str, ...], name: str) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be one of: {', '.join(choices)}")
    return value


def _reason(justification: Any) -> str | None:
    if justification is not None and not (isinstance(justification, str) and justification.strip()):
        raise ValueError("justification must be a string that is not empty")
    return justification and justification[:1000]
