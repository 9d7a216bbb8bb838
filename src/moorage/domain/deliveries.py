"""Deliveries: messages to a thread's model from moorage, such as a child's result or a goal's next step.

A delivery is an input of the stored queue whose message has a `sender`. So it is admitted once for each key, outlasts
a crash, and reaches the thread's owner on any node. Unlike a user's input it joins the running turn at its next step,
and gets a turn of its own only if there is none. An interrupt puts it into the history, where it starts nothing.
"""

import json
from hashlib import blake2b
from uuid import UUID

from moorage.domain import events as e
from moorage.domain.fences import Admit
from moorage.domain.items import AgentCall, CommandRun, Item, Text, UserMessage
from moorage.domain.state import ThreadState, Turn


def delivery_id(key: str) -> str:
    """Gives the id of a key's message, which a turn that it starts has too."""
    return str(UUID(bytes=blake2b(key.encode(), digest_size=16).digest(), version=4))


def delivery(sender: str, key: str, text: str, since_ms: int | None = None) -> Admit:
    """Makes the command that delivers a text. It does nothing to a thread that has had this key, whatever the text."""
    message = UserMessage(delivery_id(key), (Text(text),), sender=sender)
    return Admit(message.id, message.id, sender, message, since_ms)


def result_key(child_id: str, turn_id: str) -> str:
    return f"agent {child_id} {turn_id}"


def command_key(item_id: str) -> str:
    return f"command {item_id}"


def tagged(tag: str, facts: dict[str, object]) -> str:
    """Writes facts as JSON between tags. They hold no angle bracket then, so no text in them can end the tag."""
    body = json.dumps(facts, ensure_ascii=False, separators=(",", ":"))
    return "<{0}>\n{1}\n</{0}>".format(tag, body.replace("<", "\\u003c").replace(">", "\\u003e"))


def made_needless(state: ThreadState, item: Item) -> list[e.Event]:
    """Gives the events after which no delivery repeats what this call's result tells the model."""
    if type(item) is CommandRun and item.continues and item.exit_code is not None:
        is_waiting = (key := delivery_id(command_key(item.continues))) in state.waiting  # the end is stored first
        return [e.InputWithdrawn(key, True)] if is_waiting else []
    events: list[e.Event] = []
    for child_id, told in item.states.items() if type(item) is AgentCall else ():
        if told.turn_id:
            message = delivery("agent", result_key(child_id, told.turn_id), "").message
            if is_new := message.id not in state.admissions:  # the child has yet to report, and will find its key used
                events.append(e.InputAdmitted(message.id, message.id, "agent", message))
            if is_new or message.id in state.waiting:
                events.append(e.InputWithdrawn(message.id, True))
    return events


def is_woken(turn: Turn | None) -> bool:
    """Tells whether a delivery has started this turn."""
    return turn is not None and turn.id in turn.places


def may_be_woken(state: ThreadState) -> bool:
    """Tells whether a thread may have work going on that no user's turn waits for."""
    return bool(state.children or state.duties or undelivered(state) or is_woken(state.active))


def may_follow(state: ThreadState, turn_id: str) -> bool:
    """Tells whether a turn that has ended may have a woken turn after it, now or later."""
    return may_be_woken(state) or next(reversed(state.turns), turn_id) != turn_id


def undelivered(state: ThreadState) -> list[UserMessage]:
    return [each for each in state.waiting.values() if each.sender]


def users_queue(state: ThreadState) -> dict[str, UserMessage]:
    """Gives the waiting inputs that clients are shown."""
    return {key: each for key, each in state.waiting.items() if not each.sender}
