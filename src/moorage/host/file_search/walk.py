"""The files below a directory that its repository does not ignore.

git is not asked: it may be missing, and a repository's own configuration can make it run programs.
"""

import os
import re
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from moorage.config.project import project_root
from moorage.files.globs import pattern_of
from moorage.files.guarded import MayRead, anything
from moorage.files.text import NotTextError, read_text_head

_IGNORE_FILES = (".gitignore", ".ignore")
_IGNORE_FILE_BYTES = 256 * 1024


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


def walk(
    root: str, env: Mapping[str, str], most: int, should_stop: Callable[[], bool], may_list: MayRead = anything
) -> list[str]:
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
                if name == ".git" or (rules and _is_ignored(rules, path, name, is_directory)) or not may_list(path):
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
    return _Rule(not line.startswith("!"), line.endswith("/"), "/" in glob, pattern_of(glob.removeprefix("/")))
