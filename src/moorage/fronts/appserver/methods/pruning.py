"""The app-server's requests that find and delete what is no longer needed."""

from typing import Annotated

from msgspec import Meta

from moorage.domain.errors import NotFoundError
from moorage.fronts.appserver.connection import AppServerConnection, Method
from moorage.fronts.appserver.render import events as render
from moorage.wire import appserver as wire
from moorage.wire.mcp import JsonObject

_Amount = Annotated[int, Meta(ge=0)]


class Limits(wire.Params):
    older_than_ms: _Amount | None = None
    max_size: _Amount | None = None


class Planned(wire.Params):
    thread_id: wire.Id
    epoch: int


class Stray(wire.Params):
    path: wire.AbsolutePath


async def plan(connection: AppServerConnection, params: Limits) -> object:
    return await connection.host.plan_pruning(params.older_than_ms, params.max_size)


async def delete(connection: AppServerConnection, params: Planned) -> JsonObject:
    worktree = await connection.host.worktree_of(params.thread_id)
    if not await connection.host.prune_thread(params.thread_id, params.epoch):
        return {"deleted": False}
    return {"deleted": True, **render.worktree_note(await connection.host.release_worktree(worktree))}


async def strays(connection: AppServerConnection, _: wire.Params) -> JsonObject:
    return {"worktrees": await connection.host.stray_worktrees()}


async def reclaim(connection: AppServerConnection, _: wire.Params) -> JsonObject:
    return {"sizeOnDisk": await connection.host.reclaim()}


async def release(connection: AppServerConnection, params: Stray) -> JsonObject:
    found = next((each for each in await connection.host.stray_worktrees() if each.path == params.path), None)
    if found is None:
        raise NotFoundError(f"{params.path} is no worktree that is without a thread.")
    return render.worktree_note(await connection.host.release_worktree(found))


METHODS: dict[str, Method] = {
    "moorage/prune/plan": (Limits, plan),
    "moorage/prune/delete": (Planned, delete),
    "moorage/prune/reclaim": (wire.Params, reclaim),
    "moorage/worktree/strays": (wire.Params, strays),
    "moorage/worktree/release": (Stray, release),
}
