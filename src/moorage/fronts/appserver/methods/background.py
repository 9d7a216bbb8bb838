"""The app-server's methods for background commands, which Codex calls background terminals."""

from moorage.domain.background import BackgroundCommand
from moorage.fronts.appserver.connection import AppServerConnection, Method
from moorage.fronts.appserver.methods.paging import numbered_page
from moorage.wire import appserver as wire
from moorage.wire.mcp import JsonObject


class Listing(wire.Page, kw_only=True):
    thread_id: wire.Id


class Terminate(wire.ThreadRef):
    process_id: wire.Id


async def list_commands(connection: AppServerConnection, params: Listing) -> JsonObject:
    thread = await connection.host.if_running(connection.client, params.thread_id)
    return numbered_page([*map(_terminal, await thread.engine.commands())] if thread else [], params)


async def terminate(connection: AppServerConnection, params: Terminate) -> JsonObject:
    thread = await connection.host.if_running(connection.client, params.thread_id)
    return {"terminated": bool(thread and await thread.engine.stop_commands(params.process_id))}


async def clean(connection: AppServerConnection, params: wire.ThreadRef) -> JsonObject:
    if thread := await connection.host.if_running(connection.client, params.thread_id):
        await thread.engine.stop_commands(None)
    return {}


METHODS: dict[str, Method] = {
    "thread/backgroundTerminals/list": (Listing, list_commands),
    "thread/backgroundTerminals/terminate": (Terminate, terminate),
    "thread/backgroundTerminals/clean": (wire.ThreadRef, clean),
}


def _terminal(command: BackgroundCommand) -> JsonObject:
    return {
        "itemId": command.item_id,
        "processId": command.id,
        "command": command.command,
        "cwd": command.cwd,
        "osPid": command.pid,
        "cpuPercent": None,
        "rssKb": command.memory_bytes and command.memory_bytes // 1024,
        "startedAt": command.started_at,
        "ports": command.ports,
        "publishedPorts": command.published,
        "outputTail": command.output,
        "hasExited": command.has_exited,
        "keptSeconds": command.kept_seconds,
    }
