"""Two-way JSON-RPC: ids, dispatch and cancellation, over any transport that carries frames."""

import asyncio
import io
import logging
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, count
from typing import Any, Protocol

from msgspec import UNSET, Raw

from moorage.domain.errors import internal_error
from moorage.rpc import heavy
from moorage.rpc.channel import LongJson
from moorage.runtime.tasks import Tasks, settle
from moorage.wire import jsonrpc
from moorage.wire.bulk import RawJson
from moorage.wire.codec import Pieces
from moorage.wire.jsonrpc import BadFrameError, Frame, Framer, RequestId, RpcError

MAX_REQUESTS_IN_FLIGHT = 4096
MAX_BYTES_IN_FLIGHT = 512 << 20
MAX_REPLY_BYTES = 255 << 20
"""A longer one would count as output that the client leaves unread, and cost it the connection."""
_SMALL_REQUEST = 4096
log = logging.getLogger(__name__)


Send = Callable[[bytes], None]


def reply_too_long() -> RpcError:
    message = f"This was carried out, but its reply is over {MAX_REPLY_BYTES >> 20} MiB; ask for it in pages"
    return RpcError(jsonrpc.INTERNAL_ERROR, message, jsonrpc.REPLY_TOO_LONG)


class Handler(Protocol):
    """What a Peer calls for each frame that is not an awaited reply."""

    async def on_request(self, request_id: RequestId, method: str, params: RawJson) -> Any:
        """Gives the result of a request, or raises RpcError to refuse it."""

    def on_notification(self, method: str, params: RawJson) -> None: ...

    def on_bad_frame(self, error: BadFrameError) -> None: ...

    def on_late_reply(self, request_id: RequestId) -> None:
        """Takes note of a reply to a request that was forgotten."""


class Peer:
    """One end of a JSON-RPC conversation: it sends requests and matches their replies, and serves the other end's.

    Each request is served in a task of its own. Receiving never waits for one, so answers and interrupts get through.
    """

    def __init__(
        self,
        send: Send,
        handler: Handler,
        *,
        states_version: bool,
        tasks: Tasks | None = None,
        send_long: Callable[[LongJson], None] | None = None,
    ) -> None:
        """Requests run in `tasks` if it is given, and `fail` then cancels all of those.

        With `send_long`, the handler's result may be a LongJson, and no Bulk is copied into a frame.
        """
        self._send, self._handler, self._send_long = send, handler, send_long
        self._framer = Framer(states_version=states_version)
        self._ids = count(1)
        self._pending: dict[RequestId, asyncio.Future[RawJson]] = {}
        self._serving: dict[RequestId, asyncio.Task[None]] = {}
        self._tasks = Tasks() if tasks is None else tasks
        self._requests_in_flight = self._bytes_in_flight = 0
        self._failure: Exception | None = None

    @property
    def is_serving(self) -> bool:
        return self._requests_in_flight > 0

    def next_id(self) -> int:
        return next(self._ids)

    def request(self, method: str, params: Any, request_id: RequestId | None = None) -> asyncio.Future[RawJson]:
        """Sends a request at once. The caller owns the deadline, and cancels the future to forget the request."""
        request_id = self.next_id() if request_id is None else request_id
        if not self._failure:
            self._send(self._framer.request(request_id, method, params))
        return self.expect(request_id)

    def expect(self, request_id: RequestId) -> asyncio.Future[RawJson]:
        """Gives a future for the reply to a request that the caller sends by itself."""
        reply: asyncio.Future[RawJson] = asyncio.get_running_loop().create_future()
        if self._failure:
            settle(reply, self._failure)
            return reply
        self._pending[request_id] = reply
        reply.add_done_callback(lambda _: self._forget(request_id, reply))
        return reply

    def notify(self, method: str, params: Any) -> None:
        if not self._send_long:
            self._send(self._framer.notification(method, params))
        elif isinstance(frame := self._framer.notification_in_pieces(method, params), bytes):
            self._send(frame)
        else:
            self._send_long(LongJson.held(frame))

    def refuse(self, request_id: RequestId | None, error: RpcError) -> None:
        self._send(self._framer.error(request_id, error))

    def refuse_bad_frame(self, error: BadFrameError) -> None:
        """Answers a frame that cannot be read. The id of a reply is one of ours, so it is not repeated."""
        self.refuse(None if error.is_reply else error.request_id, error)

    def check_room(self, size: int) -> None:
        """Raises RpcError if too much is in flight for another request. A small one gets past large ones."""
        if self._requests_in_flight >= MAX_REQUESTS_IN_FLIGHT:
            excess = f"{MAX_REQUESTS_IN_FLIGHT} requests are already in flight"
        elif size > _SMALL_REQUEST and self._bytes_in_flight + size > MAX_BYTES_IN_FLIGHT:
            excess = f"The requests in flight would take over {MAX_BYTES_IN_FLIGHT >> 20} MiB"
        else:
            return
        raise RpcError(jsonrpc.OVERLOADED, f"{excess}; wait for their replies, then retry")

    def serve(self, request_id: RequestId, method: str, params: RawJson, send: Send) -> None:
        """Has the handler serve a request for which there is room, and gives its reply to `send`."""
        task = self._serving[request_id] = self._tasks.start(self._serve(request_id, method, params, send))
        self._requests_in_flight += 1
        self._bytes_in_flight += len(params)
        task.add_done_callback(partial(self._served, request_id, len(params)))

    def cancel_serving(self, request_id: RequestId) -> None:
        if task := self._serving.get(request_id):
            task.cancel()

    def receive(self, line: bytes) -> None:
        if line and not line.isspace():
            try:
                self.receive_frame(jsonrpc.parse(line))
            except BadFrameError as error:
                self.receive_bad_frame(error)

    async def receive_heavy(self, chunks: Sequence[bytes]) -> None:
        """Handles a frame that may be too heavy to read on the loop. The caller holds back those that follow it."""
        try:
            self.receive_frame(await heavy.read(chunks))
        except BadFrameError as error:
            self.receive_bad_frame(error)

    def receive_frame(self, frame: Frame) -> None:
        if self._failure:
            return
        if frame.method is UNSET:
            self._reply(frame.id, frame.result if frame.error is None else frame.failure())
        elif frame.id is None:
            try:
                self._handler.on_notification(frame.method, frame.params)
            except Exception:
                log.exception("a notification could not be handled")
        else:
            try:
                self.check_room(len(frame.params))
            except RpcError as error:
                self.refuse(frame.id, error)
            else:
                self.serve(frame.id, frame.method, frame.params, self._send)

    def receive_bad_frame(self, error: BadFrameError) -> None:
        if error.is_reply and error.request_id in self._pending:
            self._reply(error.request_id, error)
        else:
            self._handler.on_bad_frame(error)

    def receive_overlong(self, head: bytes, tail: bytes, lacks_memory: bool = False) -> None:
        if lacks_memory:
            self.receive_bad_frame(jsonrpc.without_memory(head, tail))
            return
        message = f"The message is longer than the limit of {jsonrpc.MAX_FRAME_BYTES >> 20} MiB"
        error = jsonrpc.unreadable(jsonrpc.INVALID_REQUEST, message, head, tail)
        error.data = jsonrpc.REPLY_TOO_LONG if error.is_reply else None
        self.receive_bad_frame(error)

    def fail(self, failure: Exception) -> None:
        """Ends the conversation: every request, waiting or yet to come, raises `failure`."""
        self._failure = self._failure or failure
        for reply in list(self._pending.values()):
            settle(reply, self._failure)
        self._tasks.cancel()

    async def wait_closed(self) -> None:
        await self._tasks.wait(5)

    def _forget(self, request_id: RequestId, reply: asyncio.Future[RawJson]) -> None:
        if self._pending.get(request_id) is reply:
            del self._pending[request_id]

    def _reply(self, request_id: RequestId | None, outcome: RawJson | RpcError) -> None:
        if request_id is None:
            return
        if isinstance(request_id, str) and request_id.isdecimal() and request_id not in self._pending:
            request_id = int(request_id[:20])  # some libraries give every id back as text
        reply = self._pending.pop(request_id, None)
        if reply and not reply.done():
            settle(reply, outcome)
        else:
            self._handler.on_late_reply(request_id)

    async def _serve(self, request_id: RequestId, method: str, params: RawJson, send: Send) -> None:
        try:
            result = await self._handler.on_request(request_id, method, params)
            if self._send_long and isinstance(result, LongJson):
                head, tail = self._framer.result(request_id, Raw(b"\0")).split(b"\0")
                self._send_long(LongJson(len(head) + result.size + len(tail), chain([head], result.pieces, [tail])))
                return
            if not isinstance(frame := self._framer.result_in_pieces(request_id, result), bytes):
                if self._send_long and send is self._send:
                    self._send_long(LongJson.held(frame))
                    return
                frame = await _joined(frame)
            if len(frame) > MAX_REPLY_BYTES:
                raise reply_too_long()
            send(frame)
        except RpcError as error:
            send(self._framer.error(request_id, error))
        except Exception as error:
            log.exception("%s failed", method[:100])
            send(self._framer.error(request_id, RpcError(jsonrpc.INTERNAL_ERROR, internal_error(error))))

    def _served(self, request_id: RequestId, size: int, task: asyncio.Task[None]) -> None:
        self._requests_in_flight -= 1
        self._bytes_in_flight -= size
        if self._serving.get(request_id) is task:  # the id of a cancelled request may be in use again
            del self._serving[request_id]


async def _joined(pieces: Pieces) -> bytes:
    """Copies one piece in each round of the loop."""
    with io.BytesIO() as frame:
        for piece in pieces:
            frame.write(piece)
            await asyncio.sleep(0.001)  # a loop that never rests would keep the store's threads from the interpreter
        return frame.getvalue()
