"""The limit on server processes, over all groups."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from moorage.domain.errors import ServerError


class Occupant(Protocol):
    """A slot, as the quota sees it."""

    @property
    def is_leaving(self) -> bool: ...

    @property
    def idle_since(self) -> float | None:
        """When the process became idle, or None if anybody would miss it."""

    def make_way(self) -> None: ...


class NoRoomError(ServerError):
    """The limit is reached, and no process can be stopped."""


class Quota:
    """Counts the running server processes, and stops the longest idle one when another needs its room."""

    def __init__(self, limit: Callable[[], int]) -> None:
        self._limit = limit
        self._running: set[Occupant] = set()
        self._waiting = 0
        self._has_changed = asyncio.Event()

    async def claim(self, newcomer: Occupant, name: str) -> None:
        """Takes room for one process, or raises NoRoomError.

        It waits only for an ending process, which has a deadline.
        """
        self._waiting += 1
        try:
            while self._running and len(self._running) >= (limit := self._limit()):
                if sum(not each.is_leaving for each in self._running) + self._waiting <= limit:
                    self._has_changed.clear()
                    await self._has_changed.wait()
                elif idle := {each: since for each in self._running if (since := each.idle_since) is not None}:
                    min(idle, key=idle.__getitem__).make_way()
                else:
                    raise NoRoomError(
                        f"MCP server '{name}' cannot start: the limit of {limit} server processes is reached, and each "
                        "is busy or holds state. Close some threads, or raise max_server_processes in config.toml."
                    )
        finally:
            self._waiting -= 1
        self._running.add(newcomer)

    def release(self, occupant: Occupant) -> None:
        self._running.discard(occupant)
        self._has_changed.set()
