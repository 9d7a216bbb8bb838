"""Showing a reply as it streams, without repeating anything when it is retried."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Literal

from msgspec.structs import replace

from moorage.agent.thread_log import ThreadLog
from moorage.domain.commands import BeginItem, FinishItems
from moorage.domain.events import Delta, Retrying
from moorage.domain.ids import new_id
from moorage.domain.items import AgentMessage, Item, Reasoning, cut_short
from moorage.domain.plans import PlanSplitter, pieces_of
from moorage.providers.base import ModelReply, ModelRequest, Piece, Retry

Kind = Literal["message", "reasoning"]
Key = tuple[Kind, int, int]
"""The kind of an item, its place among those of its kind, and which piece of that it is if plans are cut out."""


@dataclass(slots=True)
class _OpenItem:
    item: AgentMessage | Reasoning
    shown: list[str] = field(default_factory=list)
    to_repeat: str = ""
    """What viewers have that this attempt has not reached yet."""

    def agrees_with(self, text: str) -> bool:
        return self.to_repeat.startswith(text) or text.startswith(self.to_repeat)

    def this_attempt(self) -> str:
        return "".join(self.shown).removesuffix(self.to_repeat)

    def news(self, text: str) -> str:
        text, self.to_repeat = text[len(self.to_repeat) :], self.to_repeat[len(text) :]
        self.shown.append(text)
        return text


class ReplyStream:
    """The items of one step. A retry goes on in the same items for as long as it says the same.

    Where it says something else, the old items are completed empty, and new ones take their place.
    """

    def __init__(self, log: ThreadLog, turn_id: str, *, has_plans: bool) -> None:
        self._has_plans, self._splitters = has_plans, defaultdict[int, PlanSplitter](PlanSplitter)
        self._log, self._turn_id = log, turn_id
        self._open: dict[Key, _OpenItem] = {}
        self._earlier: dict[Key, _OpenItem] = {}
        """Begun by a failed attempt, and not yet reached by this one."""

    async def listen(self, news: Piece | Retry) -> None:
        if isinstance(news, Retry):
            self._earlier, self._open = self._open | self._earlier, {}
            for each in self._earlier.values():
                each.to_repeat = "".join(each.shown)
            self._log.publish(Retrying(self._turn_id, news.message))
            self._splitters.clear()
        elif self._has_plans and news.kind == "message":
            for piece, shown in groupby(self._splitters[news.index].feed(news.text), itemgetter(0)):
                await self._show((news.kind, news.index, piece), "".join(text for _, text in shown))
        else:
            await self._show((news.kind, news.index, 0), news.text)

    async def _show(self, key: Key, text: str) -> None:
        kind, is_plan = key[0], bool(key[2] % 2)
        if key not in self._open and key == next(iter(self._earlier), None):
            self._open[key] = self._earlier.pop(key)
        if key in self._open and not self._open[key].agrees_with(text):
            self._earlier[key] = self._open.pop(key)
            text = self._earlier[key].this_attempt() + text
        if key not in self._open:
            await self._drop_earlier()
            item = AgentMessage(new_id(), is_plan=is_plan) if kind == "message" else Reasoning(new_id())
            self._open[key] = _OpenItem(item)
            await self._log.submit(BeginItem(self._turn_id, item))
        if text := self._open[key].news(text):
            self._log.publish(Delta(self._turn_id, self._open[key].item.id, kind, text, is_plan))

    async def finish(self, reply: ModelReply, request: ModelRequest, window: int | None, answered_bytes: int) -> None:
        """Commits the reply's items. One that the reply streamed but left out keeps what was streamed."""
        await self._drop_earlier()
        counts = Counter[str]()
        items: list[Item] = []
        for item in reply.said:
            kind: Kind = "message" if isinstance(item, AgentMessage) else "reasoning"
            pieces = pieces_of(item) if self._has_plans and isinstance(item, AgentMessage) else {0: item}
            for number, piece in pieces.items():
                opened = self._open.pop((kind, counts[kind], number), None)
                items.append(replace(piece, id=opened.item.id) if opened else piece)
            counts[kind] += 1
        unnamed = [cut_short(each.item, each.this_attempt()) for each in self._open.values()]
        counted = reply.usage, window, request.provider, request.model, answered_bytes
        await self._log.submit(FinishItems(self._turn_id, unnamed + items, *counted))

    async def discard(self) -> None:
        self._earlier, self._open = self._open | self._earlier, {}
        await self._drop_earlier()

    async def _drop_earlier(self) -> None:
        if self._earlier:
            items, self._earlier = [each.item for each in self._earlier.values()], {}
            await self._log.submit(FinishItems(self._turn_id, items))
