"""Asking git which files a checkout has. It only lists names, so it runs no hook or filter, and writes nothing."""

import os
import subprocess
from collections.abc import Callable, Iterator, Sequence

from moorage.changes.types import RecordError
from moorage.sandbox.git.repository import find_repository

VISIBLE = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
IGNORED = ("ls-files", "-z", "--ignored", "--others", "--exclude-standard", "--directory")

_SECONDS = 20
_PASSED_ON = ("PATH", "HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM")


def checkout_of(directory: str) -> str | None:
    """The top of the checkout around a real path."""
    return repository.top if (repository := find_repository(directory)) else None


def ask(top: str, arguments: Sequence[str], given: bytes = b"") -> bytes:
    """Gives git's output. Raises RecordError."""
    repository = find_repository(top)
    if not repository or repository.top != top or not repository.directories:
        raise RecordError("its .git is gone, or leads to a repository that does not lead back")
    env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    env |= {"GIT_ALLOW_PROTOCOL": "", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}
    places = (f"--git-dir={repository.directories[0]}", f"--work-tree={top}")
    try:
        done = subprocess.run(
            ["git", *places, "-c", "core.fsmonitor=false", *arguments],
            input=given,
            capture_output=True,
            cwd=top,
            env=env,
            timeout=_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise RecordError(f"git took over {_SECONDS} s to list its files") from None
    except OSError as error:
        raise RecordError(f"git cannot be run ({error.strerror}); install it") from None
    if done.returncode not in (0, 1):
        raise RecordError(f"git says: {done.stderr.decode(errors='replace').strip()[:200]}")
    return done.stdout


def ignored_among(top: str, paths: Sequence[str]) -> set[str]:
    """Those of these real paths that git ignores and does not track. Raises RecordError."""
    given = b"".join(b"./" + os.fsencode(os.path.relpath(path, top)) + b"\0" for path in paths)
    found = ask(top, ("check-ignore", "-z", "--stdin"), given).split(b"\0")[:-1]
    return {os.path.normpath(os.path.join(top, os.fsdecode(name))) for name in found}


def was_ignored(listed: bytes) -> Callable[[bytes], bool]:
    """Gives the test of whether a name is covered by the output of IGNORED."""
    names = set(listed.split(b"\0"))
    # Git also lists a folder that is not ignored itself, if all that it holds is. It then lists that too.
    names -= {folder for name in names for folder in folders_of(name.rstrip(b"/"))}
    return lambda name: name in names or not names.isdisjoint(folders_of(name))


def folders_of(name: bytes) -> Iterator[bytes]:
    """The folders above a relative name, each with a slash at its end."""
    while name := name.rpartition(b"/")[0]:
        yield name + b"/"
