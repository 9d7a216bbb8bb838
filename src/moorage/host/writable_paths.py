"""The files that a sandbox would let a thread write, for what is written with no command."""

import os
from collections.abc import Iterable
from pathlib import Path

from moorage.config.layers import codex_home
from moorage.domain.permissions import in_force
from moorage.domain.settings import ClientContext, Sandbox
from moorage.sandbox.policy import confine


def first_unwritable(
    sandbox: Sandbox, root: str, names: Iterable[str], client: ClientContext, home: Path
) -> str | None:
    """Finds a file, named from `root` on, that a thread which works there could not write. It blocks."""
    confinement = confine(in_force(sandbox), root, client.env, home, codex_home(client), None)
    return next((each for each in names if not confinement.may_write(os.path.join(root, each))), None)
