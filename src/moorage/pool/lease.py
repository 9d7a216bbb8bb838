"""One holder's right to use a server."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from moorage.domain.errors import InvalidInputError, ServerError
from moorage.domain.ids import new_id
from moorage.pool.catalog.catalog import Catalog, Kind, is_of_disabled_connector
from moorage.pool.catalog.listing import ANNOUNCED_RELIST_WAIT, RELIST_WAIT
from moorage.pool.group import Group
from moorage.pool.holder import Ask, Caller, Holder, by_asking
from moorage.pool.key import Launch
from moorage.pool.machine import Report
from moorage.pool.restarts import Restarts
from moorage.pool.server.calls import CallInFlight
from moorage.pool.server.connection import Connection
from moorage.pool.server.exchange import RefusedError, exchange
from moorage.pool.slot import Slot
from moorage.pool.transport.link import CutOffError, NotTakenError
from moorage.runtime.tasks import settle
from moorage.wire.bulk import RawJson
from moorage.wire.mcp import JsonObject, progress_text

MOST_SUBSCRIPTIONS = 256
_READS = ("resources/read", "prompts/get", "completion/complete")

OnProgress = Callable[[str], None]


class Lease:
    """One holder's right to use a server, whichever process serves it at the moment.

    A lease is held, then perhaps retired (it is released after its last call), then released for good. While it is held
    it is in one slot of its group. A request goes `send`, `_attempt`, `_connect`, `exchange`: `_connect` has the group
    place the lease, waits for that slot to run, and asks again after each wait. `has_written` never goes back to false.

    The methods that wait raise ServerError. Cancelling one never disturbs a start or another caller.
    """

    slot: Slot

    def __init__(self, group: Group, launch: Launch, holder: Holder) -> None:
        self.id = new_id()
        self.launch, self.definition, self.holder, self.group = launch, launch.definition, holder, group
        self.serve = holder.serving(launch.name)
        """Answers a request of the server's that cannot be traced to one call."""
        self.is_agents = False
        """Its holder is an MCP client, which hears all that the server would have told it."""
        self.relay_pid: int | None = None
        self.has_roots = False
        """Its holder would give roots to a server that asked."""
        self.has_written = False
        self.restarts = Restarts(launch.name)
        self.state_lost = False
        """Set when a process dies that held this lease's state. Whoever tells the model clears it."""
        self.was_waited_for = False
        """A turn has waited for its catalog, and no other need until it is restarted."""
        self.subscriptions: set[str] = set()
        self.log_level: str | None = None
        self.withheld: Mapping[str, str] = {}
        self._released: ServerError | None = None
        self._users = 0
        self._is_retired = False
        self._calls: set[CallInFlight] = set()
        self._waiters: set[asyncio.Future[None]] = set()

    @property
    def catalog(self) -> Catalog | None:
        return live.catalog if (live := self.slot.live) else self.group.catalog

    @property
    def tools(self) -> dict[str, JsonObject]:
        return self.allowed(catalog) if (catalog := self.catalog) else {}

    @property
    def last_error(self) -> str | None:
        return self.slot.last_error or self.group.last_error

    def allowed(self, catalog: Catalog) -> dict[str, JsonObject]:
        allows, definition = self.definition.allows, self.definition
        return {
            n: tool for n, tool in catalog.tools.items() if allows(n) and not is_of_disabled_connector(tool, definition)
        }

    def withhold(self, reasons: Mapping[str, str]) -> None:
        """Notes, for `moorage ps`, which tools the model was not offered."""
        self.withheld = reasons

    async def refresh(self, *, everything: bool = False) -> None:
        """Brings `catalog` up to date with the disk and with a running server, and waits for no start."""
        await self._recalled()
        if live := self.slot.live:
            # A server with a call in hand may not answer before that ends.
            patience = ANNOUNCED_RELIST_WAIT if self.definition.is_editors else RELIST_WAIT
            is_prompt = not live.calls and not self.definition.trusted_connectors
            await live.listing.relist(patience if is_prompt else 0, everything=everything)

    def start_listing(self) -> None:
        if self.catalog is None and not self._released:
            self.group.slot_for_listing(self).start_in_background("listing its tools")

    async def wait_for_catalog(self) -> None:
        await self._recalled()
        while self.catalog is None:
            await self._wait_on(lambda: self.group.slot_for_listing(self), "listing its tools")

    async def wait_until_running(self, purpose: str) -> None:
        with self._in_use():
            await self._connect(None, purpose)

    async def listing(self, kind: Kind) -> list[JsonObject]:
        """Returns one of the server's lists, from the running server or else from the catalog."""
        with self._in_use():
            await self.wait_for_catalog()
            if self.slot.live or self._listed(kind) is None:
                try:
                    return await self._fetch(kind)
                except NotTakenError:
                    return await self._fetch(kind)
            return self._listed(kind) or []

    async def prompt_listing(self, kind: Kind) -> list[JsonObject]:
        """Returns what `listing` does, without waiting for a running server that is slow to answer."""
        await self.refresh(everything=kind != "tools")
        listed = self._listed(kind)
        return await self.listing(kind) if listed is None else listed

    async def call(
        self,
        tool: str,
        arguments: JsonObject,
        meta: JsonObject,
        ask: Ask | None = None,
        on_progress: OnProgress | None = None,
    ) -> RawJson:
        return await self.request("tools/call", {"name": tool, "arguments": arguments}, meta, ask, on_progress)

    async def request(
        self,
        method: str,
        params: JsonObject,
        meta: JsonObject,
        ask: Ask | None = None,
        on_progress: OnProgress | None = None,
    ) -> RawJson:
        """Sends a request for a thread, whose user gets the server's questions and its progress as text."""

        def report(fields: JsonObject) -> None:
            if on_progress and (text := progress_text(fields)):
                on_progress(text)

        serve = by_asking(self.definition.name, ask) if ask else self.serve
        return await self.send(method, params, meta, Caller(serve, report))

    async def send(self, method: str, params: JsonObject, meta: JsonObject, caller: Caller) -> RawJson:
        """Sends a request, and returns the server's result as it came.

        Cancelling tells the server. A call that the server may have taken is never repeated.
        """
        attempt = partial(self._attempt, method, params, meta, caller)
        metrics, began, outcome = self.group.server.context.metrics, time.monotonic(), "error"
        self._users += 1
        try:
            try:
                result = await attempt()
            except (NotTakenError, CutOffError) as error:
                if isinstance(error, CutOffError) and (method == "tools/call" or not self.definition.url):
                    raise
                result = await attempt()
            outcome = "ok"
            return await self.restarts.annotated(result) if method == "tools/call" else result
        except ServerError as error:
            raise self.restarts.explained(error) from None
        except asyncio.CancelledError:
            outcome = "cancelled"
            raise
        finally:
            self._end_use()
            metrics.calls.since(began, self.definition.name, method, outcome)

    async def subscribe(self, uri: str) -> None:
        """Subscribes to a resource. Updates reach the holder until it unsubscribes, across restarts and moves."""
        if len(self.subscriptions) >= MOST_SUBSCRIPTIONS and uri not in self.subscriptions:
            raise InvalidInputError(f"there are already {MOST_SUBSCRIPTIONS} subscriptions; unsubscribe from some")
        self.subscriptions.add(uri)
        try:
            with self._in_use():
                connection = await self._connect(None, "a subscription")
            if why := connection.subscriptions.refused.get(uri):
                what = connection.server.hide_secrets(f"{uri[:500]}: {why}")
                raise RefusedError(f"MCP server '{self.definition.name}' refused the subscription to {what}")
        except BaseException:
            self.unsubscribe(uri)
            raise

    def unsubscribe(self, uri: str) -> None:
        self.subscriptions.discard(uri)
        self.slot.note_subscriptions_changed()

    def set_log_level(self, level: str) -> None:
        self.log_level = level
        self.slot.note_subscriptions_changed()

    def follow(self, earlier: "Lease") -> None:
        """Takes the place of the holder's earlier lease on this server, whose process it leaves."""
        self.restarts = earlier.restarts
        self.state_lost = earlier.state_lost or (earlier.has_written and earlier.slot.holds_state)
        self.subscriptions, self.log_level = set(earlier.subscriptions), earlier.log_level
        self.slot.note_subscriptions_changed()

    def wake(self) -> None:
        """Makes the callers that wait for a start look again, since the lease has moved."""
        for waiter in self._waiters:
            settle(waiter, None)

    def retire(self) -> None:
        """Releases the lease once its calls have finished."""
        self._is_retired = True
        if not self._users:
            self.release()

    def release(self) -> None:
        """Gives up the lease and fails its calls. The pool finishes the rest by itself."""
        if self._released is None:
            self._released = ServerError(f"MCP server '{self.definition.name}' was let go, as its thread closed.")
            for call in self._calls:
                call.fail(self._released)
            for waiter in self._waiters:
                settle(waiter, self._released)
            self.group.remove(self)

    async def _fetch(self, kind: Kind) -> list[JsonObject]:
        connection = await self._connect(None, f"listing its {kind}")
        try:
            with self.slot.kept_up():
                await connection.listing.fresh(kind)
        except ServerError as error:
            if connection.link.is_open:
                raise
            raise NotTakenError(str(error)) from None  # a stop waits for calls only
        return self._listed(kind) or []

    async def _attempt(self, method: str, params: JsonObject, meta: JsonObject, caller: Caller) -> RawJson:
        """Sends the request once, to the process where the lease belongs."""
        tool = params["name"] if method == "tools/call" else None
        self._check_allowed(tool, self.catalog)
        self.has_written |= tool is None and method not in _READS
        connection = await self._connect(tool, "a call")
        self._check_allowed(tool, connection.catalog)
        slot, run = self.slot, self.slot.state.run
        writes = not connection.catalog.is_read_only(tool) if tool is not None else method not in _READS
        slot.note_use(self, writes=writes)
        self.restarts.note_call(connection)
        call = CallInFlight(self.id, caller, self.log_level)
        self._calls.add(call)
        try:
            result = await exchange(
                connection, call, method, params, meta, self.definition.tool_timeout_sec, is_private=slot.is_private
            )
        except RefusedError:
            slot.report(run, Report.ANSWERED)
            raise
        finally:
            self._calls.remove(call)
            slot.update_soon()
        slot.report(run, Report.ANSWERED)
        return result

    def _check_allowed(self, tool: str | None, catalog: Catalog | None) -> None:
        if tool is None:
            return
        if not self.definition.allows(tool):
            fix = "see its enabled_tools and disabled_tools"
        elif catalog and is_of_disabled_connector(catalog.tools.get(tool), self.definition):
            fix = "see its disabled_connectors"
        elif catalog and tool in catalog.rejected and self.slot.live:
            fix = catalog.rejected[tool]
        else:
            return
        raise InvalidInputError(f"tool '{tool}' is disabled for MCP server '{self.definition.name}'; {fix}")

    def _listed(self, kind: Kind) -> list[JsonObject] | None:
        catalog = self.catalog
        if catalog is None or kind == "tools":
            return list(self.tools.values())
        return catalog.lists.get(kind, None if catalog.greeting.offers(kind) else [])

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._end_use()

    def _end_use(self) -> None:
        self._users -= 1
        if self._is_retired:
            self.retire()

    async def _connect(self, tool: str | None, purpose: str) -> Connection:
        """Returns a running connection for the request, with the lease's subscriptions in force.

        It asks again after every wait, since a start can change the verdict and what is known of the tool.
        """
        await self._recalled()
        has_lost_one = False
        while True:
            if self._released:
                raise self._released
            slot = self._place(tool)
            if (live := slot.live) is None:
                await self._wait_on(lambda: self._place(tool), purpose)
                continue
            if self.subscriptions or self.log_level:
                slot.pass_on_subscriptions()
                with slot.kept_up():
                    await live.subscriptions.settled()
                if self.slot is not slot or self._released:
                    continue
                if slot.live is not live:
                    if has_lost_one:
                        raise NotTakenError(live.server.describe("stopped twice while its subscriptions were restored"))
                    has_lost_one = True
                    continue
            return live

    def _place(self, tool: str | None) -> Slot:
        """Moves the lease to the slot for this tool, and looks again, since annotations may differ there."""
        while True:
            before, catalog = self.slot, self.catalog
            self.has_written |= bool(tool is not None and catalog and not catalog.is_read_only(tool))
            if self.group.place(self, writes=self.has_written) is before:
                return before

    async def _wait_on(self, choose: Callable[[], Slot], purpose: str) -> None:
        if self._released:
            raise self._released
        slot = choose()
        waiter = slot.wait(purpose)
        self._waiters.add(waiter)
        try:
            await waiter
        except ServerError:
            if self._released or not self.group.asks_at_start or choose() is slot:
                raise
        finally:
            self._waiters.remove(waiter)
            slot.stop_waiting(waiter)

    async def _recalled(self) -> None:
        if not self.group.recalled.done():
            await asyncio.shield(self.group.recalled)
