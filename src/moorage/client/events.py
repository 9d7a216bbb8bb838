"""What streams yield, and the bounded stream itself."""

import asyncio
from collections import deque
from collections.abc import Mapping
from typing import Any, Literal, Self

from msgspec import Struct

from moorage.client import results
from moorage.client.errors import CallTimeoutError, ClientError
from moorage.client.results import Change, Item, Value, member, text_at

MOST_EVENTS = 10_000
MOST_BYTES = 16 << 20

Decision = Literal["accept", "accept_for_session", "accept_always", "decline", "cancel"]
"""After "decline" the turn goes on without the action; "cancel" interrupts the turn as well.

"accept_always" stores a rule where the server offers one, and is otherwise "accept_for_session".
"""


class Decline(Struct, frozen=True):
    """The decision "decline", with a reason that the model is told. Codex's app-server drops the reason."""

    reason: str


class Event(Value, frozen=True, kw_only=True):
    """A notification. One of a kind that has no class here, or of an unexpected shape, is a plain Event."""

    kind: str
    """The app-server's method, such as "turn/started", or the MCP server's `msg.type`, such as "task_started"."""
    thread_id: str | None = None
    turn_id: str | None = None


class TextDelta(Event, frozen=True, kw_only=True):
    """The next piece of the agent's message."""

    item_id: str
    text: str


class ReasoningDelta(Event, frozen=True, kw_only=True):
    """The next piece of the model's reasoning, or of its summary."""

    item_id: str
    text: str


class OutputDelta(Event, frozen=True, kw_only=True):
    """The next piece of a command's output."""

    item_id: str
    text: str


class ItemStarted(Event, frozen=True, kw_only=True):
    """An item of the turn has begun."""

    item: Item


class ItemCompleted(Event, frozen=True, kw_only=True):
    """An item of the turn has ended, and this is its final form."""

    item: Item


class EventsMissed(Event, frozen=True, kw_only=True):
    """A stand-in for the oldest events of a stream that was read too slowly. The call's result is whole regardless."""

    count: int


class Approval(Event, frozen=True, kw_only=True):
    """The agent asks whether it may run a command, change files, call an MCP tool or connect to a host."""

    id: int
    subject: str
    """command, patch, tool or network."""
    item_id: str | None = None
    reason: str | None = None
    command: str | None = None
    cwd: str | None = None
    changes: tuple[Change, ...] = ()
    server: str | None = None
    tool: str | None = None
    arguments: Mapping[str, Any] | None = None
    host: str | None = None


_DELTAS: dict[str, type[TextDelta | ReasoningDelta | OutputDelta]] = {
    "item/agentMessage/delta": TextDelta,
    "item/reasoning/summaryTextDelta": ReasoningDelta,
    "item/reasoning/textDelta": ReasoningDelta,
    "item/commandExecution/outputDelta": OutputDelta,
    "agent_message_content_delta": TextDelta,
    "reasoning_content_delta": ReasoningDelta,
}
_ITEMS: dict[str, type[ItemStarted | ItemCompleted]] = {"item/started": ItemStarted, "item/completed": ItemCompleted}


def event(kind: str, raw: dict[str, Any], thread_id: str | None, turn_id: str | None) -> Event:
    """Reads a notification as the most exact class of Event that fits it."""
    common: dict[str, Any] = {"kind": kind, "raw": raw, "thread_id": thread_id, "turn_id": turn_id}
    if kind in _DELTAS and (text := text_at(raw, "delta")) is not None:
        return _DELTAS[kind](item_id=text_at(raw, "itemId") or text_at(raw, "item_id") or "", text=text, **common)
    if kind in _ITEMS and isinstance(item := member(raw, "item"), dict):
        return _ITEMS[kind](item=results.item(item), **common)
    return Event(**common)


class EventStream:
    """A bounded queue of events, to which putting never waits.

    Past the bounds the oldest events go, except approvals, which somebody must answer.
    """

    def __init__(self) -> None:
        self._events: deque[tuple[Event, int]] = deque()
        self._spared: deque[Approval] = deque(maxlen=MOST_EVENTS)
        self._bytes = self._missed = 0
        self._has_ended = False
        self._failure: ClientError | None = None
        self._news = asyncio.Event()

    def put(self, event: Event, size: int) -> None:
        if self._has_ended:
            return
        self._events.append((event, size))
        self._bytes += size
        # The newest is not counted, so that one large event does not push out all before it.
        while len(self._events) > MOST_EVENTS or self._bytes - size > MOST_BYTES:
            if isinstance(oldest := self._take(), Approval):
                self._spared.append(oldest)
            else:
                self._missed += 1
        self._news.set()

    def take_over(self, other: Self) -> None:
        """Adds all that another stream holds, and its count of missed events."""
        self._missed += other._missed
        self._spared += other._spared
        for event, size in other._events:
            self.put(event, size)

    def end(self, failure: ClientError | None = None) -> None:
        if not self._has_ended:
            self._has_ended, self._failure = True, failure
            self._news.set()

    async def next(self, timeout: float | None) -> Event | None:
        """Waits for the next event, and returns None at the end. Nothing is taken if the wait is given up."""
        while not (self._missed or self._spared or self._events or self._has_ended):
            self._news.clear()
            try:
                async with asyncio.timeout(timeout):
                    await self._news.wait()
            except TimeoutError:
                raise CallTimeoutError(f"No event came in {timeout:g} s.") from None
        if self._missed:
            count, self._missed = self._missed, 0
            return EventsMissed(kind="moorage/eventsMissed", count=count)
        if self._spared:
            return self._spared.popleft()
        if self._events:
            return self._take()
        if self._failure:
            raise self._failure
        return None

    def _take(self) -> Event:
        event, size = self._events.popleft()
        self._bytes -= size
        return event
