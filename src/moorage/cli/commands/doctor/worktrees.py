"""Doctor's search for worktrees that no thread uses, and for what removed ones have left. It changes nothing."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from moorage.cli.commands.doctor.trials import Finding
from moorage.client.conversation import Conversation
from moorage.domain.errors import MoorageError
from moorage.host.worktrees.ignored import ASIDE
from moorage.sandbox.worktree import layout


def find_strays(conversation: Conversation, home: Path) -> Iterator[Finding]:
    if not (folders := sorted(Path(os.path.realpath(home), layout.FOLDER).glob("*/*"))):
        return
    try:
        strays = conversation.call("moorage/worktree/strays", {})["worktrees"]
    except MoorageError as error:
        yield Finding("worktrees", "failed", str(error))
        return
    known = {path for each in layout.every(home) for path in (each.path, each.kept)}
    found = [_stray(each["path"], each["project"]) for each in strays]
    for path in (each for each in map(str, folders) if each not in known):
        if path.endswith(ASIDE):
            found.append(f"{path} has the ignored files of a removed worktree. Delete it once you do not need them.")
        else:
            found.append(f"{path} is no whole worktree of moorage's. Look at it, and then delete it.")
    yield from (Finding("worktrees", "warning", each) for each in found)
    if not found:
        yield Finding("worktrees", "ok", f"{len(known) // 2}, and a thread uses each.")


def _stray(path: str, project: str) -> str:
    if not os.path.lexists(f"{project}/.git"):
        both = shlex.join([path, layout.kept_for(path)])
        return f"The repository of {path}, {project}, is gone. Copy what you need from it, and run `rm -rf {both}`."
    chat = shlex.join(["moorage", "chat", "-C", project, f"--worktree={os.path.basename(path)}"])
    return (
        f"No thread uses {path}. `{chat}` goes on there. `moorage threads prune --worktrees` removes it, and commits "
        "its work to its branch."
    )
