"""The gateway's methods for the work in sessions' worktrees."""

from functools import partial
from typing import Annotated

from msgspec import Meta
from msgspec.structs import asdict

from moorage.domain.landing import MOST_ASKED
from moorage.domain.settings import Sandbox
from moorage.fronts.gateway.connection import GatewayConnection, Method
from moorage.fronts.gateway.writing import check_files, link_sandbox
from moorage.wire import gateway as wire
from moorage.wire.mcp import JsonObject


class SessionRefs(wire.Params):
    session_ids: Annotated[list[wire.Id], Meta(max_length=MOST_ASKED)]


class Land(wire.SessionRef):
    plan: wire.Id | None = None


async def status(connection: GatewayConnection, params: SessionRefs) -> JsonObject:
    rows = [asdict(each) for each in await connection.host.landings.standings(connection.client, params.session_ids)]
    for row in rows:
        row["session_id"] = row.pop("thread_id")
    return {"worktrees": rows}


async def land(connection: GatewayConnection, params: Land) -> object:
    sandbox = await _sandbox(connection, params.session_id, "land work")
    check = partial(check_files, connection, sandbox) if sandbox else None
    return await connection.host.landings.land(connection.client, params.session_id, params.plan, check)


async def resolve(connection: GatewayConnection, params: wire.SessionRef) -> JsonObject:
    await _sandbox(connection, params.session_id, "have a conflict resolved")
    return {"admission_id": await connection.host.landings.resolve(connection.client, params.session_id)}


METHODS: dict[str, Method] = {
    "worktree.status": (SessionRefs, status),
    "session.land": (Land, land),
    "session.resolve": (wire.SessionRef, resolve),
}


async def _sandbox(connection: GatewayConnection, thread_id: str, deed: str) -> Sandbox | None:
    state, _ = await connection.host.read_thread(thread_id)
    return link_sandbox(connection, state.worktree.project if state.worktree else state.settings.cwd, deed)
