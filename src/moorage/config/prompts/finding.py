"""Finding saved prompts, and giving each the name by which it is run."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from moorage.config.project import in_main_checkout, project_root
from moorage.config.skills.front_matter import split_front_matter
from moorage.config.skills.skills import Fault
from moorage.files.guarded import MayRead, read_guarded
from moorage.files.text import decode_text

MOST_ENTRIES = 1000
"""The files and folders that are looked at below one root."""
MOST_BYTES = 256 << 10

Scope = Literal["moorage", "user", "prompts", "project"]
"""Where a prompt is from: moorage itself, the user's folders, Codex's folder, or the repository."""


class SavedPrompt(NamedTuple):
    """One prompt, as its file has it."""

    name: str
    scope: Scope
    path: str
    fields: Mapping[str, str]
    body: str

    @property
    def description(self) -> str:
        return (self.fields.get("description") or self.body.partition("\n")[0].lstrip("# "))[:200]

    @property
    def hint(self) -> str:
        return self.fields.get("argument-hint", "")[:100]

    @property
    def is_for_people(self) -> bool:
        return self.fields.get("user-invocable", "").lower() not in ("false", "no", "off", "0")


_INIT = SavedPrompt(
    "init",
    "moorage",
    "",
    {"description": "write an AGENTS.md that introduces this project"},
    "Write an AGENTS.md at the root of this project. Coding agents read it before every task, so it should hold what "
    "a capable newcomer would otherwise get wrong, and little else.\n\n"
    "Look first: at the README, the build and CI files, some source and tests, the latest commits, and any "
    "instructions for other agents, such as CLAUDE.md. Then give the exact commands to build, lint, and run all tests "
    "or a single one; where things are and how they fit together; and the conventions that no tool enforces. State "
    "only what you have seen here, in about a page.\n\n"
    "If there is an AGENTS.md already, leave it as it is, and tell me what you would change.",
)


def find_prompts(
    homes: Sequence[Path], cwd: str, env: Mapping[str, str], may_read: MayRead, taken: Collection[str]
) -> tuple[list[SavedPrompt], list[Fault]]:
    """Reads every root, and blocks meanwhile. `homes` are moorage's and Codex's.

    A prompt whose name is `taken`, or belongs to an earlier one, is named with its scope, as in `project:review`.
    """
    found, faults = {_INIT.name: _INIT}, list[Fault]()
    top = project_root(Path(cwd))
    tops = [os.path.realpath(each) for each in (top, in_main_checkout(top)) if each]
    for root, scope in _roots(homes, Path(cwd), top, env).items():
        for path in _files(root, faults):
            try:
                # Or a repository could have any file of the user's sent to the model.
                if scope == "project" and not any(map(Path(os.path.realpath(path)).is_relative_to, tops)):
                    raise ValueError("It is a link that leads out of the project. Copy the file in.")
                prompt = _read(path, root, scope, may_read)
            except (OSError, ValueError) as error:
                why = f"It cannot be read: {error.strerror}." if isinstance(error, OSError) else str(error)
                faults.append(Fault(str(path), why))
                continue
            scoped = f"{scope}:{prompt.name}"
            names = [scoped] if scope == "prompts" else [prompt.name, scoped]
            if name := next((each for each in names if each not in found and each not in taken), None):
                found[name] = prompt._replace(name=name)
            else:
                faults.append(Fault(str(path), f"Another command is named /{scoped}. Rename one of them."))
    return list(found.values()), faults


def _roots(homes: Sequence[Path], cwd: Path, top: Path, env: Mapping[str, str]) -> dict[Path, Scope]:
    claude = Path(env.get("CLAUDE_CONFIG_DIR") or Path(env.get("HOME") or os.path.expanduser("~"), ".claude"))
    roots: dict[Path, Scope] = {homes[0] / "commands": "user", claude / "commands": "user"}
    roots[homes[1] / "prompts"] = "prompts"
    upward = [cwd, *cwd.parents]
    for level in upward[: upward.index(top) + 1]:
        root = level / ".claude/commands"  # a thread's worktree lacks it if it is not tracked
        roots.setdefault(root if root.exists() else in_main_checkout(root) or root, "project")
    return roots


def _files(root: Path, faults: list[Fault]) -> list[Path]:
    entries = list(islice(_entries(root, faults), MOST_ENTRIES + 1)) if os.path.isdir(root) else []
    if len(entries) > MOST_ENTRIES:
        faults.append(Fault(str(root), f"Only {MOST_ENTRIES} of its entries were read. Move the others out."))
    return [each for each in entries[:MOST_ENTRIES] if each.suffix.lower() == ".md" and not os.path.isdir(each)]


def _entries(root: Path, faults: list[Fault]) -> Iterator[Path]:
    """Yields what is below a folder. Links are followed, but no folder is entered twice."""

    def note(error: OSError) -> None:
        faults.append(Fault(error.filename, f"It cannot be read: {error.strerror}."))

    seen = set()
    for directory, folders, files in os.walk(root, onerror=note, followlinks=True):
        if (real := os.path.realpath(directory)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(directory, name) for name in (*sorted(files), *folders) if not name.startswith("."))


def _read(path: Path, root: Path, scope: Scope, may_read: MayRead) -> SavedPrompt:
    name = ":".join(path.relative_to(root).with_suffix("").parts).replace(" ", "-").lower()
    if not re.fullmatch(r"\w[\w:.+-]*", name):
        raise ValueError("Its name cannot be typed as a command. Use letters, digits, - and _.")
    if len(data := read_guarded(path, MOST_BYTES + 1, may_read)) > MOST_BYTES:
        raise ValueError(f"It is over the limit of {MOST_BYTES >> 10} KiB. Shorten it.")
    fields, body = split_front_matter(decode_text(data, "It"))
    if not body:
        raise ValueError("It has no text. Write the prompt below any front matter.")
    return SavedPrompt(name, scope, str(path), fields, body)
