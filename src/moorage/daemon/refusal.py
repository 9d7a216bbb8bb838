"""Telling the clients that wait for a daemon why it cannot start. On a full disk, its log cannot."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from moorage.domain.errors import DaemonError, MoorageError, out_of_memory
from moorage.files.disk import why_full

_STARTER_SECONDS = 0.5


@contextmanager
def starting(home: Path, listener: socket.socket) -> Iterator[None]:
    """Wraps a step of the start, and sends its failure to each client that is waiting on `listener`."""
    try:
        yield
    except MoorageError as error:
        _refuse(listener, error)
        raise
    except Exception as cause:
        if not (lack := out_of_memory(cause)) and not isinstance(cause, OSError):
            raise
        fix = f"Check that the disk of {home} has room and is writable, then retry."
        failure = DaemonError(lack or f"{cause}.{why_full(home)} {fix}")
        _refuse(listener, failure)
        raise failure from None


def _refuse(listener: socket.socket, error: MoorageError) -> None:
    reply = f"#refused The daemon could not start. {' '.join(str(error).splitlines())}\n".encode(errors="replace")
    listener.settimeout(_STARTER_SECONDS)
    with suppress(OSError):
        while True:
            with listener.accept()[0] as client, suppress(OSError):
                client.send(reply, socket.MSG_DONTWAIT)
            listener.setblocking(False)
