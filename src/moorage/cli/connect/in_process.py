"""A moorage inside this process, for --no-daemon."""

import _socket
import signal
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

from moorage import home as files
from moorage.client import link
from moorage.domain.errors import DaemonError


def exit_on_signals() -> None:
    """Makes SIGTERM and SIGHUP end the process by an exception, so that it cleans up."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))


@contextmanager
def in_process(caller: link.DaemonCaller) -> Iterator[_socket.socket]:
    """Runs a moorage inside this process, and yields a socket on which the caller has been introduced."""
    from moorage.daemon.embedded import embedded  # the whole server, which other clients never load

    home = files.find_home()
    files.prepare_home(home)
    exit_on_signals()
    with embedded(home) as connect, closing(connect()) as sock:
        if not link.introduce(sock, caller):
            raise DaemonError(f"moorage could not start inside this process. See {files.LOG} in {home}.")
        yield sock
