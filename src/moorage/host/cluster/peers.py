"""The other nodes: calls to them, and their calls to this one."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from itertools import count
from typing import Any, NamedTuple

from msgspec import Raw

from moorage.domain.errors import InvalidInputError, MoorageError, StoreError, internal_error
from moorage.host.cluster import messages as m
from moorage.pool.lease import OnProgress
from moorage.rpc.peer import MAX_REQUESTS_IN_FLIGHT
from moorage.runtime.tasks import Tasks, settle
from moorage.store.postgres.store import PostgresStore
from moorage.wire.codec import decode_own, encode
from moorage.wire.jsonrpc import RpcError

log = logging.getLogger(__name__)


class OwnerGoneError(StoreError):
    """The node that was called lost its lease before it answered."""

    def __init__(self) -> None:
        super().__init__(
            "The node that ran this thread was lost before it answered. "
            "The request may or may not have taken effect, so look before you repeat it."
        )


class _Pending(NamedTuple):
    node: str
    call: m.Call
    result: asyncio.Future[Raw]
    on_progress: OnProgress | None


class Peers:
    """Sends messages and calls to other nodes. A call ends with its reply, or with the lease of either node."""

    def __init__(self, store: PostgresStore) -> None:
        self.store, self.lease = store, store.lease
        self.poll_soon: Callable[[], None] = lambda: None
        """Has the poller look at the store now, instead of within the second."""
        self._ids = count(1)
        self._pending: dict[int, _Pending] = {}
        self._serving = Tasks()
        self._running: dict[tuple[str, int], asyncio.Task[None]] = {}
        self._served: dict[tuple[str, int], tuple[float, m.Reply]] = {}

    def send(self, node: str | None, message: m.Message) -> None:
        self.store.bus.send(node, encode(message))

    def call(
        self, node: str, thread_id: str, request: m.Request, on_progress: OnProgress | None = None
    ) -> asyncio.Future[Raw]:
        def ended(result: asyncio.Future[Raw]) -> None:
            del self._pending[call.id]
            if result.cancelled() and isinstance(request, m.Forward):  # a change to the thread is never cut short
                self.send(node, m.Cancel(call.id))

        call = m.Call(next(self._ids), thread_id, Raw(encode(request)))
        result: asyncio.Future[Raw] = asyncio.get_running_loop().create_future()
        self._pending[call.id] = _Pending(node, call, result, on_progress)
        result.add_done_callback(ended)
        self.send(node, call)
        return result

    def settle(self, reply: m.Reply) -> None:
        if pending := self._pending.get(reply.call_id):
            settle(pending.result, reply.failure.error() if reply.failure else reply.result)

    def progress(self, news: m.CallProgress) -> None:
        if (pending := self._pending.get(news.call_id)) and pending.on_progress:
            pending.on_progress(news.message)

    def repeat_calls(self, node: str | None = None, thread_id: str | None = None) -> None:
        for each in self._pending.values():
            if node in (None, each.node) and thread_id in (None, each.call.thread_id):
                self.send(each.node, each.call)

    def called_nodes(self) -> set[str]:
        return {each.node for each in self._pending.values()}

    def give_up_on(self, nodes: set[str]) -> None:
        for each in self._pending.values():
            if each.node in nodes:
                settle(each.result, OwnerGoneError())

    def serve(
        self, node: str, call: m.Call, work: Callable[[m.Request], Awaitable[Any]], send: Callable[[m.Reply], None]
    ) -> None:
        """Carries out another node's call, or sends its reply again if it has been carried out."""

        async def run() -> None:
            reply = await self._reply(call, work)
            self._served[key] = time.monotonic(), reply
            send(reply)

        if done := self._served.get(key := (node, call.id)):
            self._served[key] = time.monotonic(), done[1]
            send(done[1])
        elif key not in self._running:
            self._running[key] = self._serving.start(run())
            self._running[key].add_done_callback(lambda _: self._running.pop(key))

    def cancel(self, node: str, call_id: int) -> None:
        if running := self._running.get((node, call_id)):
            running.cancel()

    def forget_old_replies(self) -> None:
        """Drops the replies that were kept for repeated calls. A node that is so late has lost its lease."""
        oldest = time.monotonic() - 3 * self.lease.seconds
        self._served = {key: done for key, done in self._served.items() if done[0] > oldest}

    async def close(self) -> None:
        self.give_up_on(self.called_nodes())
        await self._serving.close()

    async def _reply(self, call: m.Call, work: Callable[[m.Request], Awaitable[Any]]) -> m.Reply:
        failure: MoorageError | RpcError
        try:
            if len(self._serving) > MAX_REQUESTS_IN_FLIGHT:
                raise InvalidInputError(f"Node {self.lease.name} has too many requests of other nodes. Retry later.")
            try:
                request: m.Request = decode_own(call.order, m.Request)  # type: ignore[arg-type]
            except ValueError:
                raise InvalidInputError(f"Node {self.lease.name} is too old for this request. Upgrade it.") from None
            return m.Reply(call.id, Raw(encode(await work(request))))
        except (MoorageError, RpcError) as error:
            failure = error
        except Exception as error:
            log.exception("another node's request failed")
            failure = MoorageError(internal_error(error, f"on node {self.lease.name}"))
        return m.Reply(call.id, failure=m.Failure.of(failure))
