"""Serving one of the daemon's fronts on this process's stdio."""

import os

from moorage import home as files
from moorage.cli.connect.reach import reach_daemon
from moorage.client import bare_json
from moorage.client.link import DaemonCaller
from moorage.domain.errors import DaemonError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def serve_stdio(caller: DaemonCaller, no_daemon: bool = False) -> int:
    """Serves the caller's front until stdin ends. With a daemon, this process becomes the relay and never returns."""
    if sock := reach_daemon(caller, no_daemon):
        os.set_inheritable(sock.fileno(), True)
        command = [
            *files.bare_python("moorage.cli.relay"),
            caller.purpose,
            str(sock.fileno()),
            caller.profile or "",
            bare_json.dumps(caller.hub),
            *caller.overrides,
        ]
        os.execv(command[0], command)
    from moorage.cli.connect.in_process import in_process
    from moorage.cli.relay import relay

    with in_process(caller) as sock:
        relay(caller.purpose, sock, _no_second_chance)
    return 0


def _no_second_chance() -> "NoReturn":
    raise DaemonError("moorage closed this connection, as its output went unread. Start it again.")
