"""Any history, put into the order that every API accepts.

It begins and ends on the user's side, no message is empty, the calls of one reply stand together, and no reasoning is
left that the model at hand cannot read.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, Literal

from msgspec.structs import replace

from moorage.domain.items import AgentMessage, Call, Image, ModelItem, Reasoning, Text, UserMessage
from moorage.providers.base import Note
from moorage.providers.fields import object_in
from moorage.providers.images import fit_to_send, left_out

_USABLE_ID = re.compile(r"[a-zA-Z0-9_-]{1,40}")  # Anthropic's letters, and the length that Chat Completions allows
_GO_ON = Text("[moorage: continue.]")
_REFUSED_IMAGE = left_out("the model's provider refused it")


@dataclass(slots=True)
class PromptMessage:
    """One message to the model, from the user or the developer."""

    role: Literal["developer", "user"]
    parts: list[Text | Image]
    is_developers: bool = False
    """It stands amid the history, where only some APIs take the developer's role."""
    encoded: Any = None
    """What an adapter has made of it."""

    @property
    def text(self) -> str:
        return "\n\n".join(part.text for part in self.parts if isinstance(part, Text))


@dataclass(slots=True)
class ModelAnswer:
    """One reply of the model, with the results of its calls."""

    said: list[AgentMessage | Reasoning] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    encoded: Any = None


Exchange = PromptMessage | ModelAnswer


class Arrangement:
    """A history as prompts and answers. It grows with the history, and never changes an exchange that it has given."""

    def __init__(self) -> None:
        self._found: list[Exchange] = []
        self._kept: list[Exchange] = []
        self._call_ids: set[str] = set()

    def can_take(self, added: Sequence[Note | ModelItem]) -> bool:
        """Whether these entries begin a new exchange."""
        if not added or not self._found or isinstance(last := self._found[-1], PromptMessage):
            return True
        return bool(last.calls) and not next((each.joins_previous for each in added if isinstance(each, Call)), False)

    def extend(self, added: Iterable[Note | ModelItem], readable: Collection[str], blinded: Collection[str]) -> None:
        """`readable` has the ids of the reasoning to keep, and `blinded` those of the items whose images are to go."""
        start = len(self._found)
        _arrange(self._found, self._call_ids, added, readable, blinded)
        self._kept += [each for each in self._found[start:] if isinstance(each, PromptMessage) or _trim(each)]

    def exchanges(self) -> list[Exchange]:
        return _framed(list(self._kept))


def _arrange(
    found: list[Exchange],
    call_ids: set[str],
    history: Iterable[Note | ModelItem],
    readable: Collection[str],
    blinded: Collection[str],
) -> None:
    for entry in history:
        last = found[-1] if found else None
        if isinstance(entry, Note):
            is_leading = last is None or (isinstance(last, PromptMessage) and last.role == "developer")
            if entry.text.strip():
                found.append(PromptMessage(entry.role if is_leading else "user", [Text(entry.text)]))
        elif isinstance(entry, UserMessage):
            if parts := _parts(entry.content, entry.id in blinded):
                found.append(PromptMessage("user", parts, entry.is_developers))
        else:
            if not isinstance(last, ModelAnswer) or (
                last.calls and not (isinstance(entry, Call) and entry.joins_previous)
            ):
                found.append(last := ModelAnswer())
            if isinstance(entry, Call):
                last.calls.append(_call(entry, call_ids, entry.id in blinded))
            elif entry.text.strip() if isinstance(entry, AgentMessage) else entry.id in readable:
                last.said.append(entry)


def system_text(instructions: str, exchanges: Sequence[Exchange]) -> tuple[str, Sequence[Exchange]]:
    """Joins the instructions and the developer's notes into one system prompt, and gives the rest of the history."""
    notes = [each.text for each in exchanges if isinstance(each, PromptMessage) and each.role == "developer"]
    return "\n\n".join(text for text in (instructions, *notes) if text.strip()), exchanges[len(notes) :]


def _parts(content: Iterable[Text | Image], is_blinded: bool) -> list[Text | Image]:
    return [
        part if isinstance(part, Text) else _REFUSED_IMAGE if is_blinded else fit_to_send(part)
        for part in content
        if isinstance(part, Image) or part.text.strip()
    ]


def _call(call: Call, taken: set[str], is_blinded: bool) -> Call:
    call_id = call.id
    while call_id in taken or not _USABLE_ID.fullmatch(call_id):
        call_id = f"call_{blake2b(call_id.encode(), digest_size=12).hexdigest()}"
    taken.add(call_id)
    parts = _parts(call.images, is_blinded)
    return replace(
        call,
        id=call_id,
        arguments=call.arguments if object_in(call.arguments) else "{}",
        output="\n".join(filter(None, [call.output, *(part.text for part in parts if isinstance(part, Text))])),
        images=tuple(part for part in parts if isinstance(part, Image)),
    )


def _trim(answer: ModelAnswer) -> bool:
    """Takes off reasoning that led to nothing, and says whether anything is left."""
    while not answer.calls and answer.said and isinstance(answer.said[-1], Reasoning):
        answer.said.pop()
    return bool(answer.said or answer.calls)


def _framed(found: list[Exchange]) -> list[Exchange]:
    start = sum(isinstance(each, PromptMessage) and each.role == "developer" for each in found)
    if start == len(found) or isinstance(found[start], ModelAnswer):
        found.insert(start, PromptMessage("user", [_GO_ON]))
    # A last message from the model would be taken as the beginning of its reply, or refused.
    if isinstance(last := found[-1], ModelAnswer) and not last.calls:
        found.append(PromptMessage("user", [_GO_ON]))
    return found
