"""The gateway's methods for a session's background commands."""

from msgspec.structs import asdict

from moorage.domain.background import BackgroundCommand
from moorage.fronts.gateway.connection import GatewayConnection, Method
from moorage.wire import gateway as wire
from moorage.wire.mcp import JsonObject


class CommandRef(wire.SessionRef):
    id: wire.Id


async def list_commands(connection: GatewayConnection, params: wire.SessionRef) -> JsonObject:
    thread = await connection.host.if_running(connection.client, params.session_id)
    return {"commands": [*map(_command, await thread.engine.commands())] if thread else []}


async def stop(connection: GatewayConnection, params: CommandRef) -> JsonObject:
    thread = await connection.host.if_running(connection.client, params.session_id)
    return {"stopped": bool(thread and await thread.engine.stop_commands(params.id))}


METHODS: dict[str, Method] = {
    "session.commands": (wire.SessionRef, list_commands),
    "session.commands.stop": (CommandRef, stop),
}


def _command(command: BackgroundCommand) -> JsonObject:
    shown = asdict(command)
    shown["session_id"], shown["tool_call_id"] = shown.pop("thread_id"), shown.pop("item_id")
    return shown
