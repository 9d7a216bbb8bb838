"""A command that is ready to start, and the folders in which commands run outside any workspace."""

import os
import re
from pathlib import Path
from typing import NamedTuple

STAND_IN = os.path.join(os.path.dirname(os.path.abspath(__file__)), "stand_in.sh")
_LOCAL_PACKAGE = re.compile(r"(file:)([^/~].*)|(\w[^:@]*\.(?:whl|tgz|tar\.gz|zip))")


class ServerCommand(NamedTuple):
    """What starts a local server. Its arguments and variables may be secret, so they are never shown."""

    argv: tuple[str, ...]
    env: dict[str, str]
    cwd: str

    def __repr__(self) -> str:
        return f"ServerCommand(cwd={self.cwd!r})"


def runner_folder(home: Path) -> str:
    """Makes the folder in which a runner finds no project. npm looks no higher than a folder with node_modules."""
    os.makedirs(home / "runner" / "node_modules", 0o700, exist_ok=True)
    return str(home / "runner")


def through_stand_in(env: dict[str, str], order: str) -> dict[str, str]:
    """Adds the variables that make npx call stand_in.sh, which explains the orders."""
    return env | {"npm_config_script_shell": STAND_IN, "MOORAGE_STAND_IN": order}


def is_relative_path(word: str) -> bool:
    return word in (".", "..") or word.startswith(("./", "../"))


def anchored(word: str, directory: str) -> str:
    """Makes a relative path in the word absolute. The path may follow `--option=` or `file:`."""
    flag, sign, value = word.partition("=") if word.startswith("-") else ("", "", word)
    scheme, path = ("file:", value[5:]) if value.startswith("file:") else ("", value)
    return f"{flag}{sign}{scheme}{os.path.normpath(os.path.join(directory, path))}" if is_relative_path(path) else word


def anchored_package(word: str, directory: str) -> str:
    """Anchors a word that names a package, where `file:folder` and `folder/built.whl` are paths too."""
    flag, sign, spec = word.partition("=") if word.startswith("-") else ("", "", word)
    if found := _LOCAL_PACKAGE.fullmatch(spec):
        spec = f"{found[1] or ''}./{found[2] or found[3]}"
    return anchored(f"{flag}{sign}{spec}", directory)
