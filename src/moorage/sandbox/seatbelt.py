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
(allow sysctl-write (sysctl-name "kern.grade_cputype"))
(allow signal process-info* (target same-sandbox))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))"""
"""Java asks for kern.grade_cputype in a way that counts as a write."""
_SERVICES = ("system.opendirectoryd.libinfo", "PowerManagement.control")
_NETWORK_SERVICES = (
    *("SecurityServer", "trustd.agent", "ocspd"),  # TLS
    *("networkd", "SystemConfiguration.configd", "SystemConfiguration.DNSConfiguration"),
    *("bsd.dirhelper", "system.opendirectoryd.membership"),  # the user's directories
)
# The kernel marks the terminals that a command opens for itself. The one that it inherits needs only ioctl.
_DEVICES = """(allow file-read-data (literal "/"))
(deny file-write* (subpath "/dev"))
(deny file-read-data (regex #"^/dev/(r?disk|ttys[0-9])"))
(allow file-read* (regex #"^/dev/u?random$"))
(allow file-read* file-write-data file-ioctl (regex #"^/dev/(null|zero|tty|ptmx)$") (subpath "/dev/fd"))
(allow file-ioctl (regex #"^/dev/ttys[0-9]+$"))
(allow file-read* file-write* (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))"""
_NETWORK = """(allow system-socket (require-all (socket-domain AF_SYSTEM) (socket-protocol 2)))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip "*:*"))"""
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
        for index, (path, access) in enumerate(sorted(confinement.rules + confinement.absent)):
            if path not in KERNEL_VIEWS:
                lines.append(_RULE[access].format(f'(subpath (param "RULE{index}"))'))
                parameters += ["-D", f"RULE{index}={path}"]
        for index, path in enumerate([*confinement.pins(), *confinement.paths(WRITE)]):
            lines.append(f'(deny file-write-unlink (literal (param "PIN{index}")))')
            parameters += ["-D", f"PIN{index}={path}"]
        lines += [_DEVICES, _NETWORK] if confinement.network else [_DEVICES]
        services = _SERVICES + _NETWORK_SERVICES if confinement.network else _SERVICES
        lines += [f'(allow mach-lookup (global-name "com.apple.{name}"))' for name in services]
        return [EXECUTABLE, "-p", "\n".join(lines), *parameters, "--", *argv]

    def caveats(self, confinement: Confinement) -> list[str]:
        return common_caveats(confinement)
