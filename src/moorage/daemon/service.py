"""A running moorage's store, pool and host, in a daemon or in a client's own process."""

from __future__ import annotations

import asyncio
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

from moorage.config.node import node_settings
from moorage.domain.errors import DaemonError
from moorage.domain.settings import ClientContext
from moorage.files import disk
from moorage.host.host import Host
from moorage.host.services import Services
from moorage.net.http import Http
from moorage.pool.context import PoolContext
from moorage.process.child import Spawner
from moorage.runtime.metrics import Metrics
from moorage.store.sqlite.store import SqliteStore

if TYPE_CHECKING:
    from moorage.host.cluster.host import ClusterHost
    from moorage.store.postgres.store import PostgresStore

_RUN = "run"


class Service:
    """Builds the pool and the host over the stores, and closes them in order."""

    def __init__(self, home: Path, local: SqliteStore, shared: PostgresStore | None) -> None:
        """The pool is this machine's own, so its catalogs stay in `local` even where the threads are shared."""
        self.metrics, self._local = Metrics(), local
        self._pool_context = context = PoolContext(home, local, Spawner(home, home / _RUN), Http(), self.metrics)
        self._services = Services(context, shared or local, home / _RUN)
        self.node: ClusterHost | None = None
        if shared:
            from moorage.host.cluster.host import ClusterHost

            self.node = ClusterHost(self._services, shared, absent_client)
        self.host = self.node or Host(self._services)
        self.limits = context.limits
        self.stop_wanted = asyncio.Event()
        self.stays_when_idle = False
        self.serves_remote_clients = False

    @property
    def is_needed(self) -> bool:
        """Whether a stop would cut a turn or a server's call short, or leave remote clients with nothing."""
        return self.serves_remote_clients or self.host.is_working or self._services.pool.has_calls

    def why_not_ready(self) -> str | None:
        """Says why a load balancer should send its clients elsewhere, if it should."""
        if self.stop_wanted.is_set():
            return "stopping"
        if self.node and self.node.lease.is_draining:
            return "draining"
        return "no lease" if self.node and time.monotonic() >= self.node.lease.deadline else None

    async def close(self) -> None:
        await self.host.close()
        await self._services.pool.close()
        await self._pool_context.close()
        await self._services.store.close()
        if self.node:
            await self._local.close()


async def open_service(home: Path) -> Service:
    """Opens the stores that a home is set up for, and builds the service over them."""
    settings = node_settings(home)

    def make_room() -> bool:
        from moorage.host import cleanup  # a daemon that only serves the hub does without

        return cleanup.make_room(home)

    while disk.is_full(home) and make_room():  # no client is served yet
        pass
    try:
        (home / _RUN).mkdir(mode=0o700, exist_ok=True)
        local = SqliteStore(home, home / _RUN, make_room)
    except OSError as error:
        raise DaemonError(
            f"Cannot write to {home}: {error.strerror}.{disk.why_full(home)} Make it writable, with room on its disk."
        ) from None
    if settings is None:
        return Service(home, local, None)
    from moorage.store.postgres.store import PostgresStore

    shared = PostgresStore(settings, local.owner.name)
    await shared.open(local.owner.departed)
    return Service(home, local, shared)


def absent_client() -> ClientContext:
    """Gives the context for work that no local client stands behind."""
    return ClientContext(cwd="/", env=dict(os.environ), is_absent=True)
