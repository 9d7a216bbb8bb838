"""A running moorage: its store, pool and host, and the clients connected to it."""

from __future__ import annotations

import asyncio
import os
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from moorage.config.node import node_settings
from moorage.daemon.connection import Connection
from moorage.domain.errors import DaemonError
from moorage.domain.settings import ClientContext
from moorage.host.host import Host
from moorage.host.services import Services
from moorage.net.http import Http
from moorage.pool.context import PoolContext
from moorage.process.child import Spawner
from moorage.runtime.metrics import Metrics
from moorage.runtime.streams import OUT_OF_DESCRIPTORS
from moorage.store.sqlite.store import SqliteStore

if TYPE_CHECKING:
    from moorage.host.cluster.host import ClusterHost
    from moorage.store.postgres.store import PostgresStore

SPARE_CONNECTIONS = 64
_RUN = "run"
_FEW = 8
_FAREWELL_SECONDS = 1


class Service:
    def __init__(self, home: Path, local: SqliteStore, shared: PostgresStore | None) -> None:
        """The pool is this machine's own, so its catalogs stay in `local` even where the threads are shared."""
        self.metrics, self._local = Metrics(), local
        self._means = means = PoolContext(home, local, Spawner(home, home / _RUN), Http(), self.metrics)
        self._services = Services(means, shared or local, home / _RUN)
        self.node: ClusterHost | None = None
        if shared:
            from moorage.host.cluster.host import ClusterHost

            self.node = ClusterHost(self._services, shared, absent_client)
        self.host = self.node or Host(self._services)
        self.on_client_gone: Callable[[], None] = lambda: None
        self.connections: set[Connection] = set()
        self.newcomers: dict[Connection, None] = {}
        """Those that do not count towards the limit, the oldest first: not yet introduced, or let in past it."""
        self.limits = means.limits
        self.stop_wanted = asyncio.Event()
        self.stays_when_idle = False
        self.serves_remote_clients = False
        self.give_way: Callable[[], None] | None = None
        """Stops it when its turns have ended. Only a daemon that a client started does so."""
        self.link_for: Callable[[ClientContext], str] | None = None
        """Gives a link to the web page, which only a daemon has."""
        self.lend_to_hub: Callable[[ClientContext], None] = lambda _: None
        self.hub_address: Callable[[bool], str] | None = None
        """Gives the URL and the token of the hub over HTTP; a new token, if told to."""

    def why_not_ready(self) -> str | None:
        """Why a load balancer should send its clients elsewhere."""
        if self.stop_wanted.is_set():
            return "stopping"
        if self.node and self.node.lease.is_draining:
            return "draining"
        return "no lease" if self.node and time.monotonic() >= self.node.lease.deadline else None

    def accept(self, sock: socket.socket) -> None:
        self.connections.add(connection := Connection(self, sock))
        self.newcomers[connection] = None
        is_crowded = len(self.newcomers) > SPARE_CONNECTIONS and (
            len(self.connections) > self.limits().max_connections + SPARE_CONNECTIONS
        )
        if is_crowded or (connection.is_among_the_last and len(self.newcomers) > _FEW):
            oldest = next(iter(self.newcomers))
            del self.newcomers[oldest]
            oldest.refuse("Too many clients are connecting at once. Try again.")

    def admit(self, connection: Connection) -> str | None:
        """Counts it, or else says why there is no room."""
        admitted = len(self.connections) - len(self.newcomers)
        if admitted and admitted >= (limit := self.limits().max_connections):
            return (
                f"The daemon has reached its limit of {limit} clients. "
                "Close some, or raise max_connections in config.toml."
            )
        if connection.is_among_the_last:
            return f"{OUT_OF_DESCRIPTORS}."
        self.newcomers.pop(connection, None)
        return None

    def forget(self, connection: Connection) -> None:
        self.connections.discard(connection)
        self.newcomers.pop(connection, None)
        self.on_client_gone()

    async def close(self) -> None:
        """Turns end first, while their clients can still hear of it."""
        await self.host.close()
        if farewells := [asyncio.ensure_future(each.say_goodbye(_FAREWELL_SECONDS)) for each in self.connections]:
            await asyncio.wait(farewells)
        await self._services.pool.close()
        await self._means.close()
        await self._services.store.close()
        if self.node:
            await self._local.close()


async def open_service(home: Path) -> Service:
    settings = node_settings(home)
    try:
        (home / _RUN).mkdir(mode=0o700, exist_ok=True)
        local = SqliteStore(home, home / _RUN)
    except OSError as error:
        raise DaemonError(
            f"Cannot write to {home}: {error.strerror}. Make it writable, with room on its disk."
        ) from None
    if settings is None:
        return Service(home, local, None)
    from moorage.store.postgres.store import PostgresStore

    shared = PostgresStore(settings, local.owner.name)
    await shared.open(local.owner.departed)
    return Service(home, local, shared)


def absent_client() -> ClientContext:
    """For work that no local client stands behind."""
    return ClientContext(cwd="/", env=dict(os.environ), is_absent=True)
