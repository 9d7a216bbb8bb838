"""Reading a thread's items back from its log, for a client that asks for its history."""

from collections import deque
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from moorage.domain import events as e
from moorage.domain.background import shown_item
from moorage.domain.items import CommandRun, Item
from moorage.domain.payloads import LARGE, large_values, with_value
from moorage.domain.state import Place, Stretch, ThreadState, Turn
from moorage.store.base import Log
from moorage.store.payloads import pages
from moorage.wire.codec import encode

_SO_FAR = 64 * 1024
_LEFT_OUT = "[moorage: {} characters are left out here, because the whole thread is too long for one message.]"


class Transcript:
    """A thread's turns as they were at one moment. Their items are read a page at a time, as they are asked for."""

    def __init__(
        self, log: Log, state: ThreadState, unstored: Iterable[e.Record] = (), streamed: dict[str, str] | None = None
    ) -> None:
        """`unstored` are records that the state has been given, and that the log does not have.

        `streamed` is what running commands have printed, by the ids of their items.
        """
        self._streamed = streamed or {}
        self._log, self.state, self._unstored = log, state, {each.seq: each for each in unstored}
        self.turns, self._ends = dict(state.turns), dict(state.command_ends)
        if active := state.active:
            self.turns[active.id] = replace(active, places={key: replace(it) for key, it in active.places.items()})

    def everything(self, *, is_abridged: bool = False) -> AsyncIterator[Stretch]:
        return self.read([(turn, list(turn.places.values())) for turn in self.turns.values()], is_abridged=is_abridged)

    async def read(
        self, chosen: Sequence[tuple[Turn, Sequence[Place]]], *, is_abridged: bool = False
    ) -> AsyncIterator[Stretch]:
        """Yields each turn with its chosen items, in one stretch or more. Raises NotFoundError or StoreError.

        Abridged items have notes in place of their large values.
        """
        seqs = [seq for _, places in chosen for seq in map(self._seq, places) if seq not in self._unstored]
        reading, ready = pages(self._log, self.state.id, seqs), deque[e.Record]()
        for turn, places in chosen:
            items: list[Item] = []
            for place in places:
                if (record := self._unstored.get(self._seq(place))) is None:
                    if not ready:
                        if items:
                            yield Stretch(turn, items, False)
                            items = []
                        ready.extend(await anext(reading))
                    record = ready.popleft()
                is_cut = is_abridged and type(record.event) is not e.ItemStarted  # an open one may await approval
                event: Any = _abridged(record.event) if is_cut else record.event
                items.append(self._item(event))
            yield Stretch(turn, items, True)

    def _item(self, event: Any) -> Item:
        item: Item = event.ended.item if type(event) is e.ContextAdded and event.ended else event.item
        if type(item) is CommandRun and item.goes_on:
            item = replace(item, printed=self._streamed.get(item.id, item.printed)[-_SO_FAR:])
        return shown_item(item)

    def _seq(self, place: Place) -> int:
        return self._ends.get(place.seq, place.seq)


def _abridged(event: e.Event) -> e.Event:
    for path, value in large_values(event):
        short: str | Raw
        if isinstance(value, Raw):
            short = Raw(encode({"content": [{"type": "text", "text": _LEFT_OUT.format(len(value))}]}))
        elif path[-1] == "arguments":
            short = encode({"note": _LEFT_OUT.format(len(value))}).decode()
        elif path[-1] == "url":
            short = "data:,"
        else:
            short = f"{value[: LARGE // 2]}\n{_LEFT_OUT.format(len(value) - LARGE // 2)}"
        event = with_value(event, path, short)
    return event
