"""The tools of `moorage hub --search`, which stand in for all the others.

Most hubs do not search, so the agent's code for that is imported on first use.
"""

import asyncio
from collections.abc import Iterable

from moorage.domain.errors import InvalidInputError
from moorage.tools.mcp.presentation import description_of
from moorage.wire.codec import encode
from moorage.wire.mcp import JsonObject, member

SEARCH, CALL = "search_tools", "call_tool"


def stand_ins(servers: Iterable[str]) -> list[JsonObject]:
    """The definitions of the search tool and the call tool."""
    from moorage.tools.base import field, schema
    from moorage.tools.mcp.search import DEFAULT_RESULTS, MOST_RESULTS

    return [
        {
            "name": SEARCH,
            "description": (
                f"Finds tools and gives their input schemas; run one with {CALL}. Search before you conclude that "
                f"something cannot be done. There are tools of: {', '.join(servers) or 'no server yet'}."
            ),
            "inputSchema": schema(
                ["query"],
                query=field("string", "A few words for the service and the action, or a tool's name."),
                limit=field(
                    "integer", f"How many to find: {DEFAULT_RESULTS} unless given, and at most {MOST_RESULTS}."
                ),
            ),
            "annotations": {"readOnlyHint": True, "openWorldHint": False},
        },
        {
            "name": CALL,
            "description": f"Runs a tool that {SEARCH} has found.",
            "inputSchema": schema(
                ["name"],
                name=field("string", f"The tool's name, as {SEARCH} gave it."),
                arguments=field("object", "Its arguments, as its input schema describes them."),
            ),
        },
    ]


async def search(tools: list[JsonObject], arguments: JsonObject) -> JsonObject:
    """Carries out a call of the search tool."""
    from moorage.tools.mcp.search import DEFAULT_RESULTS, MOST_RESULTS

    query, limit = arguments.get("query"), arguments.get("limit") or DEFAULT_RESULTS
    if not isinstance(query, str) or not isinstance(limit, int):
        raise InvalidInputError(f"{SEARCH} takes `query` as text, and `limit` as a whole number.")
    matches = await asyncio.to_thread(_matches, {each["name"]: each for each in tools}, query.strip())
    found = {"tools": matches[: min(max(limit, 1), MOST_RESULTS)], "matches": len(matches)}
    return {"content": [{"type": "text", "text": encode(found).decode()}], "structuredContent": found}


def _matches(tools: dict[str, JsonObject], query: str) -> list[JsonObject]:
    from moorage.tools.mcp.ranking import ranked, weighted_terms

    if query in tools:
        return [tools[query]]
    terms = {
        name: weighted_terms(
            (name, 4), (description_of(tool), 1), (" ".join(member(tool["inputSchema"], "properties")), 1)
        )
        for name, tool in tools.items()
    }
    return [tools[name] for name in (ranked(query, terms) if query else tools)]
