"""Deliveries: messages to a thread's model from moorage, such as a child's result or a goal's next step.

A delivery is an input of the stored queue whose message has a `sender`. So it is admitted once for each key, outlasts
a crash, and reaches the thread's owner on any node. Unlike a user's input it joins the running turn at its next step,
and gets a turn of its own only if there is none. An interrupt puts it into the history, where it starts nothing.
"""

from hashlib import blake2b
from uuid import UUID

from moorage.domain.fences import Admit
from moorage.domain.items import Text, UserMessage
from moorage.domain.state import ThreadState


def delivery_id(key: str) -> str:
    """Gives the id of a key's message, which a turn that it starts has too."""
    return str(UUID(bytes=blake2b(key.encode(), digest_size=16).digest(), version=4))


def delivery(sender: str, key: str, text: str) -> Admit:
    """Makes the command that delivers a text. It does nothing to a thread that has had this key, whatever the text."""
    message = UserMessage(delivery_id(key), (Text(text),), sender=sender)
    return Admit(message.id, message.id, sender, message)


def undelivered(state: ThreadState) -> list[UserMessage]:
    return [each for each in state.waiting.values() if each.sender]


def users_queue(state: ThreadState) -> dict[str, UserMessage]:
    """Gives the waiting inputs that clients are shown."""
    return {key: each for key, each in state.waiting.items() if not each.sender}
