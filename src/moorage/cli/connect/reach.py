"""Choosing between the daemon and a moorage inside this process."""

import _socket
import sys

from moorage import home as files
from moorage.client import link


def reach_daemon(caller: link.Caller, no_daemon: bool) -> _socket.socket | None:
    """None if this process has to do the work itself."""
    try:
        return None if no_daemon else link.connect(files.find_home(), caller)
    except link.OtherNamespaceError:
        print(
            "moorage: The daemon is in another mount namespace, so this process runs its own servers.", file=sys.stderr
        )
        return None
