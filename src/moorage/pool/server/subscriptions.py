"""What a running server has been asked to report: resource updates, changed lists and log messages."""

import asyncio

from moorage.domain.errors import ServerError
from moorage.pool.catalog.listing import Listing
from moorage.pool.server.dialects import McpDialect
from moorage.runtime.backoff import backoff
from moorage.runtime.tasks import Tasks, settle
from moorage.wire import mcp
from moorage.wire.bulk import RawJson
from moorage.wire.jsonrpc import RequestId, RpcError
from moorage.wire.mcp import JsonObject, member

ANSWER_SECONDS = 10
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 30
_SOUND_STREAM_SECONDS = 2
_LISTS = ("tools", "resources", "prompts")


class Subscriptions:
    """Follows what all leases of a process want together, so a URI is subscribed to once, however many want it."""

    def __init__(self, dialect: McpDialect, listing: Listing, tasks: Tasks) -> None:
        self._dialect, self._listing, self._tasks = dialect, listing, tasks
        capabilities = dialect.greeting.capabilities
        self._lists = [name for name in _LISTS if member(capabilities, name).get("listChanged") is True]
        self._wanted: frozenset[str] = frozenset()
        self._active: frozenset[str] = frozenset()
        self._wanted_level: str | None = None
        self.level: str | None = None
        self.refused: dict[str, str] = {}
        self._work: asyncio.Task[None] | None = None
        self._stream: tuple[RequestId, asyncio.Future[RawJson]] | None = None
        self._acknowledgement: tuple[RequestId, asyncio.Future[JsonObject]] | None = None
        self._needs_stream = dialect.greeting.is_stateless and bool(self._lists)
        self._drops = 0
        self._retry: asyncio.Task[None] | None = None
        self._retries = 0

    def want(self, uris: frozenset[str], level: str | None) -> None:
        """Sets the resources and the log level that the leases want, and has the server follow in the background."""
        greeting = self._dialect.greeting
        self._wanted = uris
        self._wanted_level = level if "logging" in greeting.capabilities and not greeting.is_stateless else None
        self._catch_up_if_due()

    async def settled(self) -> None:
        while self._work and not self._work.done():
            await asyncio.wait([self._work])

    def acknowledged(self, params: JsonObject) -> None:
        if self._acknowledgement and self._acknowledgement[0] == member(params, "_meta").get(mcp.META_SUBSCRIPTION):
            settle(self._acknowledgement[1], member(params, "notifications"))

    def is_current(self, params: JsonObject) -> bool:
        """Whether a notification came on the stream that counts. While one takes over from another, both report."""
        named = member(params, "_meta").get(mcp.META_SUBSCRIPTION)
        opening = self._acknowledgement
        if opening and opening[1].done():
            return named in (None, opening[0])
        return named is None or self._stream is None or named == self._stream[0]

    def _is_due(self) -> bool:
        return self._needs_stream or self._active != self._wanted or self._wanted_level not in (None, self.level)

    def _catch_up_if_due(self) -> None:
        if self._is_due() and (self._work is None or self._work.done()):
            self._work = self._tasks.start(self._catch_up())

    async def _catch_up(self) -> None:
        while self._is_due():
            wanted, self._needs_stream = self._wanted, False
            self.refused = {uri: why for uri, why in self.refused.items() if uri in wanted}
            if self._dialect.greeting.is_stateless:
                await self._listen(wanted)
            else:
                await self._ask_one_by_one(wanted)
            self._active = wanted
        if not self.refused:
            self._retries = 0
        elif self._retry is None or self._retry.done():
            self._retry = self._tasks.start(self._ask_again())

    async def _ask_again(self) -> None:
        """Retries refused subscriptions.

        A new subscriber is told of a refusal and leaves, but a restored one is not.
        """
        self._retries += 1
        await asyncio.sleep(_pause(self._retries))
        self._active -= self._wanted.intersection(self.refused)
        self._catch_up_if_due()

    async def _ask_one_by_one(self, wanted: frozenset[str]) -> None:
        if self._wanted_level not in (None, self.level):
            self.level = self._wanted_level
            await self._ask("logging/setLevel", {"level": self.level})
        for uri in sorted(wanted - self._active):
            if problem := await self._ask("resources/subscribe", {"uri": uri}):
                self.refused[uri] = problem
            else:
                self.refused.pop(uri, None)
        for uri in sorted(self._active - wanted):
            await self._ask("resources/unsubscribe", {"uri": uri})

    async def _ask(self, method: str, params: JsonObject) -> str | None:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                await self._dialect.read(method, params)
        except (RpcError, ServerError, TimeoutError) as error:
            return str(error) or f"no answer in {ANSWER_SECONDS} s"
        return None

    async def _listen(self, wanted: frozenset[str]) -> None:
        """Opens a stream for what is wanted, and only then closes the old one, so that nothing falls between them."""
        filters: JsonObject = {f"{name}ListChanged": True for name in self._lists}
        filters |= {"resourceSubscriptions": sorted(wanted)} if wanted else {}
        old, new = self._stream, None
        if filters:
            request_id, acknowledged = self._dialect.link.peer.next_id(), asyncio.get_running_loop().create_future()
            self._acknowledgement = request_id, acknowledged
            new = (
                request_id,
                self._dialect.request("subscriptions/listen", {"notifications": filters}, None, request_id),
            )
            await asyncio.wait([acknowledged, new[1]], timeout=ANSWER_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            self._acknowledgement = None
            granted = acknowledged.result().get("resourceSubscriptions") if acknowledged.done() else None
            error = new[1].exception() if new[1].done() else None
            why = str(error or "it does not report updates of that resource")
            self.refused = {uri: why for uri in wanted if not isinstance(granted, list) or uri not in granted}
            if acknowledged.done() or not isinstance(error, RpcError) or self._drops:
                self._tasks.start(self._reopen_after(new))
        self._stream = new
        if old and old[1].cancel():
            self._dialect.link.cancel(old[0])

    async def _reopen_after(self, stream: tuple[RequestId, asyncio.Future[RawJson]]) -> None:
        loop = asyncio.get_running_loop()
        began = loop.time()
        await asyncio.wait([stream[1]])
        if self._stream is not stream:
            return
        self._drops = 1 if loop.time() - began > _SOUND_STREAM_SECONDS else self._drops + 1
        await asyncio.sleep(_pause(self._drops))
        if self._stream is stream:
            for name in self._lists:  # a change may have gone unreported
                self._listing.note_change(name)
            self._needs_stream = True
            self._catch_up_if_due()


def _pause(failures: int) -> float:
    return backoff(_FIRST_PAUSE, failures, _LONGEST_PAUSE)
