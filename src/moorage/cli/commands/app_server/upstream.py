"""Where a connection's frames go: a socket on which the app-server protocol is spoken in lines."""

import asyncio
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

from moorage.client import link
from moorage.domain.errors import DaemonError

Opener = Callable[[], AbstractAsyncContextManager[socket.socket]]

_EXIT_SECONDS = 1


@asynccontextmanager
async def to_daemon(caller: link.DaemonCaller) -> AsyncIterator[socket.socket]:
    """Connects to the daemon through a new relay, so that the connection outlives the daemon as one on stdio does."""
    flags = [f"--config={each}" for each in caller.overrides] + [f"--profile={caller.profile}"] * bool(caller.profile)
    command = [sys.executable, "-P", "-m", "moorage", "app-server", *flags]
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            # In a session of its own, so that Ctrl-C reaches only the listener, which ends things in order.
            fd = theirs.fileno()
            relay = await asyncio.create_subprocess_exec(*command, stdin=fd, stdout=fd, start_new_session=True)
        try:
            yield ours
        finally:
            try:
                with suppress(TimeoutError):
                    await asyncio.wait_for(relay.wait(), _EXIT_SECONDS)
            finally:
                with suppress(ProcessLookupError):
                    relay.kill()
                await relay.wait()


@asynccontextmanager
async def to_this_process(
    caller: link.DaemonCaller, connect: Callable[[], socket.socket]
) -> AsyncIterator[socket.socket]:
    """Connects to the moorage that runs inside this process."""
    with connect() as sock:
        # This blocks the loop for a moment. On threads, two introductions would race for the umask.
        if not link.introduce(sock, caller):
            raise DaemonError("moorage is stopping.")
        yield sock
