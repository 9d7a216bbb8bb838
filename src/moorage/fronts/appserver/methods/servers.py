"""The app-server's requests about MCP servers."""

from typing import Any

from msgspec import Raw

from moorage.domain.errors import MoorageError
from moorage.domain.ids import new_id
from moorage.fronts.appserver.render import events as render
from moorage.fronts.appserver.session import AppServerConnection, Method
from moorage.host.servers.forwarding import forward
from moorage.host.servers.leases import LeaseSet, Offer
from moorage.wire import appserver as wire
from moorage.wire.codec import valid_text
from moorage.wire.mcp import JsonObject

LOGIN_SECONDS = 300

_RUNTIME_STATUSES = {"starting": "starting", "ready": "connected", "failed": "failed", "disabled": "disabled"}


async def tool_call(session: AppServerConnection, params: wire.ToolCall) -> Raw:
    call = {"name": params.tool, "arguments": params.arguments or {}, "_meta": params.meta}
    result: Raw = await session.loaded(params.thread_id).engine.forward(params.server, "tools/call", call)
    return result


async def resource_read(session: AppServerConnection, params: wire.ResourceRead) -> Any:
    read = {"uri": params.uri, "_meta": params.meta}
    return await request(
        session, wire.McpRequest(server=params.server, thread_id=params.thread_id, method="resources/read", params=read)
    )


async def request(session: AppServerConnection, params: wire.McpRequest) -> Any:
    def on_progress(message: str) -> None:
        session.notify(*render.server_said(params.server, "notifications/progress", {"message": message}))

    progress = on_progress if params.method == "tools/call" else None
    if params.thread_id:
        thread = session.loaded(params.thread_id)
        return await thread.engine.forward(params.server, params.method, params.params or {}, progress)
    return await forward(session.servers().lease(params.server), params.method, params.params or {}, {}, progress)


async def status_list(session: AppServerConnection, params: wire.ServerStatusList) -> JsonObject:
    if params.thread_id:
        offers = await session.loaded(params.thread_id).engine.offers(params.server_name)
    else:
        offers = await session.host.offers(session.context(None), params.server_name)
    rest = [offer for offer in offers if offer.name > (params.cursor or "")]
    page = rest[: params.limit or None]
    return {"data": [_server(offer) for offer in page], "nextCursor": page[-1].name if len(rest) > len(page) else None}


async def check(session: AppServerConnection, params: wire.ServerRef) -> JsonObject:
    servers = session.servers()
    lease = servers.lease(params.server)
    lease.group.forget_failures()
    await lease.wait_until_running("a check")
    await servers.lease(params.server).listing("tools")  # its entry may have changed meanwhile
    return _server(await servers.offer(params.server))


async def restart(session: AppServerConnection, params: wire.ServerRef) -> JsonObject:
    return {"restarted": session.host.restart_server(params.server)}


async def editor_urls(session: AppServerConnection, params: wire.ServerRef) -> JsonObject:
    return {"urls": session.host.editor_urls(params.server)}


async def reload(session: AppServerConnection, _: wire.Params) -> JsonObject:
    session.warn(session.host.config(session.context(None)).warnings)
    session.host.reload_servers()
    return {}


async def oauth_login(session: AppServerConnection, params: wire.OauthLogin) -> JsonObject:
    servers: LeaseSet = session.loaded(params.thread_id).engine.leases() if params.thread_id else session.servers()
    definition, seconds = servers.definition(params.name), params.timeout_secs or LOGIN_SECONDS
    login = await session.host.logins.begin(
        definition, session.client.env, scopes=params.scopes or (), timeout=seconds, cwd=session.client.cwd or "/"
    )
    news: JsonObject = {"name": params.name, "threadId": params.thread_id, "loginId": new_id()}

    async def announce() -> None:
        try:
            await login.finished()
        except MoorageError as error:
            news.update(success=False, error=valid_text(str(error)))
        else:
            session.host.restart_server(params.name)
            news.update(success=True)
        session.notify("mcpServer/oauthLogin/completed", news)

    session.host.finish_in_background(announce())
    return {"authorizationUrl": login.url, "loginId": news["loginId"]}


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
