"""A profile's paths, with the directories that their first words stand for. Nothing here looks at a file."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from moorage.domain.permissions import MINIMAL, TMPDIR, WORKSPACE_ROOTS
from moorage.domain.settings import Access, Sandbox
from moorage.sandbox.paths import expand_home

_EVERYWHERE = "bin sbin usr etc nix/store run/current-system/sw"
_LINUX = "lib lib32 lib64 etc/resolv.conf"
_MACOS = "System/Library System/Cryptexes Library/Apple Library/Developer var/db/dyld var/db/timezone var/select"
_WILD = re.compile(r"[*?\[]|\{[^{}]*,")


class Entry(NamedTuple):
    """One path or glob of a profile, below one directory."""

    top: str
    below: str
    access: Access
    is_profiles: bool = True
    """False below a root that a client has added, where the entry opens nothing that the profile denies."""

    @property
    def path(self) -> str:
        return os.path.normpath(os.path.join(self.top, self.below))

    @property
    def is_glob(self) -> bool:
        return bool(_WILD.search(self.below))

    def split(self) -> tuple[str, str]:
        """The directory that holds all of a glob's matches, and the glob from there on."""
        parts = self.below.split("/")
        first = next(index for index, part in enumerate(parts) if _WILD.search(part) or "{" in part)
        return os.path.join(self.top, *parts[:first]), "/".join(parts[first:])


def entries(sandbox: Sandbox, workspace: str, env: Mapping[str, str]) -> Iterator[Entry]:
    own, added = (
        dict.fromkeys(os.path.join(workspace, expand_home(root, env)) for root in roots)
        for roots in ((workspace, *sandbox.workspace_roots), sandbox.writable_roots)
    )
    for path, access in sandbox.paths:
        place, _, below = path.partition("/")
        if place == WORKSPACE_ROOTS:
            yield from (Entry(root, below, access, root in own) for root in own | added)
        elif place == MINIMAL:
            names = f"{_EVERYWHERE} {_MACOS if sys.platform == 'darwin' else _LINUX}"
            yield from (Entry("/", name, access) for name in names.split())
        elif os.path.isabs(top := env.get("TMPDIR", "") if place == TMPDIR else expand_home(place or "/", env)):
            yield Entry(top, below, access)
