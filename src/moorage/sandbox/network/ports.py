"""Publishing the ports that listen in a namespace, each on a free port of the machine's loopback."""

import os
import socket
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import partial

from moorage.runtime.tasks import Tasks
from moorage.sandbox.network import socket_table
from moorage.sandbox.network.connections import Listener, Stream, join
from moorage.sandbox.network.namespace import PROXY_PORT, Namespace

MOST_PUBLISHED = 32

_MOST_REMEMBERED = 256


class Ports:
    """The published ports of one namespace."""

    def __init__(self, namespace: Namespace, usual: dict[int, int], tell: Callable[[str], None]) -> None:
        """`usual` has the number that each port was last given, so that a restarted server keeps its address.

        `tell` is given news for the user, and may be given the same again.
        """
        self._namespace, self._usual, self._tell = namespace, usual, tell
        self._listeners: dict[int, Listener] = {}
        self._tasks = Tasks()
        self.inside: dict[int, str] = {}
        """What listened when `update` last looked: each port with its address."""
        self.untold: dict[int, str] = {}
        """A sentence on each published port that the model has not heard of."""

    def update(self) -> None:
        """Publishes the ports that have begun to listen, and withdraws those that have stopped."""
        try:
            self.inside = socket_table.listening(self._namespace.table)
        except OSError as error:
            self._tell(f"No port of this thread is published: the kernel lists none ({error}). It needs tcp_diag.")
            return
        self.inside.pop(PROXY_PORT, None)
        for port in self._listeners.keys() - self.inside.keys():
            self._listeners.pop(port).close()
            self.untold.pop(port, None)
        for port in sorted(self.inside.keys() - self._listeners.keys()):
            if len(self._listeners) >= MOST_PUBLISHED:
                self._tell(f"Only {MOST_PUBLISHED} ports of this thread are published. End a server to make room.")
                break
            try:
                self._publish(port)
            except OSError as error:
                self._tell(f"Port {port} of this thread cannot be published: {error}.")

    def close(self) -> None:
        self._tasks.cancel()
        while self._listeners:
            self._listeners.popitem()[1].close()

    def _publish(self, port: int) -> None:
        sock = _free_port(self._usual.pop(port, 0), self.inside)
        listener = self._listeners[port] = Listener(sock, partial(self._serve, port), self._tasks)
        self._usual[port] = listener.port
        if len(self._usual) > _MOST_REMEMBERED:
            del self._usual[next(iter(self._usual))]
        self.untold[port] = f"Port {port} of this thread is published at http://127.0.0.1:{listener.port}"
        self._tell(self.untold[port])

    async def _serve(self, port: int, outer: Stream) -> None:
        peer, own = map(outer.writer.get_extra_info, ("peername", "sockname"))
        if peer and port in self.inside and socket_table.user_of(peer, own) == os.geteuid():
            async with await Stream.of(await self._namespace.connect(self.inside[port], port)) as inner:
                await join(outer, inner)


def _free_port(usual: int, avoided: Collection[int]) -> socket.socket:
    """Listens on a port whose number is not in use inside, where it would be taken for the machine's own service."""
    if usual and usual not in avoided:
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", usual))
    with ExitStack() as unwanted:
        while (sock := socket.create_server(("127.0.0.1", 0))).getsockname()[1] in avoided:
            unwanted.enter_context(sock)
        return sock
