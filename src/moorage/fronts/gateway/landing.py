"""The gateway's methods for the work in sessions' worktrees."""

from typing import Annotated

from msgspec import Meta
from msgspec.structs import asdict

from moorage.domain.landing import MOST_ASKED
from moorage.fronts.gateway.connection import GatewayConnection, Method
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
    return await connection.host.landings.land(connection.client, params.session_id, params.plan)


async def resolve(connection: GatewayConnection, params: wire.SessionRef) -> JsonObject:
    return {"admission_id": await connection.host.landings.resolve(connection.client, params.session_id)}


METHODS: dict[str, Method] = {
    "worktree.status": (SessionRefs, status),
    "session.land": (Land, land),
    "session.resolve": (wire.SessionRef, resolve),
}
