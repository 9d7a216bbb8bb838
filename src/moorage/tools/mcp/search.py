"""search_tools: how the model gets at MCP tools when there are too many to offer at once."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from moorage.domain.items import ToolSearch
from moorage.providers.base import ToolSpec
from moorage.tools.base import Arguments, Invocation, Origin, field, schema, typed
from moorage.tools.mcp.prepared import PreparedTool
from moorage.tools.mcp.ranking import ranked
from moorage.wire.codec import encode

DEFAULT_RESULTS, MOST_RESULTS = 5, 20
_PURPOSE = """\
Finds tools of the user's MCP servers, which are too many to list. Call what it finds with call_mcp_tool. \
Search before you conclude that something cannot be done. There are tools of:"""
_PARAMETERS = schema(
    ["query"],
    query=field("string", "A few words for the service and the action, or the exact names of tools."),
    limit=field("integer", f"How many to find: {DEFAULT_RESULTS} unless given, and at most {MOST_RESULTS}."),
)


class _Search(Struct):
    query: Annotated[str, Meta(max_length=2000)]
    limit: int = DEFAULT_RESULTS


class SearchTools:
    """Finds tools by name or by a few words. Its result has their schemas, so the offered tools never change."""

    is_offered = True

    def __init__(self, entries: Mapping[str, PreparedTool], sources: str, room: int) -> None:
        """What one search finds may take `room` bytes."""
        self._entries, self._room = entries, room
        self.spec = ToolSpec("search_tools", f"{_PURPOSE}\n{sources}", _PARAMETERS)

    def only_reads(self, arguments: Arguments) -> bool:
        return True

    async def prepare(self, origin: Origin, arguments: Arguments) -> Invocation:
        item, asked = ToolSearch(**origin), typed(arguments, _Search)
        return Invocation(item, lambda: self._run(item, asked))

    def _fitting(self, names: Sequence[str]) -> list[str]:
        """As many of the first names as fit. One tool always does, or a large one could never be used."""
        kept: list[str] = []
        room = self._room
        for name in names:
            room -= self._entries[name].size
            if kept and room < 0:
                break
            kept.append(name)
        return kept

    async def _run(self, item: ToolSearch, asked: _Search) -> ToolSearch:
        named, matches = await asyncio.to_thread(self._matches, asked.query)
        limit = min(max(asked.limit, named, 1), MOST_RESULTS)
        found = self._fitting(matches[:limit])
        return replace(item, status="completed", found=tuple(found), output=self._report(found, len(matches)))

    def _matches(self, query: str) -> tuple[int, list[str]]:
        """How many the query names, and all that match it with those first. A query of names alone selects them."""
        words = re.findall(r"[\w./-]+", query.strip().removeprefix("select:").casefold())
        is_name = {word for word in words if len(words) == 1 or re.search(r"[_./-]", word)}
        named, used = [], set[str]()
        for name, entry in self._entries.items():
            if spellings := is_name & {name.casefold(), entry.name_request.tool.casefold()}:
                named.append(name)
                used |= spellings
        if named and used == set(words) and not query.strip().isalpha():
            return len(named), named
        others = ranked(query, {name: entry.terms for name, entry in self._entries.items()})
        first = set(named)
        return len(named), list(dict.fromkeys([*(name for name in others if name in first), *named, *others]))

    def _report(self, found: Sequence[str], matches: int) -> str:
        if not matches:
            return (
                "No tool matches. Try other words, or the name of a server or connector from this tool's description."
            )
        entries = ((name, self._entries[name]) for name in found)
        tools = [
            {"name": name, "description": each.description, "schema": each.schema.parameters} for name, each in entries
        ]
        more = [f"{matches - len(found)} more match less well, or did not fit."] if matches > len(found) else []
        return "\n".join(["Call these with call_mcp_tool:", *(encode(each).decode() for each in tools), *more])


def brief(text: str, length: int) -> str:
    """Shortens a text to one line."""
    line = " ".join(text[: 4 * length].split())
    return line if len(line) <= length else f"{line[: length - 3]}..."
