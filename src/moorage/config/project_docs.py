"""The user's and the project's standing instructions: AGENTS.md, else CLAUDE.md."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from moorage.config.project import project_root
from moorage.files.guarded import MayRead, anything
from moorage.files.text import NotTextError, read_text_head

NAMES = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md")
_WIDEST_CHARACTER = 4


class ProjectDoc(NamedTuple):
    """One file of instructions, cut to its budget."""

    path: Path
    text: str


def read_project_docs(
    homes: Sequence[Path], cwd: Path, budget: int, may_read: MayRead = anything, names: Sequence[str] = NAMES
) -> tuple[list[ProjectDoc], list[str]]:
    """Reads the documents from the most general to the most specific, with warnings. `budget` bounds each, in bytes.

    The first of `homes` that has one counts, then each directory from the repository's root down to `cwd`. In those,
    it is the first of `names` that exists.
    """
    upward = [cwd, *cwd.parents]
    depth = upward.index(project_root(cwd))
    docs: list[ProjectDoc] = []
    warnings: list[str] = []
    for choices in [homes, *([directory] for directory in reversed(upward[: depth + 1]))] if budget else []:
        guard, wanted = (anything, NAMES) if choices is homes else (may_read, names)
        paths = (directory / name for directory in choices for name in wanted)
        found = next((doc for path in paths if (doc := _read(path, budget, guard, warnings))), None)
        if found and found not in docs:
            docs.append(found)
    return docs, warnings


def _read(path: Path, budget: int, may_read: MayRead, warnings: list[str]) -> ProjectDoc | None:
    if not os.path.isfile(path):
        return None
    try:
        whole = read_text_head(path, (budget + 3) * _WIDEST_CHARACTER, may_read).strip().encode()
    except NotTextError as error:
        warnings.append(f"{error} Until then the model will not see it.")
        return None
    except OSError as error:
        warnings.append(f"{path} cannot be read, so the model will not see it: {error.strerror}.")
        return None
    if len(whole) > budget:
        warnings.append(
            f"The model sees only the first {budget} bytes of {path}. Shorten it, or raise project_doc_max_bytes."
        )
    return ProjectDoc(path, whole[:budget].decode(errors="ignore")) if whole else None
