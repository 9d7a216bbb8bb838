"""A conversation with the daemon for the length of one command. It is apart from reach.py, which the relay loads."""

import socket
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from moorage.cli.connect.in_process import in_process
from moorage.cli.connect.reach import reach_daemon
from moorage.client.conversation import Conversation
from moorage.client.link import Caller


@contextmanager
def converse(options: Namespace, client_name: str, *, no_daemon: bool) -> Iterator[Conversation]:
    caller = Caller("app-server", options.profile, options.overrides)
    reached = reach_daemon(caller, no_daemon)
    with closing(reached) if reached else in_process(caller) as sock:
        try:
            yield Conversation(sock, client_name)
        finally:
            with suppress(OSError):  # closing alone tells nobody while a thread is reading
                sock.shutdown(socket.SHUT_RDWR)
