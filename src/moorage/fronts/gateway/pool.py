"""The gateway's methods about the pool: who holds which process, its memory over time, its log, and a restart."""

import asyncio
import os
import time
from collections import deque
from contextlib import suppress
from weakref import WeakKeyDictionary

from msgspec.structs import asdict

from moorage.domain.imports import IMPORTED
from moorage.domain.state import summarise
from moorage.fronts.gateway.connection import GatewayConnection, Method
from moorage.home import server_log
from moorage.host.host import Host
from moorage.host.status import Status
from moorage.wire import gateway as wire
from moorage.wire.mcp import JsonObject

SAMPLE_SECONDS = 10
HISTORY_SECONDS = 3600
LOG_BYTES = 64 * 1024
_DAEMON, _SERVERS = "daemon", "servers"


class StatusParams(wire.Params):
    history: bool | None = None


class ServerRef(wire.Params):
    server: str


class MemoryHistory:
    """Memory by process, noted when a viewer asks for the status, so that it costs nothing while none does."""

    def __init__(self) -> None:
        self._series: dict[int | str, deque[tuple[int, int]]] = {}

    def note(self, sizes: dict[int | str, int | None], now: int) -> None:
        """Records a sample. What is not in `sizes` has ended, and is forgotten."""
        self._series = {key: self._series.get(key, deque()) for key in sizes}
        for key, series in self._series.items():
            if (size := sizes[key]) is not None and (not series or abs(now - series[-1][0]) >= SAMPLE_SECONDS):
                series.append((now, size))
            while series and abs(now - series[0][0]) > HISTORY_SECONDS:
                series.popleft()

    def of(self, key: int | str | None) -> list[tuple[int, int]]:
        return list(self._series.get(key or 0, ()))


_histories: WeakKeyDictionary[Host, MemoryHistory] = WeakKeyDictionary()


async def status(connection: GatewayConnection, params: StatusParams) -> JsonObject:
    host = connection.host
    found, history = await host.status(connection.client), _histories.setdefault(host, MemoryHistory())
    history.note(_sizes(found), int(time.time()))

    def past(key: int | str | None) -> list[tuple[int, int]]:
        return history.of(key) if params.history else []

    return {
        "daemon": asdict(found.daemon) | {"memory_history": past(_DAEMON)},
        "servers": [
            asdict(row) | {"holders": [_holder(host, each) for each in row.holders], "memory_history": past(row.pid)}
            for row in found.servers
        ],
        "servers_memory_history": past(_SERVERS),
        "warnings": found.warnings,
        "saved": asdict(found.saved),
    }


async def log(connection: GatewayConnection, params: ServerRef) -> JsonObject:
    return {"text": await asyncio.to_thread(_tail, server_log(str(connection.host.home_directory), params.server))}


async def restart(connection: GatewayConnection, params: ServerRef) -> JsonObject:
    return {"restarted": connection.host.restart_server(params.server)}


METHODS: dict[str, Method] = {
    "pool.status": (StatusParams, status),
    "pool.log": (ServerRef, log),
    "pool.restart": (ServerRef, restart),
}


def _sizes(found: Status) -> dict[int | str, int | None]:
    sizes: dict[int | str, int | None] = {row.pid: row.memory_bytes for row in found.servers if row.pid}
    return sizes | {_SERVERS: sum(size or 0 for size in sizes.values()), _DAEMON: found.daemon.memory_bytes}


def _holder(host: Host, label: str) -> JsonObject:
    if (thread := host.find(label)) is None:
        return {"session_id": None, "title": label, "source": None, "imported": False}
    summary = summarise(thread.state)
    shown = {"session_id": thread.id, "title": summary.name or summary.preview or "New thread"}
    return shown | {"source": summary.source, "imported": thread.state.request_digest == IMPORTED}


def _tail(path: str) -> str:
    """Reads the last whole lines of a log, from its file and the one that it has replaced."""
    data = b""
    for each in (f"{path}.1", path):
        with suppress(OSError), open(each, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - LOG_BYTES - 1))
            data += file.read(LOG_BYTES + 1)
    return (data[-LOG_BYTES - 1 :].partition(b"\n")[2] if len(data) > LOG_BYTES else data).decode(errors="replace")
