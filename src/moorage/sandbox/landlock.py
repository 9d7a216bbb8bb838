"""The Landlock backend, as the daemon sees it. `launcher` does the work, in the command's own process tree."""

import os
import stat
from collections.abc import Sequence

from moorage.domain.errors import SandboxError
from moorage.home import bare_python
from moorage.sandbox import sockets
from moorage.sandbox.base import absent_caveats, common_caveats
from moorage.sandbox.paths import READ, WRITE, access_to, within
from moorage.sandbox.policy import Confinement


class Landlock:
    """Confines a command by starting it through moorage's launcher."""

    name = "landlock"

    def __init__(self, abi: int, because: str = "") -> None:
        self._abi, self.confines_sockets = abi, abi >= sockets.FIRST_ABI
        self.because = because

    def standing_in(self, because: str) -> "Landlock":
        """This backend, with sentences for the user on why bubblewrap is not used and how to mend that."""
        return Landlock(self._abi, because)

    def wrap(self, argv: Sequence[str], cwd: str, confinement: Confinement) -> list[str]:
        confinement.check()
        rules = _rules(confinement)
        if fault := unprotected(confinement):
            raise SandboxError(f"{fault} {self.because}".strip())
        scratch = _make_scratch(confinement) if _barrier(confinement.temporary, rules) else ""
        settings = [str(self._abi), "ip" if confinement.network else "no-ip", cwd, scratch]
        settings.append(confinement.private or "" if self.confines_sockets else "")
        words = [f"{access}{path}" for path, access in rules.items()]
        return [*bare_python("moorage.sandbox.launcher"), *settings, *words, "--", *argv]

    def caveats(self, confinement: Confinement) -> list[str]:
        found = [*common_caveats(confinement), *absent_caveats(confinement)]
        # A worktree's .git file is put back after each command.
        if unguarded := confinement.metadata - {confinement.worktree and f"{confinement.worktree.path}/.git"}:
            found.append(
                f"Landlock cannot keep {', '.join(sorted(unguarded))} read-only, so a command can plant a "
                "git hook or a setting there that later runs outside the sandbox. Only bubblewrap prevents that."
            )
        rules = _rules(confinement)
        for root in confinement.paths(WRITE):
            if root != confinement.workspace and (barrier := _barrier(root, rules)):
                moved = f" TMPDIR is set to {_scratch(confinement)}." if root == confinement.temporary else ""
                found.append(
                    f"To protect {barrier}, Landlock lets commands create and remove nothing directly in {root}, or in "
                    f"the directories between the two.{moved}"
                )
        if self._abi < 2:
            found.append("This kernel's Landlock cannot rename or link across directories. Linux 5.19 can.")
        if self._abi < 6:
            found.append("This kernel's Landlock lets a command signal your other processes. Linux 6.12 stops that.")
        return found


def unprotected(confinement: Confinement) -> str | None:
    """Says why no command can run under Landlock, if the workspace is writable and holds a protected path."""
    if barrier := _barrier(confinement.workspace, _rules(confinement)):
        return (
            f"Landlock cannot make {confinement.workspace} writable and still protect {barrier} inside it. "
            "Work in a narrower directory, use the read-only sandbox, or use bubblewrap."
        )
    return None


def _rules(confinement: Confinement) -> dict[str, int]:
    rules = {path: access for path, access in confinement.rules if path not in confinement.metadata}
    # Landlock itself keeps a process out of the private parts of /proc. POSIX semaphores are files in /dev/shm.
    return {"/dev/shm": WRITE} | rules | {"/proc": READ}


def _barrier(directory: str, rules: dict[str, int]) -> str | None:
    """A protected path inside a writable directory, which then can have no grant: one covers all below it."""
    if access_to(directory, rules) != WRITE:
        return None
    return next((path for path, access in rules.items() if access != WRITE and within(path, directory)), None)


def _scratch(confinement: Confinement) -> str:
    return os.path.join(confinement.temporary, f"moorage-tmp-{os.geteuid()}")


def _make_scratch(confinement: Confinement) -> str:
    path = _scratch(confinement)
    try:
        os.makedirs(path, 0o700, exist_ok=True)
        found = os.lstat(path)
    except OSError as error:
        raise SandboxError(f"Cannot create {path}: {error.strerror}. Set TMPDIR to a writable directory.") from None
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
        raise SandboxError(f"{path} is not a directory of yours. Remove it, or set TMPDIR to another directory.")
    return path
