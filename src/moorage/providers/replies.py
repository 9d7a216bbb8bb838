"""Recording how a reply came, so that it can be sent back in the same form."""

import os
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from moorage.domain.items import AgentMessage, ModelItem, Reasoning, ReplyPart
from moorage.providers.base import Note, ToolRequest
from moorage.providers.fields import json_text
from moorage.wire.mcp import JsonObject

Written = AgentMessage | Reasoning | ToolRequest


def numbered(written: Iterable[Written], origin: str) -> tuple[list[AgentMessage | Reasoning], list[ToolRequest]]:
    """Splits a reply into what it says and what it calls, with each part's place in the whole."""
    reply = os.urandom(6).hex()
    parts = [
        replace(each, part=ReplyPart(origin, reply, position, each.id if isinstance(each, ToolRequest) else ""))
        for position, each in enumerate(written)
    ]
    said = [each for each in parts if not isinstance(each, ToolRequest)]
    return said, [each for each in parts if isinstance(each, ToolRequest)]


def echo_of(members: JsonObject, origin: str, *, but: Collection[str] = ()) -> str | None:
    """Gives the members that their writer is to get back. It leaves out nulls, which APIs write but do not take."""
    kept = {name: value for name, value in members.items() if value is not None and name not in but}
    return json_text({origin: kept}) if kept else None


def part_of(entry: object) -> ReplyPart | None:
    return getattr(entry, "part", None)


def in_reply_order(history: Sequence[Note | ModelItem]) -> list[Note | ModelItem]:
    """Puts the parts of each reply together, as they came. The log has a reply's calls after all else that it said."""
    starts: dict[str, int] = {}

    def place(indexed: tuple[int, Note | ModelItem]) -> tuple[int, int]:
        index, part = indexed[0], part_of(indexed[1])
        return (starts.setdefault(part.reply, index), part.position) if part else (index, 0)

    return [entry for _, entry in sorted(enumerate(history), key=place)]
