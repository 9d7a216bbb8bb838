"""One run of a server: its start, its requests in both directions, and its end."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from msgspec import Raw

from moorage.domain.errors import ServerError
from moorage.domain.ids import new_id, now_ms
from moorage.pool.catalog.catalog import FRESH_MS, Catalog
from moorage.pool.catalog.listing import Listing
from moorage.pool.holder import not_offered
from moorage.pool.runners.command import ServerCommand
from moorage.pool.runners.starter import Starter
from moorage.pool.server.calls import CallInFlight, CallsInFlight
from moorage.pool.server.dialects import McpDialect, greet
from moorage.pool.server.resolved import ResolvedServer
from moorage.pool.server.subscriptions import Subscriptions
from moorage.pool.transport.link import CAUSE, Link
from moorage.pool.transport.stdio import ServerProcess
from moorage.runtime.deadline import Deadline
from moorage.runtime.tasks import Tasks, settle
from moorage.wire import mcp
from moorage.wire.bulk import LIGHT_BYTES, RawJson
from moorage.wire.codec import decode, decode_any, encode
from moorage.wire.jsonrpc import INVALID_PARAMS, BadFrameError, RequestId, RpcError
from moorage.wire.mcp import JsonObject

_ROOTS_ASKED_SECONDS = 0.5
_ROOTS_APPLIED_SECONDS = 0.1


class ConnectionOwner(Protocol):
    """Takes a connection's questions and news. `cause` is the call that a message belongs to, if the transport says."""

    async def route_question(self, method: str, params: JsonObject, cause: CallInFlight | None) -> JsonObject: ...

    def route_news(self, method: str, params: JsonObject, cause: CallInFlight | None) -> None: ...

    def on_catalog(self) -> None: ...

    def on_session_over(self, why: str) -> None: ...


class Connection:
    """One run of a server, from its start to its end. It knows leases by their ids, and never knows threads.

    `start` finds the command, greets the server and lists what it offers. That may take several links in turn, but
    only one is open at a time. After that, `exchange` sends calls through `request`, and the link hands the server's
    messages to the `on_` methods, which pass on to the owner what the connection cannot settle itself.

    `end` may come at any moment, also during the start, and its first reason is the one that every request fails with.
    A connection is never started twice: its slot makes a new one.
    """

    dialect: McpDialect
    listing: Listing
    subscriptions: Subscriptions
    """These three are set by a successful start."""

    def __init__(self, server: ResolvedServer, owner: ConnectionOwner, *, offers_roots: bool) -> None:
        """With `offers_roots`, an older server may ask for roots that its definition does not give."""
        self.server, self._owner, self.offers_roots = server, owner, offers_roots
        self.started_ms = now_ms()
        self.id = new_id()
        self._command = ServerCommand(server.launch.argv, server.launch.env, server.launch.cwd)
        self._preparing: asyncio.Task[None] | None = None
        self._link: Link | None = None
        self._tasks = Tasks()
        self._ending: ServerError | None = None
        self._starting: Deadline | None = None
        self._is_greeted = False
        self._roots_asked = asyncio.Event()
        self.lacks_roots = False
        """It asked for an agent's roots when they could not be had, or they have changed since."""
        self.calls = CallsInFlight()
        self.opened: dict[str, asyncio.Future[RawJson]] = {}
        """The leases that the server has been told of, each with its reply."""

    @property
    def link(self) -> Link:
        assert self._link
        return self._link

    @property
    def catalog(self) -> Catalog:
        return self.listing.catalog

    @property
    def pid(self) -> int | None:
        return self._link.pid if self._link else None

    async def start(self, remembered: Catalog | None, *, keeps_lists: bool) -> None:
        """Starts the server, greets it and lists what it offers. Raises ServerError.

        With `keeps_lists` only tools are listed, since a call is waiting.
        """
        patience = self.server.launch.definition.startup_timeout_sec
        late = f"timed out after {patience:g} s while starting. If it is only slow, raise startup_timeout_sec"
        self._starting = Deadline(patience, lambda: self.end(late))
        try:
            fingerprint, known = await self._greet(remembered)
            catalog = Catalog(
                greeting=self.dialect.greeting,
                tools={},
                fingerprint=fingerprint,
                listed_ms=now_ms(),
                probed_ms=known.probed_ms if known else now_ms(),
                was_offered_roots=self.offers_roots
                or bool(remembered and remembered.fingerprint == fingerprint and remembered.was_offered_roots),
                lists=known.lists if known and keeps_lists else {},
                unknown=known.unknown if known and keeps_lists else {},
            )
            self.listing = Listing(self.dialect, catalog, self._tasks, self._owner.on_catalog)
            self.subscriptions = Subscriptions(self.dialect, self.listing, self._tasks)
            self._is_greeted = True
            await self.listing.fill()
            if (self.roots() or self._defers_roots) and not self.dialect.greeting.is_stateless:
                await self._let_roots_take_effect()
        except ValueError as error:
            raise self.link.error(f"sent a reply that cannot be read: {error}") from None
        finally:
            self._starting.cancel()
            self._starting = None

    def end(self, why: str) -> None:
        if self._ending is None:
            self._ending = self._link.error(why) if self._link else ServerError(self.server.describe(why))
            if self._link:
                self._link.end(self._ending)
            if self._preparing:
                self._preparing.cancel()

    async def wait_gone(self) -> None:
        if self._link:
            await self._link.wait_gone()
        await self._tasks.close()

    async def request(self, call: CallInFlight, method: str, params: JsonObject, meta: JsonObject) -> RawJson:
        """Sends one request of a call, and never repeats it. Raises RpcError for a refusal, else ServerError."""
        if self.dialect.greeting.has_leases:
            await self._open_lease(call)
            meta = {**meta, mcp.META_LEASE: call.lease_id}
        if call.failure:
            raise call.failure
        request_id = call.request_id = self.link.peer.next_id()
        tool = self.catalog.tools.get(params["name"]) if method == "tools/call" else None
        call.waiting_on = self.dialect.request(method, params, meta | {"progressToken": call.token}, request_id, tool)
        try:
            return await call.waiting_on
        except (asyncio.CancelledError, ServerError) as error:
            if self.link.is_open and (error is call.failure or isinstance(error, asyncio.CancelledError)):
                self.calls.abandon(request_id, call.lease_id, asyncio.get_running_loop().time())
                self.link.cancel(request_id)
            raise

    def close_lease(self, lease_id: str) -> None:
        if self.opened.pop(lease_id, None):
            self.housekeeping("codex/connection/release", {"leaseId": lease_id})

    def housekeeping(self, method: str, params: JsonObject) -> asyncio.Future[RawJson]:
        """Sends a request of the pool's own. It gets as long as a start, since a server may be busy with a call."""
        link, seconds = self.link, self.server.launch.definition.startup_timeout_sec
        reply = self.dialect.request(method, params)
        deadline = Deadline(seconds, lambda: settle(reply, link.error(f"timed out after {seconds:g} s on {method}")))
        reply.add_done_callback(lambda _: deadline.cancel())
        return reply

    def roots(self) -> JsonObject | None:
        """Returns the answer to `roots/list`, or None if the definition does not give one."""
        launch = self.server.launch
        if launch.defers_roots:
            return None
        if "roots" in launch.definition.client_capabilities:
            return {"roots": launch.definition.client_capabilities["roots"]}
        workspace = Path(launch.workspace)
        return {"roots": [{"uri": workspace.as_uri(), "name": workspace.name}]} if launch.definition.roots else None

    async def on_request(self, request_id: RequestId, method: str, params: RawJson) -> Any:
        if method == "ping":
            return {}
        if method == mcp.LIST_ROOTS and (roots := self.roots()):
            self._roots_asked.set()
            return roots
        if method == mcp.LIST_ROOTS and self._defers_roots:
            self._roots_asked.set()
            return await self._owner.route_question(method, {}, self._cause())
        if method != mcp.ELICIT and not (
            method == mcp.SAMPLE and "sampling" in self.server.launch.definition.client_capabilities
        ):
            raise not_offered(method)
        try:
            question = decode_any(params)
        except ValueError as error:
            raise RpcError(INVALID_PARAMS, f"Invalid params: {error}") from None
        if not isinstance(question, dict):
            raise RpcError(INVALID_PARAMS, "params must be an object")
        if self._starting is None:
            return await self._owner.route_question(method, question, self._cause())
        with self._starting.paused():
            return await self._owner.route_question(method, question, None)

    def on_notification(self, method: str, params: RawJson) -> None:
        try:
            fields: Any = decode(params, object, passes_on=method == "notifications/message")
        except ValueError as error:
            self.server.log.write("moorage", [f"a message was skipped: {error}"])
            return
        if not isinstance(fields, dict):
            return
        match method.removeprefix("notifications/").split("/"):
            case ["progress"]:
                _progress(self.calls.with_token(fields.get("progressToken")), fields)
            case ["tasks", "status"]:
                _progress(self.calls.with_task(fields.get("taskId")), {"message": fields.get("statusMessage")})
            case ["cancelled"] if isinstance(fields.get("requestId"), RequestId):
                self.link.peer.cancel_serving(fields["requestId"])
            case ["message"]:
                self._log_message(fields)
                self._owner.route_news(method, fields, self._cause())
            case [capability, "list_changed"] if self._is_greeted:
                self.listing.note_change(capability)
                if self.subscriptions.is_current(fields):
                    self._owner.route_news(method, fields, None)
            case ["subscriptions", "acknowledged"] if self._is_greeted:
                self.subscriptions.acknowledged(fields)
            case ["resources", "updated"] if self._is_greeted and self.subscriptions.is_current(fields):
                self._owner.route_news(method, fields, None)
            case [family, *_] if self._is_greeted and family not in (
                "cancelled",
                "resources",
                "subscriptions",
                "tasks",
            ):
                self._owner.route_news(method, fields, self._cause())

    def on_bad_frame(self, error: BadFrameError) -> None:
        self.server.log.write("moorage", [f"a message was skipped: {error}"])

    def on_late_reply(self, request_id: RequestId) -> None:
        self.calls.ended_late(request_id)

    def on_session_over(self, why: str) -> None:
        if self._starting is None and self._ending is None:
            self._owner.on_session_over(why)

    @property
    def _defers_roots(self) -> bool:
        return self.offers_roots or self.server.launch.defers_roots

    async def _greet(self, remembered: Catalog | None) -> tuple[str, Catalog | None]:
        """Starts the server and greets it. Returns its fingerprint, and `remembered` if that still tells its era."""
        launch = self.server.launch
        starter = None if self.server.access or launch.definition.environment else Starter(launch, self.server.context)
        while True:
            if starter:
                await self._prepare(starter)
            fingerprint = self.server.fingerprint()
            is_current = (
                remembered and remembered.fingerprint == fingerprint and now_ms() - remembered.probed_ms < FRESH_MS
            )
            known = remembered if is_current else None
            try:
                self.dialect = await greet(
                    self._new_link,
                    pinned=launch.pinned_version,
                    known_older=bool(known and not known.greeting.is_stateless),
                    patience=launch.definition.startup_timeout_sec,
                )
            except ServerError:
                if self._ending or not (starter and starter.gives_up_on_program()):
                    raise
                self.server.log.write(
                    "moorage", ["its remembered program did not start, so its line is run as written"]
                )
                continue
            if starter:
                starter.started()
            return fingerprint, known

    async def _prepare(self, starter: Starter) -> None:
        """Finds the command to run. That may take a download, which the end of the connection does not wait for."""
        self.server.starter = starter
        if self._ending is None:
            self._preparing = self._tasks.start(starter.prepare())
            await asyncio.wait([self._preparing])
            if not self._preparing.cancelled():
                self._preparing.result()
        self._command = starter.command

    async def _let_roots_take_effect(self) -> None:
        """Waits a moment, since a server asks for roots after the handshake and never says when they apply."""
        with suppress(TimeoutError, RpcError):
            await asyncio.wait_for(self._roots_asked.wait(), _ROOTS_ASKED_SECONDS)
            await asyncio.wait_for(self.dialect.request("ping", {}), _ROOTS_ASKED_SECONDS)
            await asyncio.sleep(_ROOTS_APPLIED_SECONDS)

    def _cause(self) -> CallInFlight | None:
        return self.calls.with_request(CAUSE.get())

    def _log_message(self, fields: JsonObject) -> None:
        data, logger = fields.get("data"), fields.get("logger")
        text = data if isinstance(data, str) else _logged(encode(data))
        level = fields.get("level") if fields.get("level") in mcp.LOG_LEVELS else "info"
        self.server.log.write(f"{self.pid or '-'} {level}", (f"{logger}: {text}" if logger else text).split("\n"))

    async def _new_link(self) -> Link:
        if self._link:
            self._link.end(self._link.error("was replaced by a fresh process"))
            await self._link.wait_gone()
        if self._ending:
            raise self._ending
        if self._starting:
            self._starting.extend()  # a slow server is as slow the second time
        if self.server.access:
            from moorage.pool.transport.http.link import HttpLink  # most daemons never need it

            self._link = HttpLink(self.server, self.server.access, self)
        else:
            self._link = ServerProcess(self.server, self._command, self)
        self._link.offers_roots = self.offers_roots
        return self._link

    async def _open_lease(self, call: CallInFlight) -> None:
        reply = self.opened.get(call.lease_id)
        if reply is None or (reply.done() and reply.exception()):
            reply = self.opened[call.lease_id] = self.housekeeping("codex/connection/open", {"leaseId": call.lease_id})
        if not reply.done():
            # Other calls wait on the reply too, so this one's failure must not touch it.
            opened = call.waiting_on = asyncio.get_running_loop().create_future()
            reply.add_done_callback(lambda _: settle(opened, Raw()))
            await opened
        if isinstance(error := reply.exception(), RpcError):
            raise self.link.error(f"refused to open a lease: {error.message}")
        reply.result()


def _logged(data: bytes) -> str:
    return data.decode() if len(data) <= LIGHT_BYTES else f"[a message of {len(data)} bytes is left out]"


def _progress(call: CallInFlight | None, fields: JsonObject) -> None:
    if call:
        call.deadline.extend()
        if call.caller.on_progress:
            call.caller.on_progress(fields)
