"""Duties: work of a thread at whose end somebody is to be woken.

A child's turn is one until its parent has been given the result, and so is a command that the model waits for until it
ends. A stop cancels all of them. The stores count a duty as waiting input, so a thread that has one is loaded again
after a crash.
"""

from moorage.domain import events as e
from moorage.domain.items import CommandRun

Duties = dict[str, str]
"""The id of the turn that each began in, by its own id, which is that turn's or a command's item's."""


def is_stop(event: e.Event) -> bool:
    """Tells whether somebody has stopped the thread, which a crash or a shutdown does not."""
    if type(event) is e.TurnEnded:
        return event.outcome == "interrupted" and event.error is None
    return type(event) is e.ContextAdded and event.halts


def note(duties: Duties, event: e.Event, *, is_child: bool) -> None:
    """Changes `duties` by one event."""
    if not (duties or is_child or type(event) is e.ItemCompleted):
        return
    match event:
        case e.TurnStarted(compacts=False, reviews=False, only_runs=False) | e.InputQueued() if is_child:
            duties[event.turn_id] = event.turn_id
        case e.ItemCompleted(item=CommandRun(goes_on=True, wakes=True)):
            duties[event.item.id] = event.turn_id
        case _ if is_stop(event):
            duties.clear()
        case e.ContextAdded(ended=e.CommandEnd() as end):
            duties.pop(end.item.id, None)
        case e.ContextAdded(reported=str() as turn_id):
            duties.pop(turn_id, None)
