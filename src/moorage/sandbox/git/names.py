"""Which files of a git directory are data. The writer imports this, so it imports next to nothing.

Whatever is not listed stays read-only. That includes `config`, `hooks`, `commondir`, the directories of submodules and
other worktrees, and the plan of a rebase, all of which can name a program.
"""

import re

_TREES = ("objects", "refs", "logs", "reftable", "rr-cache", "lfs")
_FILES = re.compile(
    r"(([A-Z_]+_)?HEAD|MERGE_[A-Z]+|AUTO_MERGE|SQUASH_MSG|packed-refs(\.new)?)(\.lock)?"
    r"|index(\.[\w.]+)?|(next-index-|sharedindex[._])[\w.]+"
    # Hooks edit a message in place, and lint-staged puts changes aside.
    r"|[A-Z]+_EDITMSG[\w.~]*|sed\w{6}|lint-staged\w*\.patch",
    re.ASCII,
)
_STORED = re.compile(r"objects/(\w\w/[0-9a-f]+|pack/[^./][^/]*\.(pack|idx))|lfs/objects/.*/[0-9a-f]{64}", re.I | re.S)
_HEAD = re.compile(rb"(ref: refs/[^\0\n]+|[0-9a-f]{40}|[0-9a-f]{64})\n?")


def is_data_file(parts: list[str]) -> bool:
    """Whether a file may be written or removed. `parts` is its path below the git directory."""
    if len(parts) == 1:
        return bool(_FILES.fullmatch(parts[0]))
    # objects/info can join another repository's objects to this one.
    return parts[0] in _TREES and (parts[0], parts[1].casefold()) != ("objects", "info")


def is_data_folder(parts: list[str]) -> bool:
    return parts[0] in _TREES and (len(parts) == 1 or is_data_file(parts))


def is_stored(parts: list[str]) -> bool:
    """Whether a file holds objects. It can be added, but never changed or removed, so no commit is lost for good."""
    return bool(_STORED.fullmatch("/".join(parts)))


def is_head(content: bytes) -> bool:
    """Whether git accepts this as HEAD. If it does not, it looks for a repository among the workspace's own files."""
    return bool(_HEAD.fullmatch(content))
