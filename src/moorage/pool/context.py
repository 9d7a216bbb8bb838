"""PoolContext: the spawner, the store and the other services that all parts of the pool share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from moorage.config.load import OwnLimits
from moorage.net.http import Http
from moorage.pool.catalog.cache import CatalogStore
from moorage.pool.quota import Quota
from moorage.process.child import Spawner
from moorage.runtime.metrics import Metrics
from moorage.runtime.tasks import Tasks

if TYPE_CHECKING:
    from moorage.auth.logins import Logins
    from moorage.pool.runners.programs import Programs


class PoolContext:
    """The services that all parts of the pool share. Those that few daemons need are made at their first use."""

    def __init__(self, home: Path, store: CatalogStore, spawner: Spawner, http: Http, metrics: Metrics) -> None:
        self.home, self.store, self.spawner, self.http, self.metrics = home, store, spawner, http, metrics
        self.tasks = Tasks()
        self.limits = OwnLimits(home)
        self.quota = Quota(lambda: self.limits().max_server_processes)
        self._logins: Logins | None = None
        self._programs: Programs | None = None

    @property
    def logins(self) -> Logins:
        if self._logins is None:
            from moorage.auth.logins import Logins  # only HTTP servers need it

            self._logins = Logins(self.home, self.spawner)
        return self._logins

    @property
    def programs(self) -> Programs:
        if self._programs is None:
            from moorage.pool.runners.programs import Programs  # only servers behind npx or uvx need it

            self._programs = Programs(self.spawner)
        return self._programs

    async def close(self) -> None:
        if self._programs:
            await self._programs.close()
        if self._logins:
            await self._logins.close()
        await self.spawner.close()
        await self.http.close()
