"""The files below a directory that its repository does not ignore.

git is not asked: it may be missing, and a repository's own configuration can make it run programs.
"""

import os
import re
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

from moorage.config.project import project_root
from moorage.files.guarded import anything
from moorage.files.text import NotTextError, read_text_head

_IGNORE_FILES = (".gitignore", ".ignore")
_IGNORE_FILE_BYTES = 256 * 1024
_GLOB_PART = re.compile(r"\\.|\[[!^]?\]?(?:\[:[a-z]+:\]|\\.|[^\]])*+\]|.")
_MEMBER = re.compile(r"\[:([a-z]+):\]|\\?(.)(?:-\\?(.))?")
_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-.0-~",
    "lower": "a-z",
    "print": " -.0-~",
    "punct": r"!-.:-@\[-`{-~",
    "space": r" \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}
_GROUPS = count()


class _Rule(NamedTuple):
    ignores: bool
    only_directories: bool
    is_anchored: bool
    pattern: str


class _Rules:
    """The rules of one ignore file. The last that matches decides."""

    def __init__(self, directory: str, text: str) -> None:
        self._start = len(os.path.join(directory, ""))
        rules = list(filter(None, map(_rule, reversed(text.split("\n")))))
        self._rules = [(rule, re.compile(rule.pattern, re.S)) for rule in rules]
        # Most entries match no rule, and two searches show that.
        self._any_name = re.compile("|".join(rule.pattern for rule in rules if not rule.is_anchored), re.S)
        self._any_path = re.compile("|".join(rule.pattern for rule in rules if rule.is_anchored), re.S)

    def verdict(self, path: str, name: str, is_directory: bool) -> bool | None:
        relative = path[self._start :]
        if self._any_name.fullmatch(name) or self._any_path.fullmatch(relative):
            for rule, pattern in self._rules:
                if (is_directory or not rule.only_directories) and pattern.fullmatch(
                    relative if rule.is_anchored else name
                ):
                    return rule.ignores
        return None


def walk(root: str, env: Mapping[str, str], most: int, should_stop: Callable[[], bool]) -> list[str]:
    """Lists relative paths, the shallow ones first. It blocks. A directory's ends in a slash; links are not entered."""
    root = os.path.realpath(root)
    found: list[str] = []
    start, waiting = len(os.path.join(root, "")), deque([(root, _inherited(Path(root), env))])
    while waiting and len(found) < most and not should_stop():
        directory, rules = waiting.popleft()
        with suppress(OSError), os.scandir(directory) as listing:
            entries = {entry.name: entry for entry in islice(listing, most - len(found))}
            rules = _read(directory, [Path(directory, name) for name in _IGNORE_FILES if name in entries]) + rules
            for name, entry in entries.items():
                path, is_directory = entry.path, entry.is_dir(follow_symlinks=False)
                if name == ".git" or (rules and _is_ignored(rules, path, name, is_directory)):
                    continue
                found.append(path[start:] + "/" if is_directory else path[start:])
                if is_directory:
                    waiting.append((path, rules))
    return found


def _is_ignored(rules: list[_Rules], path: str, name: str, is_directory: bool) -> bool:
    for each in rules:
        if (verdict := each.verdict(path, name, is_directory)) is not None:
            return verdict
    return False


def _inherited(root: Path, env: Mapping[str, str]) -> list[_Rules]:
    top = project_root(root)
    settings = Path(env.get("XDG_CONFIG_HOME") or Path(env.get("HOME") or os.path.expanduser("~"), ".config"))
    above = [parent for parent in root.parents if parent.is_relative_to(top)]
    nearer = [rules for each in above for rules in _read(str(each), [each / name for name in _IGNORE_FILES])]
    return nearer + _read(str(top), [settings / "git/ignore", top / ".git/info/exclude"])


def _read(directory: str, files: list[Path]) -> list[_Rules]:
    """Reads ignore files, and puts the strongest, which is the last of `files`, first."""
    found = []
    for file in reversed(files):
        with suppress(OSError, NotTextError):
            found.append(_Rules(directory, read_text_head(file, _IGNORE_FILE_BYTES, anything)))
    return found


def _rule(line: str) -> _Rule | None:
    line = line.rstrip(" ") + " " if line.rstrip(" ").endswith("\\") else line.rstrip(" ")
    glob = line.removeprefix("!").removesuffix("/")
    if not glob or line.startswith("#"):
        return None
    *above, last = glob.removeprefix("/").split("/")
    runs = "".join("\0" if each == "**" else f"{_segment(each)}/" for each in above).split("\0")
    runs[-1] += ".+" if last == "**" else _segment(last)
    return _Rule(not line.startswith("!"), line.endswith("/"), "/" in glob, _joined(runs, "(?:[^/]+/)*"))


def _segment(glob: str) -> str:
    runs = [""]
    for part in _GLOB_PART.findall(glob):
        if part == "*":
            runs.append("")
        else:
            runs[-1] += "[^/]" if part == "?" else _one_of(part[1:-1]) if len(part) > 2 else re.escape(part[-1])
    return _joined(runs, "[^/]*")


def _one_of(members: str) -> str:
    is_negated = members.startswith(("!", "^"))
    listed = ""
    for name, low, high in _MEMBER.findall(members[is_negated:]):
        if name:
            listed += _CLASSES.get(name, "")
        elif low <= (high or low):
            listed += f"{re.escape(low)}-{re.escape(high or low)}"
    return f"[^/{listed}]" if is_negated else f"[{listed}]" if listed else "(?!)"


def _joined(runs: list[str], gap: str) -> str:
    """Joins the parts of a glob into a pattern that does not backtrack.

    Each run but the last is taken at its first place, which loses no match and leaves nothing to try again.
    """
    first, *rest = runs
    names = (f"g{next(_GROUPS)}" for _ in rest)
    settled = "".join(f"(?=(?P<{name}>{gap}?{run}))(?P={name})" for run, name in zip(rest[:-1], names, strict=False))
    return first + settled + (gap + rest[-1] if rest else "")
