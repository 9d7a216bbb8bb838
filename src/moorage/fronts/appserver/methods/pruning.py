"""The app-server's requests behind `moorage threads prune`."""

from typing import Annotated

from msgspec import Meta

from moorage.fronts.appserver.connection import AppServerConnection, Method
from moorage.wire import appserver as wire
from moorage.wire.mcp import JsonObject

_Amount = Annotated[int, Meta(ge=0)]


class Limits(wire.Params):
    older_than_ms: _Amount | None = None
    max_size: _Amount | None = None


class Planned(wire.Params):
    thread_id: wire.Id
    epoch: int


async def plan(connection: AppServerConnection, params: Limits) -> object:
    return await connection.host.plan_pruning(params.older_than_ms, params.max_size)


async def delete(connection: AppServerConnection, params: Planned) -> JsonObject:
    return {"deleted": await connection.host.prune_thread(params.thread_id, params.epoch)}


async def reclaim(connection: AppServerConnection, _: wire.Params) -> JsonObject:
    return {"sizeOnDisk": await connection.host.reclaim()}


METHODS: dict[str, Method] = {
    "moorage/prune/plan": (Limits, plan),
    "moorage/prune/delete": (Planned, delete),
    "moorage/prune/reclaim": (wire.Params, reclaim),
}
