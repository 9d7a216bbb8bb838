"""Publishing the ports that listen in a namespace, each on a free port of the machine's loopback."""

import os
import socket
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import partial

from moorage.runtime.tasks import Tasks
from moorage.sandbox.network import socket_table
from moorage.sandbox.network.connections import Listener, Stream, join
from moorage.sandbox.network.namespace import PROXY_PORT, Namespace

MOST_PUBLISHED = 32

_MOST_REMEMBERED = _MOST_NOTICES = 256
# Tests open many ports that the kernel chooses, and soon close them. The user need not hear of those.
_FIRST_CHOSEN_PORT = 32768
_BRIEF_SECONDS = 3


class Ports:
    """The published ports of one namespace."""

    def __init__(self, namespace: Namespace, usual: dict[int, int], tell: Callable[[str], None]) -> None:
        """`usual` has the number that each port was last given, so that a restarted server keeps its address.

        `tell` is given news for the user, and may be given the same again.
        """
        self._namespace, self._usual, self._tell = namespace, usual, tell
        self._listeners: dict[int, Listener] = {}
        self._tasks = Tasks()
        self._due: dict[int, float] = {}
        """When the user is to hear of each new port."""
        self._notices = 0
        self.inside: dict[int, str] = {}
        """What listened when `update` last looked: each port with its address."""
        self.untold: dict[int, str] = {}
        """A sentence on each published port that the model has not heard of."""

    @property
    def published(self) -> dict[int, int]:
        """Each published port with its number on the machine's loopback."""
        return {port: listener.port for port, listener in self._listeners.items()}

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
            self._due.pop(port, None)
        for port in sorted(self.inside.keys() - self._listeners.keys()):
            if len(self._listeners) >= MOST_PUBLISHED:
                self._tell(f"Only {MOST_PUBLISHED} ports of this thread are published. End a server to make room.")
                break
            try:
                self._publish(port)
            except OSError as error:
                self._tell(f"Port {port} of this thread cannot be published: {error}.")
        self._give_notices(time.monotonic())

    def take_news(self) -> list[str]:
        """Looks again, and returns what the model has not been told. The user is then told all of it too."""
        self.update()
        self._give_notices(float("inf"))
        untold, self.untold = self.untold, {}
        return [f"{text} for the user and browsers. Your commands use {port}." for port, text in untold.items()]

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
        self._due[port] = time.monotonic() + (_BRIEF_SECONDS if port >= _FIRST_CHOSEN_PORT else 0)

    def _give_notices(self, now: float) -> None:
        for port in [port for port, due in self._due.items() if due <= now]:
            del self._due[port]
            self._notices += 1
            self._tell(
                self.untold[port] if self._notices <= _MOST_NOTICES else "Further ports are published unannounced."
            )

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
