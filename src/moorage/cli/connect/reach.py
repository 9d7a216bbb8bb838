"""Choosing between the daemon and a moorage inside this process.

Every editor window imports this, so it is apart from `in_process.py` and `conversation.py`, which import more.
"""

import _socket
import sys

from moorage import home as files
from moorage.client import link


def reach_daemon(caller: link.DaemonCaller, no_daemon: bool) -> _socket.socket | None:
    """Connects to the daemon, which is started if need be. Returns None if this process has to do the work itself."""
    try:
        return None if no_daemon else link.connect(files.find_home(), caller)
    except link.OtherNamespaceError:
        print(
            "moorage: The daemon is in another mount namespace, so this process runs its own servers.", file=sys.stderr
        )
        return None
