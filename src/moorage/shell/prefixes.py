"""What "always allow" offers for a command line, and what may follow the words that it stores."""

import re
from typing import Literal

from moorage.shell.parts import Part, parts_of
from moorage.shell.read_only import only_reads

# Programs that run or destroy whatever they are given cannot all be listed, so this lists the prefixes that are
# narrow enough instead. A * stands for the name of a script or target.
_PREFIXES = {
    "": "pytest mypy pyright black isort flake8 pylint tsc eslint prettier jest vitest rspec ctest mkdir touch "
    "ls cat head tail wc grep pwd echo venv",
    "git": "add blame checkout cherry-pick commit diff fetch log ls-files merge mv pull push rev-parse revert show "
    "status switch",
    "git stash": "apply list pop push show",
    "gh issue": "list status view",
    "gh pr": "checks diff list status view",
    "gh run": "list view watch",
    "cargo": "add bench build check clippy doc fetch fmt run test tree update",
    "go": "build fmt get list test vet",
    "go mod": "download tidy",
    "dotnet": "build format restore test",
    "docker": "images logs ps",
    "docker compose": "build logs ps",
    "ruff": "check format",
    "uv": "add lock sync venv",
    "poetry": "add install lock",
    "bundle": "install",
    **dict.fromkeys(("pip", "pip3", "uv pip"), "freeze install list show"),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), "add audit build ci i install lint outdated test"),
    **dict.fromkeys(("npm run", "pnpm run", "yarn run", "bun run", "make", "just"), "*"),
}
_LAUNCHER = re.compile(r"python[\d.]* -m|(?:uv|poetry) run|(?:bundle|pnpm) exec")
_TARGET = re.compile(r"\w[\w:.-]*")
# With these, one more argument can make an approved command into any other, or a destructive one.
_OPEN_ENDED = re.compile(
    r"awk|chmod|chown|cp|curl|dd|env|find|mv|rm|rsync|scp|ssh|sudo|wget|xargs|(ba|da|z|fi)?sh|node|perl|python[\d.]*|ruby"
)


def rule_prefixes(line: str) -> list[tuple[str, ...]]:
    """Gives the prefixes to offer for a line, which together allow it. Its plain reads need none.

    One command gets a known program and subcommand, or else its whole argv. Several get only known ones.
    """
    parts = parts_of(line) or []
    needy = [part for part in parts if not only_reads(part.source)] or parts[:1] * (len(parts) == 1)
    if any(part.expands for part in needy):
        return []
    known = [_known_prefix(part.argv) for part in needy]
    if len(needy) == 1 and not known[0]:
        is_fed = _is_fed(needy[0]) and what_may_follow(needy[0].argv) == "nothing"
        return [] if is_fed else [needy[0].argv]
    return list(dict.fromkeys(known)) if all(known) else []


def what_may_follow(argv: tuple[str, ...]) -> Literal["anything", "operands", "nothing"]:
    """What a rule made of a whole command lets follow it. The user saw that command, and no further option."""
    if _known_prefix(argv) == argv:
        return "anything"
    return "nothing" if len(argv) == 1 or _OPEN_ENDED.fullmatch(argv[0].rpartition("/")[2]) else "operands"


def _is_fed(part: Part) -> bool:
    return part.has_heredoc or part.joint == "|"


def _known_prefix(argv: tuple[str, ...]) -> tuple[str, ...]:
    words = (argv[0].rpartition("/")[2], *argv[1:])
    start = 0
    while _LAUNCHER.fullmatch(" ".join(words[start : start + 2])):
        start += 2
    for at in range(start, min(start + 3, len(words))):
        known = _PREFIXES.get(" ".join(words[start:at]), "").split()
        if _TARGET.fullmatch(words[at]) and (words[at] in known or "*" in known):
            return argv[: at + 1]
    return ()
