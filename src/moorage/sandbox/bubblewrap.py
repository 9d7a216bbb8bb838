"""The bubblewrap backend: the rules become mounts, in new user, pid, IPC and network namespaces."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from moorage.domain.errors import SandboxError
from moorage.home import bare_python
from moorage.sandbox import seccomp, sockets
from moorage.sandbox.base import absent_caveats, common_caveats, through_env
from moorage.sandbox.paths import HIDDEN, READ, WRITE, within
from moorage.sandbox.policy import Confinement

# bwrap takes its filter only as a descriptor, and the keeper passes none.
_OPEN_FILTER = 'exec "$@" 9<"$0"'
# bwrap shares the terminal with the command, and would die of a Ctrl-C that the command means to survive.
_IGNORE_KEYS = "trap '' INT QUIT; "
# A socket's path can have 107 bytes, and Python's forkserver needs 32 of them.
_LONGEST_TEMPORARY, _SHORT_TEMPORARY = 70, "/dev/tmp"
COMPLAINT = re.compile(r"bwrap: [^\n]{0,10000}\r?\n?")


class Bubblewrap:
    """Confines a command with bwrap."""

    name = "bubblewrap"

    def __init__(
        self, executable: str, run_directory: Path, *, env_resets_signals: bool, confines_sockets: bool = False
    ) -> None:
        self._executable, self._env_resets_signals = executable, env_resets_signals
        self._run_directory, self.confines_sockets = run_directory, confines_sockets
        self._written: set[Path] = set()

    def wrap(self, argv: Sequence[str], cwd: str, confinement: Confinement) -> list[str]:
        confinement.check()
        private = confinement.private if self.confines_sockets and confinement.may_read(sockets.PERL) else None
        try:
            filter_file = self._filter_file(unix=bool(private))
            mounts = _mounts(confinement)
        except OSError as error:
            raise SandboxError(
                f"The sandbox needs to create {error.filename}: {error.strerror}. Make its directory writable."
            ) from None
        options = ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL", "--seccomp", "9"]
        if not confinement.network:
            options.append("--unshare-net")
        script = _OPEN_FILTER
        if private:
            script, argv = _IGNORE_KEYS + script, sockets.only_in(private, argv)
            options += ["--setenv", sockets.QUIET, "1"]
            if confinement.temporary == private and len(os.fsencode(private)) > _LONGEST_TEMPORARY:
                mounts += ["--symlink", private, _SHORT_TEMPORARY, "--setenv", "TMPDIR", _SHORT_TEMPORARY]
        elif self._env_resets_signals:
            script, argv = _IGNORE_KEYS + script, through_env(["--default-signal=INT,QUIT", "--"], argv)
        bwrap = [self._executable, *options, *mounts, "--chdir", os.path.realpath(cwd)]
        writer = (
            [*bare_python("moorage.sandbox.git.writer"), *confinement.git_data, "--"] if confinement.git_data else []
        )
        return [*writer, "/bin/sh", "-c", script, str(filter_file), *bwrap, "--", *argv]

    def caveats(self, confinement: Confinement) -> list[str]:
        return common_caveats(confinement) + absent_caveats(confinement)

    def _filter_file(self, *, unix: bool) -> Path:
        path = self._run_directory / ("seccomp-unix.bpf" if unix else "seccomp.bpf")
        if path in self._written and path.exists():
            return path
        draft = path.with_name(f"seccomp.{os.urandom(4).hex()}")
        # Without the network, IP sockets reach only the namespace's own loopback, which test servers need.
        draft.write_bytes(seccomp.program(os.uname().machine, ip=True, unix=unix))
        draft.replace(path)
        self._written.add(path)
        return path


def vanished_folder(output: str, confinement: Confinement) -> str | None:
    """The protected folder that bwrap lost while it mounted it, if that is all that a command's output says."""
    if not COMPLAINT.fullmatch(output):
        return None
    return max((path for path in confinement.metadata if path in output), key=len, default=None)


def _mounts(confinement: Confinement) -> list[str]:
    mounts: list[str] = []
    worktree = confinement.worktree
    # Root needs no capability to write the kernel's settings.
    sealed = ["/proc"] if os.geteuid() == 0 else []
    # A mount point cannot be renamed, so a pin is a directory mounted on itself.
    for path, access in sorted([*confinement.rules, *((pin, WRITE) for pin in confinement.pins())]):
        is_profiles = bool(confinement.profile and path in confinement.profile.rules)
        may_be_missing = path in confinement.metadata and not (worktree and within(path, worktree.path))
        if not os.path.lexists(path) and not may_be_missing and not is_profiles:
            # Only what exists can be mounted on, and a missing home must not be left for the command to create.
            os.makedirs(path, 0o700, exist_ok=True)
        if path == "/dev":
            mounts += ["--dev", path]
        elif path == "/proc":
            mounts += ["--proc", path]
        elif path in confinement.metadata and access == READ:
            mounts += ["--ro-bind-try", path, path]  # Codex's sandbox makes and removes such folders all the time
        elif access != HIDDEN:
            mounts += ["--ro-bind" if access == READ else "--bind", path, path]
        elif os.path.isdir(path):
            mounts += ["--tmpfs", path]
            sealed.append(path)
        else:
            # The mount forbids devices, so opening it fails instead of reading as empty.
            mounts += ["--ro-bind", "/dev/null", path]
    if worktree:  # for programs that do not take git from PATH
        mounts += ["--ro-bind", f"{worktree.kept}/inner-pointer", f"{worktree.path}/.git"]
    mounts += [word for link, target in confinement.shown_links for word in ("--symlink", target, link)]
    return mounts + [word for path in sealed for word in ("--remount-ro", path)]
