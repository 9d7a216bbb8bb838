"""One JSON-RPC connection of the SDK: its calls, its deadlines and its end."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any, Protocol, TypeVar

import msgspec

from moorage.client import errors, link
from moorage.client.approvals import Approvals, called, log
from moorage.client.errors import ChannelClosedError, ClientError, HandshakeError, SerializationError
from moorage.client.events import EventStream
from moorage.client.handle import CallState
from moorage.client.options import ClientOptions, check_names, check_timeouts
from moorage.client.transport import Transport
from moorage.rpc.peer import Peer
from moorage.runtime.tasks import Tasks, settle
from moorage.wire import jsonrpc
from moorage.wire.bulk import RawJson, whole
from moorage.wire.codec import MalformedError, decode_stored

T = TypeVar("T")

_UNREADABLE = "The server's reply cannot be read. {}."
_TOO_LONG = f"is longer than the limit of {jsonrpc.MAX_FRAME_BYTES >> 20} MiB"


class ReplyTooLongError(SerializationError):
    """A reply was over the limit on a message's size. The request was carried out all the same."""


class ServerMessageHandler(Protocol):
    """What gives the server's own notifications and requests their meaning, which differs between the protocols."""

    def notice(self, method: str, params: dict[str, Any], size: int) -> None: ...

    def serve(self, method: str, params: dict[str, Any], size: int) -> Awaitable[Any] | None:
        """Begins to answer a request of the server's. Returns None for a request that it does not know."""


class ClientConnection:
    """A JSON-RPC peer on a transport, with the calls that are under way on it.

    It ends once, by `close` or by the loss of the transport. Every open call then fails with the reason, and so does
    every later one.
    """

    handler: ServerMessageHandler

    def __init__(self, transport: Transport, options: ClientOptions, *, states_version: bool) -> None:
        check_names(options, ClientOptions)
        check_timeouts(options)
        self.options = options
        self.approvals = Approvals(options)
        self.stream = EventStream()
        self.peer = Peer(transport.send, self, states_version=states_version)
        self._transport = transport
        self._calls: dict[CallState[Any], asyncio.Task[None]] = {}
        self._tasks = Tasks()
        self._asking: dict[jsonrpc.RequestId, object] = {}
        """The thread of each request of the server's that is being answered."""
        self._end: ClientError | None = None
        self._closing: asyncio.Task[None] | None = None

    async def open(self, greeting: Mapping[str, Any]) -> dict[str, Any]:
        """Opens the transport, and returns the reply to `initialize`. Whatever goes wrong, nothing is left behind."""
        seconds = self.options.get("startup_timeout", 30)
        try:
            try:
                async with asyncio.timeout(seconds):
                    await self._transport.open(self)
                    return await self._greet(greeting)
            except TimeoutError:
                message = f"The server was not ready in {seconds:g} s. Check it, or raise `startup_timeout`."
                raise errors.CallTimeoutError(message + self._transport.last_words()) from None
        except BaseException:
            self._begin_closing(interrupt=False, patience=min(1, self._patience))
            await self.close(interrupt=False)
            raise

    def send(self, method: str, params: Any, request_id: int | None = None) -> asyncio.Future[RawJson]:
        """Sends a request at once. Every failure is the future's, for `reply` to raise."""
        try:
            return self.peer.request(method, encoded(params), request_id)
        except SerializationError as error:
            return _failed(error)

    def new_call(self) -> CallState[Any]:
        return CallState(self.peer.next_id())

    def begin(self, call: CallState[Any], method: str, params: Any) -> asyncio.Future[RawJson]:
        """Sends the request that a call begins with."""
        return _failed(self._end) if self._end else self.send(method, params, call.request_id)

    async def reply(self, sent: asyncio.Future[RawJson], *, is_timed: bool = True) -> Any:
        """Waits for the reply to a request that was sent, and decodes it. Every failure is raised as a ClientError."""
        seconds = self.options.get("request_timeout", 600) if is_timed else None
        try:
            async with asyncio.timeout(seconds):
                return decode_stored(whole(await sent))
        except TimeoutError:
            raise errors.CallTimeoutError(f"No reply came in {seconds:g} s, which is `request_timeout`.") from None
        except MalformedError as error:
            raise SerializationError(_UNREADABLE.format(error)) from None
        except jsonrpc.RpcError as error:
            if error.data == jsonrpc.REPLY_TOO_LONG:
                raise ReplyTooLongError(_UNREADABLE.format(error)) from None
            if isinstance(error, jsonrpc.BadFrameError):
                raise SerializationError(_UNREADABLE.format(error)) from None
            if error.data == link.DAEMON_LOST:
                raise errors.TransportError(error.message) from None
            raise errors.RpcError(error.code, error.message, error.data) from None

    def run(self, call: CallState[T], work: Coroutine[Any, Any, T]) -> None:
        """Settles `call` with what `work` comes to."""
        task = self._calls[call] = self._tasks.start(self._settle(call, work))

        def forget(_: object) -> None:
            work.close()  # in case it was cancelled before it began
            call.settle(self._end or ChannelClosedError("The client's event loop has stopped."))
            del self._calls[call]

        task.add_done_callback(forget)
        if call.stop is None:
            call.outcome.add_done_callback(lambda _: task.cancel())

    def abandon(self, is_meant: Callable[[CallState[Any]], bool], outcome: object) -> None:
        """Settles calls whose work would never come to an end."""
        for call, task in self._calls.items():
            if is_meant(call):
                call.settle(outcome)
                task.cancel()

    async def close(self, *, interrupt: bool) -> None:
        await asyncio.shield(self._begin_closing(interrupt=interrupt, patience=self._patience))

    def receive(self, frame: bytes) -> None:
        self.peer.receive(frame)

    def receive_overlong(self, head: bytes, tail: bytes) -> None:
        if not jsonrpc.unreadable(jsonrpc.INVALID_REQUEST, "", head, tail).is_reply:
            # It may have been a turn's end, which nothing would repeat.
            error = SerializationError(f"A message of the server's about this thread {_TOO_LONG}.")
            for call in self._calls:
                if call.stop and call.thread_id and call.thread_id.encode() in head + tail:
                    call.cancel()
                    call.settle(error)
        self.peer.receive_overlong(head, tail)

    def lose(self, why: str) -> None:
        asyncio.get_running_loop().call_soon(self._lose, why)  # after what has come already

    async def on_request(self, request_id: jsonrpc.RequestId, method: str, params: RawJson) -> Any:
        fields = _fields(params)
        self._asking[request_id] = fields.get("threadId")
        try:
            return await self._answer(method, fields, len(params))
        finally:
            self._asking.pop(request_id, None)

    def drop_requests(self, thread_id: object) -> None:
        """Stops answering a thread's requests, and sends no reply, so that they stay open for another client."""
        for request_id, asker in self._asking.items():
            if asker == thread_id:
                self.peer.cancel_serving(request_id)

    async def _answer(self, method: str, fields: dict[str, Any], size: int) -> Any:
        if (serving := self.handler.serve(method, fields, size)) is not None:
            return await serving
        if (callback := self.options.get("on_request")) is None:
            raise unhandled(method)
        try:
            return encoded(await called(callback, method, fields))
        except errors.RpcError as error:
            raise jsonrpc.RpcError(error.code, error.message, error.data) from None
        except Exception as error:
            log.exception("on_request raised, so %s is refused.", method[:100])
            raise jsonrpc.RpcError(jsonrpc.INTERNAL_ERROR, f"The client failed ({type(error).__name__})") from None

    def on_notification(self, method: str, params: RawJson) -> None:
        async def notice() -> None:
            self.handler.notice(method, _fields(params), len(params))

        self._tasks.start(notice())  # as a request is, so that events keep the order in which they came

    def on_bad_frame(self, error: jsonrpc.BadFrameError) -> None:
        """Skips a line that is no message, since a banner or a log line is no reason to give up."""
        log.debug("A line of the server's was skipped: %s", error)
        if error.request_id is not None and not error.is_reply:
            self.peer.refuse(error.request_id, error)

    def on_late_reply(self, request_id: jsonrpc.RequestId) -> None:
        """Ignores a reply whose call was cancelled."""

    @property
    def _patience(self) -> float:
        return self.options.get("shutdown_timeout", 5)

    async def _greet(self, greeting: Mapping[str, Any]) -> dict[str, Any]:
        sent = self.peer.request("initialize", encoded(greeting))
        try:
            info = await self.reply(sent, is_timed=False)
        except ClientError as error:
            raise HandshakeError(f"The handshake failed: {error}") from error
        if not isinstance(info, dict):
            raise HandshakeError(f"The handshake failed: the reply to `initialize` is {info!r:.100}, not an object.")
        return info

    def _lose(self, why: str) -> None:
        self._end = self._end or errors.TransportError(why + self._transport.last_words())
        self.peer.fail(self._end)
        self.stream.end(self._end)
        self._begin_closing(interrupt=False, patience=self._patience)

    async def _settle(self, call: CallState[T], work: Coroutine[Any, Any, T]) -> None:
        try:
            call.settle(await work)
        except ClientError as error:
            call.settle(error)

    def _begin_closing(self, *, interrupt: bool, patience: float) -> asyncio.Task[None]:
        if self._closing is None:
            if self._end is None:
                self._end = ChannelClosedError("The client is closed.")
                for call in self._calls:
                    if interrupt and call.stop:
                        call.cancel()
                    call.settle(self._end)
            self.stream.end()
            self._closing = asyncio.create_task(self._close(self._end, interrupt, patience))
        return self._closing

    async def _close(self, end: ClientError, interrupt: bool, patience: float) -> None:
        try:
            if interrupt and (stopping := [task for call, task in self._calls.items() if call.stop]):
                await asyncio.wait(stopping, timeout=patience)
        finally:
            self.peer.fail(end)
            self._tasks.cancel()
            await self._transport.close(patience)
        await self._tasks.wait(patience)
        await self.peer.wait_closed()


def unhandled(method: str) -> jsonrpc.RpcError:
    return jsonrpc.RpcError(jsonrpc.METHOD_NOT_FOUND, f"This client does not handle {method[:100]}")


def encoded(params: Any) -> msgspec.Raw:
    try:
        data = msgspec.json.encode(params, enc_hook=_plain)
    except (TypeError, ValueError, RecursionError, msgspec.EncodeError) as error:
        raise SerializationError(f"This cannot be sent as JSON: {error}.") from None
    if len(data) > jsonrpc.MAX_FRAME_BYTES - 1024:
        raise SerializationError(f"The message {_TOO_LONG}. Put the bulk in a file, and name that.")
    return msgspec.Raw(data)


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a value of type {type(value).__name__}")


def _fields(params: RawJson) -> dict[str, Any]:
    return found if isinstance(found := decode_stored(whole(params)), dict) else {}


def _failed(error: ClientError) -> asyncio.Future[RawJson]:
    future: asyncio.Future[RawJson] = asyncio.get_running_loop().create_future()
    settle(future, error)
    return future
