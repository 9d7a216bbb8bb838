"""Following an app-server's turns: which call each of its messages belongs to, and answering its requests."""

import asyncio
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from moorage.client import events, results
from moorage.client.approval_requests import approval_reply, read_approval
from moorage.client.connection import ClientConnection, unhandled
from moorage.client.errors import CallCancelledError, ChannelClosedError, RpcError, SerializationError, ServerError
from moorage.client.events import Approval, Event, EventStream, ItemCompleted, ItemStarted, OutputDelta
from moorage.client.handle import CallState
from moorage.client.ownership import TurnOwnership, thread_key
from moorage.client.results import Change, CommandExecution, FileChange, Item, Turn, Usage, member, objects, text_at

TURN_END = "turn/completed"
_THREAD_ENDS = {"thread/closed": "closed", "thread/archived": "archived", "thread/deleted": "deleted"}
_PATCH_APPROVAL = "item/fileChange/requestApproval"
_MOST_OPEN_PATCHES = 1024
_KEPT_CHARACTERS = 64 * 1024


class _Record:
    """What has been heard of one turn."""

    def __init__(self) -> None:
        self.stream = EventStream()
        self.items: list[Item] = []
        self._running: dict[str, tuple[int, CommandExecution]] = {}
        """The commands that have begun and not ended, each with its place among the items. Some outlive the turn."""
        self.usage = Usage()
        self._total: object = None
        self.last: Event | None = None
        self.has_begun, self.has_ended = asyncio.Event(), asyncio.Event()

    def add(self, event: Event, size: int) -> None:
        self.stream.put(event, size)
        self.has_begun.set()
        if isinstance(event, ItemCompleted):
            self._running.pop(event.item.id, None)
            self.items.append(event.item)
        elif isinstance(event, ItemStarted) and isinstance(event.item, CommandExecution):
            self._running[event.item.id] = len(self.items), event.item
        elif isinstance(event, OutputDelta) and event.item_id in self._running:
            place, command = self._running[event.item_id]
            output = ((command.output or "") + event.text)[-_KEPT_CHARACTERS:]
            raw = {**command.raw, "aggregatedOutput": output}
            self._running[event.item_id] = place, replace(command, output=output, raw=raw)
        elif event.kind == "thread/tokenUsage/updated":
            self._count(member(event.raw, "tokenUsage"))
        elif event.kind == TURN_END:
            self.last = event
            self.has_ended.set()

    def _count(self, report: Any) -> None:
        """Adds a usage report to the turn's sum.

        A report has the thread's total, and the last request's share. Codex may send one twice.
        """
        if (total := member(report, "total")) != self._total:
            self._total = total
            with suppress(SerializationError):
                last = results.read(Usage, member(report, "last"))
                names = (name for name in Usage.__struct_fields__ if name != "raw")
                sums = {name: getattr(self.usage, name) + getattr(last, name) for name in names}
                self.usage = Usage(raw=report, **sums)

    def result(self) -> Turn:
        items = list(self.items)
        for place, command in reversed(self._running.values()):
            items.insert(place, command)
        turn = results.turn(member(self.last and self.last.raw, "turn"), items, self.usage)
        if turn.status == "interrupted":
            raise CallCancelledError(text_at(turn.raw, "error", "message") or "The turn was interrupted.")
        if turn.status != "completed":
            why = text_at(turn.raw, "error", "message") or f"The turn ended as {turn.status}."
            raise ServerError(why, turn.raw.get("error"))
        return turn


class TurnFollower:
    """Follows one `turn/start` to the end of its turn.

    Events can come before the reply that names the turn, so until then each of the thread's turns has a record.
    """

    def __init__(self, connection: ClientConnection, thread_id: str, params: Mapping[str, Any]) -> None:
        self._connection = connection
        self.call: CallState[Turn] = connection.new_call()
        self.call.thread_id, self.call.stop = thread_id, self._interrupt
        self._records: dict[str, _Record] = {}
        self._is_named = asyncio.Event()
        self._sent = connection.begin(self.call, "turn/start", params)

    async def follow(self, ownership: TurnOwnership) -> Turn:
        reply = await self._connection.reply(self._sent)
        if not (turn_id := text_at(reply, "turn", "id")):
            raise SerializationError("The server's reply to turn/start names no turn.")
        ownership.note_reply("turn/start", reply)
        record = self._records.get(turn_id) or _Record()
        self.call.stream.take_over(record.stream)
        record.stream, self._records, self.call.turn_id = self.call.stream, {turn_id: record}, turn_id
        self._is_named.set()
        if self.call.is_cancelled and not record.last:
            self._interrupt()
        await record.has_ended.wait()
        return record.result()

    async def steer(self, request_id: int, parts: list[Mapping[str, Any]]) -> None:
        await self._while_running(self._is_named)
        if self.call.turn_id is None:
            self.call.outcome.result()  # raises why the turn never began
        record = self._records[self.call.turn_id or ""]
        params = {"threadId": self.call.thread_id, "expectedTurnId": self.call.turn_id, "input": parts}
        was_early = not record.has_begun.is_set()
        try:
            await self._connection.reply(self._connection.send("turn/steer", params, request_id))
        except RpcError:
            if not was_early:
                raise
            await self._while_running(record.has_begun)  # Codex names a turn before it can be steered
            await self._connection.reply(self._connection.send("turn/steer", params))

    def hear(self, event: Event, size: int) -> None:
        if event.turn_id is None or self.call.turn_id not in (None, event.turn_id):
            return
        if event.turn_id not in self._records:
            self._records[event.turn_id] = _Record()
        record = self._records[event.turn_id]
        if self.call.is_cancelled and not record.has_begun.is_set():
            self._interrupt()  # again, as Codex names a turn before it can be interrupted
        record.add(event, size)

    def _interrupt(self) -> None:
        if self.call.turn_id:
            params = {"threadId": self.call.thread_id, "turnId": self.call.turn_id}
            self._connection.send("turn/interrupt", params).cancel()  # the turn's end is the answer that counts

    async def _while_running(self, awaited: asyncio.Event) -> None:
        waiting = asyncio.ensure_future(awaited.wait())
        try:
            either: list[asyncio.Future[Any]] = [waiting, self.call.outcome]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiting.cancel()


class TurnTracker:
    """The handler of an app-server's own messages, which passes events to the followers and answers approvals."""

    def __init__(self, connection: ClientConnection) -> None:
        self._connection = connection
        self.ownership = TurnOwnership()
        self._followers: dict[str, list[TurnFollower]] = {}
        self._patches: dict[tuple[str | None, str | None], tuple[Change, ...]] = {}
        """The changes of each open patch, which the request to approve it does not repeat."""
        self._resuming: dict[str, asyncio.Future[Any]] = {}

    def start(self, thread_id: str, params: Mapping[str, Any]) -> TurnFollower:
        follower = TurnFollower(self._connection, thread_id, params)
        key = thread_key(thread_id)
        self._followers.setdefault(key, []).append(follower)

        async def follow() -> Turn:
            try:
                return await follower.follow(self.ownership)
            finally:
                self._followers[key].remove(follower)
                if not self._followers[key]:
                    del self._followers[key]

        self._connection.run(follower.call, follow())
        return follower

    def note_resuming(self, thread_id: str, outcome: asyncio.Future[Any]) -> None:
        """Holds back the approval of an unknown patch meanwhile: its request can overtake a reply that is too long."""
        self._resuming[key := thread_key(thread_id)] = outcome
        outcome.add_done_callback(lambda _: self._resuming.get(key) is outcome and self._resuming.pop(key))

    def note_reply(self, method: str, reply: Any) -> None:
        """Learns what is this client's, and of a resumed thread's open patches, which may be waiting for approval."""
        self.ownership.note_reply(method, reply)
        if method == "thread/resume":
            latest = [*objects(member(reply, "thread"), "turns")[-1:], member(reply, "activeTurn")]
            for raw in (each for turn in latest for each in objects(turn, "items")):
                if raw.get("status") == "inProgress" and isinstance(item := results.item(raw), FileChange):
                    self._note_patch(text_at(reply, "thread", "id"), item)

    def end_thread(self, thread_id: str, how: str) -> None:
        """Fails the calls that follow a thread's turns, since their ends will not be heard."""
        calls = [each.call for each in self._followers.get(thread_key(thread_id), ())]
        error = ChannelClosedError(f"Thread {thread_id} was {how} before its turn ended.")
        # In a moment, so that a turn whose end came just before keeps its result.
        asyncio.get_running_loop().call_soon(self._connection.abandon, calls.__contains__, error)

    def notice(self, method: str, params: dict[str, Any], size: int) -> None:
        thread_id = text_at(params, "threadId") or text_at(params, "thread", "id")
        event = events.event(method, params, thread_id, text_at(params, "turnId") or text_at(params, "turn", "id"))
        self._publish(event, size)
        if isinstance(event, ItemStarted) and isinstance(event.item, FileChange):
            self._note_patch(thread_id, event.item)
        elif isinstance(event, ItemCompleted):
            self._patches.pop((thread_id, event.item.id), None)
        elif method == "serverRequest/resolved" and isinstance(request_id := params.get("requestId"), int | str):
            self._connection.peer.cancel_serving(request_id)
        elif method == TURN_END:
            self._connection.approvals.decline_all(thread_id, event.turn_id)
        elif method in _THREAD_ENDS and thread_id:
            self.end_thread(thread_id, _THREAD_ENDS[method])

    def serve(self, method: str, params: dict[str, Any], size: int) -> Awaitable[Any] | None:
        changes = self._patches.get((text_at(params, "threadId"), text_at(params, "itemId")), ())
        resuming = self._resuming.get(thread_key(text_at(params, "threadId") or ""))
        if method == _PATCH_APPROVAL and not changes and resuming and not resuming.done():
            return self._serve_after(resuming, method, params, size)
        if (approval := read_approval(method, params, changes)) is None:
            return None if self._connection.options.get("on_request") else self._refuse(method, params)
        self._publish(approval, size)
        return self._answer(approval)

    async def _serve_after(self, resuming: asyncio.Future[Any], method: str, params: dict[str, Any], size: int) -> Any:
        await asyncio.wait([resuming])
        return await (self.serve(method, params, size) or self._refuse(method, params))

    async def _refuse(self, method: str, params: dict[str, Any]) -> None:
        await self.ownership.until_ours(params)
        raise unhandled(method)

    async def _answer(self, approval: Approval) -> dict[str, Any]:
        if self._connection.options.get("on_approval") is None:
            await self.ownership.until_ours(dict(approval.raw))
        return approval_reply(approval, await self._connection.approvals.decide(approval))

    def _note_patch(self, thread_id: str | None, patch: FileChange) -> None:
        self._patches[thread_id, patch.id] = patch.changes
        if len(self._patches) > _MOST_OPEN_PATCHES:
            del self._patches[next(iter(self._patches))]

    def _publish(self, event: Event, size: int) -> None:
        self._connection.stream.put(event, size)
        for follower in self._followers.get(thread_key(event.thread_id or ""), ()):
            follower.hear(event, size)
