"""Any history, put into the order that every API accepts.

It begins and ends on the user's side, no message is empty, each reply stands whole and as it came, and no reasoning is
left that the model at hand cannot read.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec.structs import replace

from moorage.domain.items import AgentMessage, Call, Image, ModelItem, Reasoning, Text, UserMessage
from moorage.providers.base import Break, Note
from moorage.providers.call_ids import CallIds
from moorage.providers.fields import object_in, text_at
from moorage.providers.images import fit_to_send, left_out
from moorage.providers.replies import in_reply_order, part_of
from moorage.wire.mcp import JsonObject, member

IMAGES_FOLLOW = "[moorage: this call's images are in the next user message.]"
BRIDGE = "I have the results."
"""The model is made to say this between a tool's result and a user's message, where a server demands it."""

_WRITTEN = AgentMessage | Reasoning | Call
_EMPTY_OBJECT = re.compile(r"[ \t\r\n]*\{[ \t\r\n]*\}[ \t\r\n]*")
_GO_ON = Text("[moorage: continue.]")
_REFUSED_IMAGE = left_out("the model's provider refused it")


@dataclass(slots=True)
class PromptMessage:
    """One message to the model, from the user or the developer."""

    role: Literal["developer", "user"]
    parts: list[Text | Image]
    is_developers: bool = False
    """It stands amid the history, where only some APIs take the developer's role."""
    follows_break: bool = False
    """An earlier request may have ended just before it."""
    encoded: Any = None
    """What an adapter has made of it."""

    @property
    def text(self) -> str:
        return "\n\n".join(part.text for part in self.parts if isinstance(part, Text))


@dataclass(slots=True)
class ModelAnswer:
    """One reply of the model in the order in which it came, with the results of its calls."""

    reply: str | None
    """None for what a client added or an earlier release stored, and for a reply that broke off."""
    parts: list[AgentMessage | Reasoning | Call] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    """The calls among its parts."""
    echoes: dict[str, JsonObject] = field(default_factory=dict)
    """The further members that the model at hand gave its messages and calls, by their ids."""
    withheld: list[str] = field(default_factory=list)
    """The ids of its reasoning that is not sent."""
    encoded: Any = None

    def takes(self, entry: AgentMessage | Reasoning | Call) -> bool:
        """Tells whether the entry that follows this answer belongs to it."""
        if entry.part or self.reply:
            return bool(entry.part and entry.part.reply == self.reply)
        return not self.calls or (isinstance(entry, Call) and entry.joins_previous)


Exchange = PromptMessage | ModelAnswer


class Arrangement:
    """A history as prompts and answers. It grows with the history, and never changes an exchange that it has given."""

    def __init__(self, origin: str, lessons: Collection[str], call_ids: CallIds) -> None:
        self._origin, self._lessons, self._call_ids = origin, lessons, call_ids
        self._last: Exchange | None = None
        self._kept: list[Exchange] = []
        self._replies: set[str | None] = set()
        self._item_ids: set[str] = set()
        self._is_broken = False

    def can_take(self, added: Sequence[Note | ModelItem]) -> bool:
        """Whether these entries begin a new exchange."""
        if any((part := part_of(each)) and part.reply in self._replies for each in added):
            return False
        first, last = next(iter(added), None), self._last
        return not (isinstance(last, ModelAnswer) and isinstance(first, _WRITTEN) and last.takes(first))

    def extend(self, added: Sequence[Note | ModelItem], readable: Collection[str]) -> None:
        """`readable` has the ids of the reasoning to keep."""
        for each in [*self._arranged(in_reply_order(added), readable)]:
            if isinstance(each, ModelAnswer):
                if not _trim(each):
                    continue
                if _awaits_prompt(self._kept):  # as it did in the request that this answers
                    self._kept.append(PromptMessage("user", [_GO_ON]))
            self._kept.append(each)

    def exchanges(self) -> list[Exchange]:
        return self._kept + ([PromptMessage("user", [_GO_ON])] if _awaits_prompt(self._kept) else [])

    def reasoning(self) -> list[Reasoning]:
        """Lists the reasoning that is sent, in order."""
        answers = (each for each in self._kept if isinstance(each, ModelAnswer))
        return [part for answer in answers for part in answer.parts if isinstance(part, Reasoning)]

    def _arranged(self, history: Iterable[Note | ModelItem], readable: Collection[str]) -> Iterator[Exchange]:
        """Yields each exchange as it begins."""
        for entry in history:
            last = self._last
            self._is_broken |= isinstance(entry, Break)
            if isinstance(entry, Note):
                is_leading = last is None or (isinstance(last, PromptMessage) and last.role == "developer")
                if entry.text.strip():
                    role = entry.role if is_leading else "user"
                    self._last = PromptMessage(role, [Text(entry.text)], role != entry.role, self._is_broken)
            elif isinstance(entry, UserMessage):
                if parts := self._parts(entry.id, entry.content):
                    self._last = PromptMessage("user", parts, entry.is_developers, self._is_broken)
            else:
                is_joined = isinstance(last, ModelAnswer) and last.takes(entry)
                if not is_joined:
                    self._last = ModelAnswer(entry.part.reply if entry.part else None)
                    self._replies.add(self._last.reply)
                assert isinstance(self._last, ModelAnswer)
                self._add(self._last, entry, readable)
            if self._last and self._last is not last:
                self._is_broken = False
                yield self._last

    def _add(self, answer: ModelAnswer, item: AgentMessage | Reasoning | Call, readable: Collection[str]) -> None:
        if isinstance(item, Reasoning):
            if item.id in readable:
                answer.parts.append(item)
            else:
                answer.withheld.append(item.id)
            return
        echo = {} if f"reasoning:{item.id}" in self._lessons else member(object_in(item.echo), self._origin)
        if (own_id := text_at(echo, "id")) in self._item_ids:
            del echo["id"]
        elif own_id:
            self._item_ids.add(own_id)
        if isinstance(item, Call):
            answer.calls.append(item := self._call(item))
        elif not item.text.strip() and not (item.part and item.part.origin == self._origin):
            return
        answer.parts.append(item)
        if echo:
            answer.echoes[item.id] = echo

    def _call(self, call: Call) -> Call:
        parts = self._parts(call.id, call.images)
        return replace(
            call,
            id=self._call_ids.take(call),
            arguments=call.arguments if _is_object(call.arguments) else "{}",
            output="\n".join(filter(None, [call.output, *(part.text for part in parts if isinstance(part, Text))])),
            images=tuple(part for part in parts if isinstance(part, Image)),
        )

    def _parts(self, item_id: str, content: Iterable[Text | Image]) -> list[Text | Image]:
        is_blinded = "no_images" in self._lessons or f"images:{item_id}" in self._lessons
        return [
            part if isinstance(part, Text) else _REFUSED_IMAGE if is_blinded else fit_to_send(part)
            for given in content
            for part in ((given, Text(given.note)) if isinstance(given, Image) else (given,))
            if isinstance(part, Image) or part.text.strip()
        ]


def system_text(instructions: str, exchanges: Sequence[Exchange]) -> tuple[str, Sequence[Exchange]]:
    """Joins the instructions and the developer's notes into one system prompt, and gives the rest of the history."""
    notes = [each.text for each in exchanges if isinstance(each, PromptMessage) and each.role == "developer"]
    return "\n\n".join(text for text in (instructions, *notes) if text.strip()), exchanges[len(notes) :]


def _is_object(arguments: str) -> bool:
    return bool(object_in(arguments) or _EMPTY_OBJECT.fullmatch(arguments))


def _trim(answer: ModelAnswer) -> bool:
    """Takes off reasoning that led to nothing, and says whether anything is left."""
    parts = answer.parts
    while parts and (isinstance(last := parts[-1], Reasoning) or (not answer.calls and _is_blank(last))):
        parts.pop()
    return bool(parts)


def _is_blank(part: AgentMessage | Call) -> bool:
    return isinstance(part, AgentMessage) and not part.text.strip()


def _awaits_prompt(exchanges: Sequence[Exchange]) -> bool:
    """Tells whether the model cannot speak next. A last message of its own would be continued, or refused."""
    last = exchanges[-1] if exchanges else None
    return not last.calls if isinstance(last, ModelAnswer) else last is None or last.role == "developer"
