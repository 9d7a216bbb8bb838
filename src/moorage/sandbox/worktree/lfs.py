"""Carries the content of Git LFS's files out of the inner repository, since a commit holds only pointers to it."""

import os
import re
import shutil
import tempfile
from contextlib import suppress
from hashlib import file_digest
from pathlib import Path

from moorage.sandbox.worktree.inner import Inner

_OBJECT = re.compile(r"lfs/objects/([0-9a-f]{2})/([0-9a-f]{2})/(\1\2[0-9a-f]{60})")


def bring_out(inner: Inner, common: str) -> None:
    """Copies each object that the project lacks, if its name is the digest of its content. Raises OSError."""
    for name in inner.files("lfs/objects"):
        if (found := _OBJECT.fullmatch(name)) and not (target := Path(common, name)).exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            with (
                suppress(FileNotFoundError),
                open(inner.open(name), "rb") as source,
                tempfile.NamedTemporaryFile(dir=target.parent) as draft,
            ):
                shutil.copyfileobj(source, draft)
                draft.seek(0)
                if file_digest(draft, "sha256").hexdigest() == found[3]:
                    os.link(draft.name, target)
