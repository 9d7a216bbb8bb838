"""The macOS backend. Paths go in as parameters, so none is ever parsed as part of the profile."""

from collections.abc import Sequence

from moorage.sandbox.base import common_caveats
from moorage.sandbox.paths import HIDDEN, READ, WRITE
from moorage.sandbox.policy import KERNEL_VIEWS, Confinement

EXECUTABLE = "/usr/bin/sandbox-exec"

_START = """(version 1)
(deny default)
(allow process-fork process-exec sysctl-read pseudo-tty ipc-posix-sem ipc-posix-shm)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))"""
_DEVICES = """(deny file-read-data file-write* (regex #"^/dev/r?disk"))
(allow file-write-data file-ioctl
  (regex #"^/dev/(null|zero|tty|ptmx|ttys[0-9]+)$") (subpath "/dev/fd"))"""
_NETWORK = """(allow system-socket)
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip "*:*"))
(allow mach-lookup (global-name "com.apple.trustd.agent") (global-name "com.apple.SystemConfiguration.configd"))"""
# In a profile the last match decides, and rules come parents first.
_RULE = {
    WRITE: "(allow file-read* file-write* {0})",
    READ: "(allow file-read* {0})\n(deny file-write* {0})",
    HIDDEN: "(deny file-read* file-write* {0})\n(allow file-read-metadata {0})",
}


class Seatbelt:
    """Confines a command with sandbox-exec."""

    name = "seatbelt"
    confines_sockets = False

    def wrap(self, argv: Sequence[str], cwd: str, confinement: Confinement) -> list[str]:
        confinement.check()
        lines, parameters = [_START], []
        for index, (path, access) in enumerate(confinement.rules):
            if path not in KERNEL_VIEWS:
                lines.append(_RULE[access].format(f'(subpath (param "RULE{index}"))'))
                parameters += ["-D", f"RULE{index}={path}"]
        for index, path in enumerate([*confinement.pins(), *confinement.paths(WRITE)]):
            lines.append(f'(deny file-write-unlink (literal (param "PIN{index}")))')
            parameters += ["-D", f"PIN{index}={path}"]
        lines += [_DEVICES, _NETWORK] if confinement.network else [_DEVICES]
        return [EXECUTABLE, "-p", "\n".join(lines), *parameters, "--", *argv]

    def caveats(self, confinement: Confinement) -> list[str]:
        return common_caveats(confinement)
