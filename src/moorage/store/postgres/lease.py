"""This node's lease, under which it owns all of its threads.

Postgres's clock says when a lease has expired. The node gives it up sooner by its own, so that its commands have
ended before another node can take over. A lease that was lost is never renewed: the node joins again under a new id.
Unlike the daemon's other deadlines, the lease runs on while the daemon is stopped.
"""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Sequence

from moorage import __version__
from moorage.config.node import NodeSettings
from moorage.domain.errors import StoreError
from moorage.runtime.loop import call_in_real_time
from moorage.store.postgres.database import Database
from moorage.store.postgres.schema import VERSION

log = logging.getLogger(__name__)

LIVING = "(SELECT id FROM moorage_nodes WHERE expires_at > clock_timestamp())"
_TRUSTED_SHARE = 0.75
_RENEWALS = 10
_JOIN = f"""
    WITH gone AS (
        DELETE FROM moorage_nodes WHERE process = ANY($7) OR expires_at < now() - interval '1 hour'
    )
    INSERT INTO moorage_nodes (id, expires_at, address, is_draining, process, name, version, format)
    VALUES ($1, clock_timestamp() + $2 * interval '1 second', $3, $4, $5, $6, $8, {VERSION})
"""
_RENEW = """
    UPDATE moorage_nodes SET expires_at = clock_timestamp() + $2 * interval '1 second', address = $3, is_draining = $4
    WHERE id = $1 AND expires_at > clock_timestamp()
    RETURNING true
"""


class NodeLease:
    """Takes and renews this node's lease, and gives it up when it cannot be renewed in time."""

    def __init__(self, settings: NodeSettings, process: str) -> None:
        self._database = Database(settings.url)  # its own, so that a renewal never queues behind other work
        self._process, self.name, self.seconds = process, settings.name, settings.lease_seconds
        self.id = ""
        """Empty while there is no lease."""
        self.deadline = 0.0
        """On the monotonic clock."""
        self.address: str | None = None
        self.is_draining = False
        self.trouble = ""
        self.on_change: Callable[[], None] = lambda: None
        """Told when the lease has been taken, renewed or lost."""
        self._expiry: asyncio.TimerHandle | None = None

    def held(self) -> str:
        """Gives the lease's id, or raises StoreError.

        It looks at the clock, since no timer runs in a frozen process.
        """
        if self.id and time.monotonic() >= self.deadline:
            self.lose("it could not be renewed in time")
        if not self.id:
            why = self.trouble or "Retry in a moment."
            raise StoreError(f"Node {self.name} has lost its lease, and writes nothing until it has a new one. {why}")
        return self.id

    async def take(self, dead_processes: Sequence[str] = ()) -> None:
        """Joins the cluster under a new id. The leases of processes that are known to be dead end at once."""
        new_id, began = os.urandom(8).hex(), time.monotonic()
        values = (new_id, *self._terms(), self._process, self.name, [self._process, *dead_processes], __version__)
        await self._database.run(lambda connection: connection.execute(_JOIN, *values), self.seconds / 2)
        self.id = new_id
        self._extend(began)

    async def keep(self) -> None:
        """Renews the lease, or takes a new one after a loss, until it is cancelled."""
        while True:
            is_due = asyncio.Event()
            call_in_real_time(self.seconds / _RENEWALS / (4 if self.trouble else 1), is_due.set)
            await is_due.wait()
            try:
                if self.id:
                    await self.renew()
                else:
                    await self.take()
                    log.warning("this node has joined again, under a new lease")
            except StoreError as error:
                if not self.trouble:
                    log.warning("%s", error)
                self.trouble = str(error)

    async def renew(self) -> None:
        values, began = (self.held(), *self._terms()), time.monotonic()
        is_renewed = await self._database.run(lambda connection: connection.fetchval(_RENEW, *values), self.seconds / 3)
        if self.held() == values[0]:
            self._extend(began) if is_renewed else self.lose("Postgres says that it has expired")

    def lose(self, why: str) -> None:
        if self.id:
            log.warning("this node gives up its lease, since %s", why)
            self.id, self.deadline = "", 0.0
            self.on_change()

    async def give_back(self) -> None:
        own, self.id = self.id, ""
        try:
            if own:
                statement = "DELETE FROM moorage_nodes WHERE id = $1"
                await self._database.run(lambda connection: connection.execute(statement, own), 2)
        except StoreError as error:
            log.warning("the lease is left to expire. %s", error)
        finally:
            self._database.close()

    def _terms(self) -> tuple[float, str | None, bool]:
        return float(self.seconds), self.address, self.is_draining

    def _extend(self, began: float) -> None:
        self.deadline, self.trouble = max(self.deadline, began + self.seconds * _TRUSTED_SHARE), ""
        if self._expiry:
            self._expiry.cancel()
        self._expiry = call_in_real_time(self.deadline - time.monotonic(), self.lose, "it could not be renewed in time")
        self.on_change()
