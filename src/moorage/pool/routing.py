"""Finding the lease that a server's question or news is for.

Older MCP over stdio does not say which call a message belongs to. Where that leaves a doubt, no lease gets the message.
"""

from __future__ import annotations

import asyncio
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from moorage.domain.events import Notice, ServerSaid
from moorage.pool.holder import unanswered
from moorage.pool.server.calls import CallInFlight
from moorage.pool.server.connection import Connection
from moorage.pool.server.exchange import put_question
from moorage.pool.sharing import SharingMode
from moorage.wire import mcp
from moorage.wire.jsonrpc import RpcError
from moorage.wire.mcp import JsonObject, member

if TYPE_CHECKING:
    from moorage.pool.slot import Slot

_UNTRACED = (
    "A question of MCP server '{}' was declined, since it may have been another thread's. "
    'With share = "never" each thread has its own process.'
)


async def ask(
    slot: Slot, connection: Connection, method: str, params: JsonObject, cause: CallInFlight | None
) -> JsonObject:
    """Puts a server's question to the one lease that can have caused it, or else declines it."""
    group, name = slot.group, connection.server.name
    suspects = _suspects(slot, connection, params, cause)
    lease = group.leases.get(suspects.pop()) if len(suspects) == 1 else None
    calls = [cause] if cause else connection.calls.of(lease.id) if lease else []
    if lease is None or not (calls or slot.is_private):
        for each in slot.holders.values():
            if connection.calls.of(each.id):
                each.holder.tell(Notice(_UNTRACED.format(name)))
        return unanswered(method, "decline", _UNTRACED.format(name))
    group.note_question(slot, lease)
    if len(calls) == 1:
        return await put_question(calls[0], method, params)
    with ExitStack() as pauses:
        for call in calls:
            pauses.enter_context(call.deadline.paused())
        return await lease.serve(method, params)


async def ask_for_roots(slot: Slot, connection: Connection, cause: CallInFlight | None) -> JsonObject:
    """Answers a request for roots, in a process where agents with any roots meet.

    A process that is told one agent's roots takes no other's call from then on.
    """
    group = slot.group
    group.note_request_for_roots()
    if not connection.calls and slot.is_private and slot.live:
        with suppress(RpcError):
            return await ask(slot, connection, mcp.LIST_ROOTS, {}, cause)
    if not connection.calls:
        connection.lacks_roots = True
        if connection.offers_roots:  # the holders that stay have no roots, and get a process that knows of none
            slot.drain("asked for roots", None)
        return {"roots": []}  # an error might end a server that is starting
    if not slot.is_private and group.verdict(sharing_on=True, is_for_agent=True).mode is SharingMode.SHARED:
        slot.drain("was told one agent's roots", None)  # an answer would leave it shared
    try:
        return await ask(slot, connection, mcp.LIST_ROOTS, {}, cause)
    except RpcError:
        connection.lacks_roots = True
        raise


def tell(slot: Slot, connection: Connection, method: str, params: JsonObject, cause: CallInFlight | None) -> None:
    """Passes on a notification: an update to its subscribers, and a log message to those who want it, if it is theirs.

    Only agents get the rest: that a list has changed, and whatever else can be traced to one of them.
    """
    leases = list(slot.holders.values())
    if method == "notifications/message":
        suspects = _suspects(slot, connection, params, cause)
        level = mcp.LOG_LEVELS.index(params["level"] if params.get("level") in mcp.LOG_LEVELS else "info")
        wanting = [each for each in leases if each.log_level in mcp.LOG_LEVELS[: level + 1]]
        wanting += [each for each in leases if each.is_agents and each.log_level is None]
        leases = [each for each in wanting if suspects <= {each.id}]
    elif method == "notifications/resources/updated":
        uri = str(params.get("uri"))
        leases = [each for each in leases if any(mcp.covers(wanted, uri) for wanted in each.subscriptions)]
    elif method.endswith("/list_changed"):
        leases = [each for each in leases if each.is_agents]
    else:
        suspects = _suspects(slot, connection, params, cause)
        leases = [each for each in leases if each.is_agents and suspects == {each.id}]
    for lease in leases:
        lease.holder.tell(ServerSaid(connection.server.name, method, params))


def _suspects(slot: Slot, connection: Connection, params: JsonObject, cause: CallInFlight | None) -> set[str]:
    if cause:
        return {cause.lease_id}
    named = member(params, "_meta").get(mcp.META_LEASE)
    if isinstance(named, str) and named in connection.opened:
        return {named}
    now = asyncio.get_running_loop().time()
    return connection.calls.suspects(now) | (slot.holders.keys() if slot.is_private else set())
