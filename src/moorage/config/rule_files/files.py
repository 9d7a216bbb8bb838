"""Finding the `.rules` files that apply in a workspace: an administrator's, the user's, and the project's."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from moorage.config.project import is_checkout, project_of
from moorage.config.restrictions import administrator

FOLDER = "rules"


class RuleFile(NamedTuple):
    """One `.rules` file, or a folder of them that cannot be listed."""

    path: Path
    checkout: Path | None
    """For a project's file, the directory that it must lie in."""
    fault: str | None = None


def find_rule_files(homes: Sequence[Path], workspace: str, *, only_administrators: bool = False) -> list[RuleFile]:
    """Lists the administrator's files, the user's, and the project's. `homes` is that of the configuration."""
    folders: dict[Path, Path | None] = {administrator.FOLDER / FOLDER: None}
    if not only_administrators:
        folders |= {homes[1] / FOLDER: None, homes[0] / FOLDER: None}
        folders |= {folder: top for folder, top in _project_folders(workspace).items() if folder.parent not in homes}
    found: list[RuleFile] = []
    seen: set[str] = set()
    for folder, checkout in folders.items():
        try:
            names = sorted(name for name in os.listdir(folder) if name.endswith(".rules") and name != ".rules")
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            found.append(RuleFile(folder, checkout, f"it cannot be listed ({error.strerror})"))
            continue
        if (real := os.path.realpath(folder)) not in seen:
            seen.add(real)
            # Emacs marks a file that is being edited with a link of this name, which leads nowhere.
            found += [RuleFile(folder / name, checkout) for name in names if not name.startswith(".#")]
    return found


def _project_folders(workspace: str) -> dict[Path, Path]:
    """Gives each folder that may hold a project's files, with its checkout.

    They start at the outermost repository, so that `git init` in the workspace sheds no rule.
    """
    here = Path(os.path.realpath(workspace))
    upward = [here, *here.parents]
    checkouts = list(filter(is_checkout, upward)) or [here]
    top, main = checkouts[-1], project_of(checkouts[0])
    places = dict.fromkeys(reversed(upward[: upward.index(top) + 1]), top)
    if main != checkouts[0]:
        inner = here.relative_to(checkouts[0])
        places = {main / each: main for each in reversed([inner, *inner.parents])} | places
    return {directory / ".codex" / FOLDER: checkout for directory, checkout in places.items()}
