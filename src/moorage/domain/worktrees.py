"""A checkout that moorage has made for threads."""

from msgspec import Struct


class Worktree(Struct, frozen=True):
    """A checkout and a branch of their own, below moorage's home. It is stored with each thread that began there."""

    name: str
    branch: str
    """Without `refs/heads/`."""
    path: str
    """Its top. The folder is gone while its threads are archived."""
    project: str
    """The main checkout."""
