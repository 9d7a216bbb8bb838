"""The bubblewrap backend: the rules become mounts, in new user, pid, IPC and network namespaces."""

import os
from collections.abc import Sequence
from pathlib import Path

from moorage.domain.errors import SandboxError
from moorage.sandbox import seccomp
from moorage.sandbox.base import common_caveats, through_env
from moorage.sandbox.paths import HIDDEN, READ, WRITE
from moorage.sandbox.policy import Confinement

# bwrap takes its filter only as a descriptor, and the keeper passes none.
_OPEN_FILTER = 'exec "$@" 9<"$0"'
# bwrap shares the terminal with the command, and would die of a Ctrl-C that the command means to survive.
_IGNORE_KEYS = "trap '' INT QUIT; "


class Bubblewrap:
    """Confines a command with bwrap."""

    name = "bubblewrap"

    def __init__(self, executable: str, run_directory: Path, *, env_resets_signals: bool) -> None:
        self._executable, self._env_resets_signals = executable, env_resets_signals
        self._filter = run_directory / "seccomp.bpf"
        self._written = False

    def wrap(self, argv: Sequence[str], cwd: str, confinement: Confinement) -> list[str]:
        confinement.check()
        try:
            self._write_filter()
            mounts = _mounts(confinement)
        except OSError as error:
            raise SandboxError(
                f"The sandbox needs to create {error.filename}: {error.strerror}. Make its directory writable."
            ) from None
        options = ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL", "--seccomp", "9"]
        if not confinement.network:
            options.append("--unshare-net")
        script = _OPEN_FILTER
        if self._env_resets_signals:
            script, argv = _IGNORE_KEYS + script, through_env(["--default-signal=INT,QUIT", "--"], argv)
        bwrap = [self._executable, *options, *mounts, "--chdir", os.path.realpath(cwd)]
        return ["/bin/sh", "-c", script, str(self._filter), *bwrap, "--", *argv]

    def caveats(self, confinement: Confinement) -> list[str]:
        return common_caveats(confinement)

    def _write_filter(self) -> None:
        if self._written and self._filter.exists():
            return
        draft = self._filter.with_suffix(f".{os.urandom(4).hex()}")
        # Without the network, IP sockets reach only the namespace's own loopback, which test servers need.
        draft.write_bytes(seccomp.program(os.uname().machine, ip=True))
        draft.replace(self._filter)
        self._written = True


def _mounts(confinement: Confinement) -> list[str]:
    mounts: list[str] = []
    # Root needs no capability to write the kernel's settings.
    sealed = ["/proc"] if os.geteuid() == 0 else []
    # A mount point cannot be renamed, so a pin is a directory mounted on itself.
    for path, access in sorted([*confinement.rules, *((pin, WRITE) for pin in confinement.pins())]):
        if not os.path.lexists(path) and path not in confinement.metadata:
            # Only what exists can be mounted on, and a missing home must not be left for the command to create.
            os.makedirs(path, 0o700, exist_ok=True)
        if path == "/dev":
            mounts += ["--dev", path]
        elif path == "/proc":
            mounts += ["--proc", path]
        elif access != HIDDEN:
            mounts += ["--ro-bind" if access == READ else "--bind", path, path]
        elif os.path.isdir(path):
            mounts += ["--tmpfs", path]
            sealed.append(path)
        else:
            # The mount forbids devices, so opening it fails instead of reading as empty.
            mounts += ["--ro-bind", "/dev/null", path]
    return mounts + [word for path in sealed for word in ("--remount-ro", path)]
