"""The app-server's requests about MCP servers."""

from typing import Any

from moorage.domain.errors import MoorageError
from moorage.domain.ids import new_id
from moorage.fronts.appserver.connection import AppServerConnection, Method
from moorage.fronts.appserver.render import events as render
from moorage.host.servers.forwarding import forward
from moorage.host.servers.leases import LeaseSet, Offer
from moorage.wire import appserver as wire
from moorage.wire.bulk import RawJson
from moorage.wire.codec import valid_text
from moorage.wire.mcp import JsonObject

LOGIN_SECONDS = 300

_RUNTIME_STATUSES = {"starting": "starting", "ready": "connected", "failed": "failed", "disabled": "disabled"}


async def tool_call(connection: AppServerConnection, params: wire.ToolCall) -> RawJson:
    call = {"name": params.tool, "arguments": params.arguments or {}, "_meta": params.meta}
    result: RawJson = await connection.loaded(params.thread_id).engine.forward(params.server, "tools/call", call)
    return result


async def resource_read(connection: AppServerConnection, params: wire.ResourceRead) -> Any:
    read = {"uri": params.uri, "_meta": params.meta}
    return await request(
        connection,
        wire.McpRequest(server=params.server, thread_id=params.thread_id, method="resources/read", params=read),
    )


async def request(connection: AppServerConnection, params: wire.McpRequest) -> Any:
    def on_progress(message: str) -> None:
        connection.notify(*render.server_said(params.server, "notifications/progress", {"message": message}))

    progress = on_progress if params.method == "tools/call" else None
    if params.thread_id:
        thread = connection.loaded(params.thread_id)
        return await thread.engine.forward(params.server, params.method, params.params or {}, progress)
    return await forward(connection.servers().lease(params.server), params.method, params.params or {}, {}, progress)


async def status_list(connection: AppServerConnection, params: wire.ServerStatusList) -> JsonObject:
    if params.thread_id:
        offers = await connection.loaded(params.thread_id).engine.offers(params.server_name)
    else:
        offers = await connection.host.offers(connection.context(None), params.server_name)
    rest = [offer for offer in offers if offer.name > (params.cursor or "")]
    page = rest[: params.limit or None]
    return {"data": [_server(offer) for offer in page], "nextCursor": page[-1].name if len(rest) > len(page) else None}


async def check(connection: AppServerConnection, params: wire.ServerRef) -> JsonObject:
    """Starts a server afresh if it had failed, and reports what it offers."""
    servers = connection.servers()
    lease = servers.lease(params.server)
    lease.group.forget_failures()
    await lease.wait_until_running("a check")
    await servers.lease(params.server).listing("tools")  # its entry may have changed meanwhile
    return _server(await servers.offer(params.server))


async def restart(connection: AppServerConnection, params: wire.ServerRef) -> JsonObject:
    return {"restarted": connection.host.restart_server(params.server)}


async def editor_urls(connection: AppServerConnection, params: wire.ServerRef) -> JsonObject:
    return {"urls": connection.host.editor_urls(params.server)}


async def reload(connection: AppServerConnection, _: wire.Params) -> JsonObject:
    connection.warn(connection.host.config(connection.context(None)).warnings)
    connection.host.reload_servers()
    return {}


async def oauth_login(connection: AppServerConnection, params: wire.OauthLogin) -> JsonObject:
    servers: LeaseSet = (
        connection.loaded(params.thread_id).engine.leases() if params.thread_id else connection.servers()
    )
    definition, seconds = servers.definition(params.name), params.timeout_secs or LOGIN_SECONDS
    login = await connection.host.logins.begin(
        definition, connection.client.env, scopes=params.scopes or (), timeout=seconds, cwd=connection.client.cwd or "/"
    )
    outcome: JsonObject = {"name": params.name, "threadId": params.thread_id, "loginId": new_id()}

    async def announce() -> None:
        try:
            await login.finished()
        except MoorageError as error:
            outcome.update(success=False, error=valid_text(str(error)))
        else:
            connection.host.restart_server(params.name)
            outcome.update(success=True)
        connection.notify("mcpServer/oauthLogin/completed", outcome)

    connection.host.finish_in_background(announce())
    return {"authorizationUrl": login.url, "loginId": outcome["loginId"]}


METHODS: dict[str, Method] = {
    "mcpServer/tool/call": (wire.ToolCall, tool_call),
    "mcpServer/resource/read": (wire.ResourceRead, resource_read),
    "mcpServer/oauth/login": (wire.OauthLogin, oauth_login),
    "mcpServerStatus/list": (wire.ServerStatusList, status_list),
    "config/mcpServer/reload": (wire.Params, reload),
    "moorage/mcp/request": (wire.McpRequest, request),
    "moorage/mcp/check": (wire.ServerRef, check),
    "moorage/mcp/editorUrls": (wire.ServerRef, editor_urls),
    "moorage/mcp/restart": (wire.ServerRef, restart),
}


def _server(offer: Offer) -> JsonObject:
    return {
        "name": offer.name,
        "tools": offer.tools,
        "resources": [{"name": each["uri"], **each} for each in offer.resources],
        "resourceTemplates": [{"name": each["uriTemplate"], **each} for each in offer.templates],
        "authStatus": offer.auth,
        "serverInfo": {"name": offer.name, "version": "", **offer.server_info} if offer.server_info else None,
        "serverCapabilities": offer.capabilities,
        "runtimeStatus": _RUNTIME_STATUSES.get(offer.state, "notStarted"),
        "toolsError": offer.error,
    }
