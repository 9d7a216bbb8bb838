"""A network namespace that the daemon holds by its descriptors. The keeper does whatever must be done inside it."""

import asyncio
import io
import socket
from collections.abc import Sequence
from typing import Self

from moorage.process.child import Spawner
from moorage.process.namespaces import OK
from moorage.runtime.streams import OUT_OF_DESCRIPTORS
from moorage.runtime.tasks import settle

PROXY_PORT = 63128
"""It is above the ports that the kernel hands out, and far from those that servers choose."""

_ANSWER_SECONDS = 30
_DESCRIPTORS = 4


class Namespace:
    """A network with only a loopback. It lasts while this is open, or a command is in it."""

    def __init__(self, spawner: Spawner, fds: Sequence[int]) -> None:
        self._spawner = spawner
        self.files = (io.FileIO(fds[0]), io.FileIO(fds[1]))
        """What a child enters."""
        self.listener = socket.socket(fileno=fds[2])
        """It listens inside, on PROXY_PORT."""
        self.table = socket.socket(fileno=fds[3])
        """It lists the sockets inside."""

    @classmethod
    async def make(cls, spawner: Spawner) -> Self:
        """Makes a namespace. Raises OSError."""
        return cls(spawner, await _from_keeper(spawner, (), PROXY_PORT, _DESCRIPTORS))

    async def connect(self, address: str, port: int) -> socket.socket:
        """Connects to a server inside. Raises OSError."""
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        sock = socket.socket(fileno=(await _from_keeper(self._spawner, self.files, int(family), 1))[0])
        try:
            sock.setblocking(False)
            await asyncio.wait_for(asyncio.get_running_loop().sock_connect(sock, (address, port)), _ANSWER_SECONDS)
        except BaseException:
            sock.close()
            raise
        return sock

    def close(self) -> None:
        for each in (*self.files, self.listener, self.table):
            each.close()


async def _from_keeper(spawner: Spawner, files: Sequence[io.FileIO], number: int, count: int) -> list[int]:
    loop = asyncio.get_running_loop()
    ours, theirs = socket.socketpair()
    with ours:
        spawner.ask_for_sockets(theirs.detach(), files, number)
        is_readable: asyncio.Future[None] = loop.create_future()
        loop.add_reader(ours.fileno(), settle, is_readable, None)
        try:
            if not (await asyncio.wait([is_readable], timeout=_ANSWER_SECONDS))[0]:
                raise OSError(f"the keeper process did not answer in {_ANSWER_SECONDS} s")
        finally:
            loop.remove_reader(ours.fileno())
        said, fds, _, _ = socket.recv_fds(ours, 1024, count)
    if said == OK and len(fds) == count:
        return fds
    for fd in fds:
        socket.close(fd)
    raise OSError(OUT_OF_DESCRIPTORS if said == OK else said.decode(errors="replace") or "the keeper gave no answer")
