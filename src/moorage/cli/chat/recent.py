"""Resuming a thread with only its latest items, which are drawn as they are read."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from moorage.cli.connect.history import listed_items
from moorage.cli.connect.threads import short_id
from moorage.cli.ui import items
from moorage.cli.ui.items import Block
from moorage.cli.ui.styled import note
from moorage.client import AppServer, Thread, results

_TURNS = 5
_ITEMS = 60


class Opened(NamedTuple):
    """A thread as a chat begins with it. Its turns are the latest, and have only the items that are still open."""

    thread: Thread
    history: Sequence[Block] = ()
    usage: Mapping[str, Any] | None = None
    has_plan: bool = False
    """Whether the last turn has proposed a plan, and has not ended badly."""
    drawn: Collection[tuple[str | None, str]] = ()
    """The history's items, by turn and id. Their events may be on the way if the chat heard the thread before."""


async def resume(server: AppServer, thread_id: str, changes: Mapping[str, Any]) -> Opened:
    """Joins a thread. Whatever was finished by then is in the history, and the rest will come as events."""
    params = {"threadId": thread_id, "excludeTurns": True, "includeActiveTurn": True, **changes}
    reply = await server.request("thread/resume", params)
    page: Mapping[str, Any] = {"data": [], "nextCursor": None}
    if cursor := reply["turnsBackwardsCursor"]:
        params = {"threadId": thread_id, "cursor": cursor, "limit": _TURNS, "itemsView": "notLoaded"}
        page = await server.request("thread/turns/list", params)
    turns = [reply["activeTurn"], *page["data"][1:]] if "activeTurn" in reply else page["data"]
    thread = results.thread(reply["thread"] | {"turns": turns[::-1]})
    still_open = {item.id for turn in thread.turns for item in turn.items}
    drawn: dict[str, list[Block]] = {turn.id: [] for turn in thread.turns}
    ids = set()
    count, cut_turn, has_plan = 0, None, False
    if cursor := reply["itemsBackwardsCursor"]:
        backwards = listed_items(server, thread_id, cursor=cursor, limit=_ITEMS + 1, sortDirection="desc")
        async for turn_id, item in backwards:
            if turn_id not in drawn:
                break
            if (count := count + 1) > _ITEMS:
                cut_turn = turn_id
                break
            if item.id not in still_open and item.raw.get("status") != "inProgress":
                drawn[turn_id].append(items.finished(item, thread.cwd))
                ids.add((turn_id, item.id))
                last = thread.turns[-1]
                has_plan |= item.type == "plan" and turn_id == last.id and last.status in ("completed", "inProgress")
    history: list[Block] = []
    for turn in thread.turns[[*drawn].index(cut_turn) if cut_turn else 0 :]:
        history += [*reversed(drawn[turn.id]), items.ending(turn.raw)]
    if cut_turn or page["nextCursor"]:
        history.insert(0, [note(f"… `moorage threads show {short_id(thread.id)}` has what came before.")])
    return Opened(thread, history, reply.get("tokenUsage"), has_plan, ids)
