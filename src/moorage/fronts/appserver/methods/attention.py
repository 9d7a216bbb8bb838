"""The app-server's requests about which threads need their user."""

from moorage.fronts.appserver.connection import AppServerConnection, Method
from moorage.fronts.appserver.parse import params as parse
from moorage.wire import appserver as wire
from moorage.wire.mcp import JsonObject


async def overview(connection: AppServerConnection, _: wire.Params) -> JsonObject:
    found = await connection.attention.overview()
    connection.keep_handshake()
    return found


async def read(connection: AppServerConnection, params: wire.ThreadRef) -> JsonObject:
    await connection.host.attention.read(parse.thread_id(params.thread_id))
    return {}


async def look(connection: AppServerConnection, params: wire.Look) -> JsonObject:
    thread_id = None if params.thread_id is None else parse.thread_id(params.thread_id)
    await connection.attention.look_at(wire.Look(thread_id=thread_id))
    connection.keep_handshake()
    return {}


METHODS: dict[str, Method] = {
    "moorage/attention": (wire.Params, overview),
    "moorage/attention/read": (wire.ThreadRef, read),
    "moorage/attention/look": (wire.Look, look),
}
