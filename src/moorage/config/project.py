"""Which checkout a directory lies in, and which project that checkout belongs to.

A project is a git repository together with its worktrees. Outside any repository, it is the workspace itself.
"""

import os
from pathlib import Path

from moorage.files.guarded import anything, read_guarded

_LONGEST_POINTER = 4200


def project_root(cwd: Path) -> Path:
    """Finds the top of the checkout that `cwd` is in, or else gives `cwd`."""
    return next(filter(is_checkout, [cwd, *cwd.parents]), cwd)


def is_checkout(directory: Path) -> bool:
    """Tells whether a directory is the top of a checkout. An empty `.git`, as a sandbox can leave, makes none."""
    git = f"{directory}/.git"
    return os.path.lexists(f"{git}/HEAD") or (os.path.isfile(git) and _pointer(git).startswith("gitdir:"))


def project_of(root: Path) -> Path:
    """Gives the path that names a checkout's project: the main checkout for a worktree, and otherwise `root`.

    Anybody can write a `.git` file that points at a repository, so the repository must point back.
    """
    git = root / ".git"
    if not os.path.isfile(git) or not (pointer := _pointer(git)).startswith("gitdir:"):
        return root
    own = Path(os.path.realpath(root / pointer.removeprefix("gitdir:").strip()))
    common = own.parent.parent
    is_listed = own.parent.name == "worktrees" and os.path.lexists(common / "HEAD")
    back = Path(os.path.normpath(own / _pointer(own / "gitdir")))
    if not is_listed or back.name != ".git" or os.path.realpath(back.parent) != os.path.realpath(root):
        return root
    return common.parent if common.name == ".git" else common


def project_names(cwd: Path) -> tuple[str, str]:
    """Gives the paths that a record for `cwd` can have: its project's, and its checkout's, which older ones have."""
    root = project_root(Path(os.path.realpath(cwd)))
    return str(project_of(root)), str(root)


def is_in_own_repository(directory: Path, root: Path) -> bool:
    """Tells whether a real path lies in `root` with nothing between that git could take for another repository."""
    if not directory.is_relative_to(root):
        return False
    upward = [directory, *directory.parents]
    # Git takes a folder that holds HEAD for a bare repository, and obeys the config beside it.
    return not any(os.path.lexists(each / name) for each in upward[: upward.index(root)] for name in (".git", "HEAD"))


def _pointer(path: str | Path) -> str:
    try:
        return os.fsdecode(read_guarded(path, _LONGEST_POINTER, anything).partition(b"\0")[0]).rstrip("\r\n")
    except OSError:
        return ""
