"""The three-way merge of one file. It blocks, and touches no checkout."""

import os
import stat
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

_GIT_SECONDS = 60
_MOST_CONFLICTS = 127


class File(NamedTuple):
    """A file's mode and bytes, which for a link are its target. Git's modes are 0o100644, 0o100755 and 0o120000."""

    mode: int
    data: bytes


class MergeError(Exception):
    """Two changes cannot both be kept. The message says why, in words that can follow the file's name."""


def merge(base: File | None, ours: File | None, theirs: File | None) -> File | None:
    """Gives `ours` with what changed between `base` and `theirs`. None stands for no file. Raises MergeError."""
    if ours == base:
        return theirs
    if theirs in (base, ours):
        return ours
    if ours is None:
        raise MergeError("it has been deleted or moved since")
    if base is None:
        raise MergeError("another file of that name has been made since")
    if theirs is None:
        raise MergeError("it would be deleted, but has been changed since")
    if any(stat.S_ISLNK(each.mode) for each in (base, ours, theirs)):
        raise MergeError("it is or was a symbolic link, and has been changed since")
    flipped = base.mode ^ theirs.mode
    return File(ours.mode & ~flipped | theirs.mode & flipped, _merged_text(base.data, ours.data, theirs.data))


def _merged_text(base: bytes, ours: bytes, theirs: bytes) -> bytes:
    if ours == base:
        return theirs
    if theirs in (base, ours):
        return ours
    if any(b"\0" in each for each in (base, ours, theirs)):
        raise MergeError("it is binary, and has been changed since")
    try:
        with TemporaryDirectory(prefix="moorage-merge-") as folder:
            for name, data in (("ours", ours), ("base", base), ("theirs", theirs)):
                Path(folder, name).write_bytes(data)
            done = git_alone(folder, "merge-file", "--stdout", "ours", "base", "theirs")
    except (OSError, subprocess.TimeoutExpired) as error:
        raise MergeError(f"it has been changed since, and git could not be run to merge it ({error})") from error
    if 0 < done.returncode <= _MOST_CONFLICTS:
        raise MergeError("the same or neighbouring lines have been changed since")
    if done.returncode:
        raise MergeError(f"git could not merge it ({done.stderr.decode(errors='replace').strip()})")
    return done.stdout


def git_alone(folder: str, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    """Runs git on plain files in a folder, with no repository and no configuration."""
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_DIR": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.run(
        ["git", *arguments],
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_GIT_SECONDS,
        check=False,
    )
