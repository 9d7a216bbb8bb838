"""Finding out who runs what, every second and whenever a thread has moved, and taking over what nobody runs."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from moorage.domain.errors import MoorageError, OwnedElsewhereError, StoreError
from moorage.domain.settings import ClientContext
from moorage.host.cluster.peers import Peers
from moorage.host.cluster.registry import ClusterRegistry
from moorage.runtime.tasks import Tasks
from moorage.store.postgres.store import ThreadOwnership

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 1.0
_SHORTEST_PAUSE = 0.01
_MOST_AT_ONCE = 16
_RETRY_SECONDS = 300
_RETRY_FAILED_SECONDS = 30


class OwnershipPoller:
    """Tells each mirror who owns its thread, and takes over stranded threads: those with work and no owner."""

    def __init__(self, registry: ClusterRegistry, peers: Peers, nobody: Callable[[], ClientContext]) -> None:
        self._registry, self._peers, self._nobody = registry, peers, nobody
        self.takes_threads, self.takes_stranded = True, False
        self._is_wanted = asyncio.Event()
        self._seen: dict[str, float] = {}
        """Since when each stranded thread has been so."""
        self._tried: dict[tuple[str, int], float] = {}
        """When a thread may be taken again at the same length of its log. Its input may be waiting for a client."""
        self._taking: set[str] = set()
        self._failed: dict[str, float] = {}
        self._looked_at = self._next_expiry = 0.0
        """When the store was last read, and when the next lease of any node runs out unless it is renewed."""
        self._room = asyncio.Semaphore(_MOST_AT_ONCE)
        self.tasks = Tasks()
        peers.poll_soon = self._is_wanted.set

    async def run(self) -> None:
        while True:
            self._is_wanted.clear()
            self._looked_at = asyncio.get_running_loop().time()
            with suppress(StoreError):  # the lease reports it
                if self._peers.lease.id:
                    await self._look()
            await asyncio.sleep(_SHORTEST_PAUSE)
            with suppress(TimeoutError):
                async with asyncio.timeout_at(self._next_look()):
                    await self._is_wanted.wait()

    def take(self, thread_id: str, cwd: str) -> bool:
        """Takes a thread that is not loaded here, if this node can, and returns whether it is on its way."""
        is_free = not (
            self._peers.lease.is_draining or thread_id in self._registry.threads or thread_id in self._taking
        )
        if (
            is_free
            and self.takes_threads
            and thread_id not in self._failed
            and self._registry.services.has_workspace(cwd)
        ):
            self._taking.add(thread_id)
            self.tasks.start(self._take(thread_id))
        return thread_id in self._taking

    def forget_tries(self) -> None:
        """Lets every thread be taken again, since a lost lease may have cut the last try short."""
        self._tried.clear()

    @property
    def _pause(self) -> float:
        return min(_LONGEST_PAUSE, self._peers.lease.seconds / 10)

    def _next_look(self) -> float:
        """The time of the next poll: the usual one, or sooner if a node's lease or a mirror's head start ends."""
        now = asyncio.get_running_loop().time()
        dues = (self._next_expiry, *(since + self._pause / 2 for since in self._seen.values()))
        return min((now + self._pause, *(due for due in dues if due > self._looked_at)))

    async def _look(self) -> None:
        store, registry, time = self._peers.store, self._registry, asyncio.get_running_loop().time
        if self._next_expiry <= self._looked_at:
            self._next_expiry = await store.seconds_to_next_expiry() + time()
        # Noted first, since a node that joins during the query would pass for dead.
        known, mirrors = registry.known_nodes(), [role for role in registry.roles() if not role.is_owner]
        registry.forget_nodes(known - await store.living_nodes())
        found = {each.id: each for each in await store.ownerships([role.thread.id for role in mirrors])}
        for role in mirrors:
            role.observe(found[role.thread.id]) if role.thread.id in found else role.mirror.unload_closed()
        self._take_stranded(await store.stranded() if self.takes_stranded else [])
        self._peers.forget_old_replies()

    def _take_stranded(self, stranded: list[ThreadOwnership]) -> None:
        """Takes stranded threads, after a head start for nodes that mirror them and may have a client's environment."""
        now, seen, self._seen = asyncio.get_running_loop().time(), self._seen, {}
        self._failed = {key: until for key, until in self._failed.items() if until > now}
        self._tried = {key: until for key, until in self._tried.items() if until > now}
        for each in stranded:
            since = self._seen[each.id] = seen.get(each.id, now)
            if now - since >= self._pause / 2 and (each.id, each.seq) not in self._tried:
                self.take(each.id, each.cwd)

    async def _take(self, thread_id: str) -> None:
        time = asyncio.get_running_loop().time
        try:
            async with self._room:
                if self._peers.lease.is_draining:
                    return
                thread = await self._registry.take_over(self._nobody(), thread_id)
            log.info("thread %s is taken over", thread_id)
            self._tried[thread_id, thread.state.seq] = time() + _RETRY_SECONDS
        except OwnedElsewhereError:
            pass
        except MoorageError as error:
            log.warning("thread %s was not taken over: %s", thread_id, error)
            self._failed[thread_id] = time() + (self._pause if isinstance(error, StoreError) else _RETRY_FAILED_SECONDS)
        finally:
            self._taking.discard(thread_id)
