"""Gemini's thought signatures, which it demands on the first call of each reply.

Google's own endpoint has them in a call's `extra_content`, and OpenRouter in `reasoning_details`, under the call's id.
"""

import re
from collections.abc import Collection, Iterator, Sequence

from moorage.domain.items import AgentMessage, Call, ModelItem, Reasoning
from moorage.providers.base import Note
from moorage.providers.fields import objects_at, text_at
from moorage.wire.mcp import JsonObject

_OBJECTION = re.compile(r"thought.?signature", re.I)
_PLACEHOLDER = "skip_thought_signature_validator"
"""Google takes this in place of a signature, at some cost to the model's answers."""


def follow_ids(message: JsonObject, calls: Sequence[Call]) -> None:
    """Keeps a signature with its call where that has a stand-in for its id."""
    ids = {call.part.call_id: call.id for call in reversed(calls) if call.part and call.part.call_id}
    for detail in objects_at(message, "reasoning_details"):
        if text_at(detail, "id") in ids:
            detail["id"] = ids[detail["id"]]


def fill_in(message: JsonObject, lessons: Collection[str]) -> None:
    """Gives a message with calls and no signature the placeholder, if the provider has asked for a signature."""
    first, details = message["tool_calls"][0], objects_at(message, "reasoning_details")
    if "extra_content" in first or any("data" in each or "signature" in each for each in details):
        return
    if "placeholder_in_calls" in lessons:
        first["extra_content"] = {"google": {"thought_signature": _PLACEHOLDER}}
    if "placeholder_in_details" in lessons:
        detail = {"type": "reasoning.encrypted", "data": _PLACEHOLDER, "id": first["id"], "format": "google-gemini-v1"}
        message["reasoning_details"] = [*details, detail | {"index": len(details)}]


def remedies(objection: str, history: Sequence[Note | ModelItem]) -> Iterator[list[str]]:
    """Yields the lessons to try, one after another. Real signatures are given up only if placeholders do not help."""
    if not _OBJECTION.search(objection):
        return
    signed = [
        f"reasoning:{each.id}"
        for each in history
        if isinstance(each, Reasoning) or (isinstance(each, AgentMessage | Call) and each.echo)
    ]
    at_once = [] if "missing" in objection.lower() else signed
    yield ["placeholder_in_calls", *at_once]
    yield ["placeholder_in_details"]
    yield ["placeholder_in_calls", *signed]
