"""Replies that cannot be used: what is kept of one, what the model is told, and when the turn gives up."""

from typing import Literal

from moorage.domain.ids import new_id
from moorage.domain.items import AgentMessage
from moorage.providers.base import ModelReply
from moorage.providers.stops import Stop, stop_of

Fault = Stop | Literal["empty"]

MOST_CUT_OFF = 5
STEPS_TO_RECOVER = 10
"""How many replies must bring something new, with no cut-off between them, before the earlier cut-offs are forgiven."""
EMPTY = "[moorage: your reply had no message and no call. Go on with the task, or give your final answer.]"

_SMALLER = (
    "Do less in each reply: think more briefly, and write a long file in several smaller edits. "
    "If this was your final answer, give all of it again, but shorter."
)
_ADVICE: dict[Fault, str] = {
    "refused": "Rephrase the request, or choose another model. If the cause is earlier in the thread, start a new one.",
    "too_long": "Ask for less at a time, lower the reasoning effort, or raise max_output_tokens.",
    "no_room": "Ask for less at a time, or choose a model with a larger context.",
    "broken": "Try again, or choose another model.",
    "empty": "A local server may do that when the prompt exceeds its context. Raise that, or choose another model.",
}


def fault_of(reply: ModelReply) -> Fault | None:
    if reply.cut_off:
        return stop_of(reply.cut_off) or "broken"
    return None if reply.calls or any(map(str.strip, _texts(reply))) else "empty"


def remains(reply: ModelReply) -> ModelReply:
    """Gives what the thread keeps of a reply with a fault: its usage, and unless it was refused its plain text."""
    texts = [] if fault_of(reply) == "refused" else _texts(reply)
    return ModelReply([AgentMessage(new_id(), text) for text in texts], [], reply.usage)


def headline(reply: ModelReply, fault: Fault) -> str:
    """Says what happened, for the user."""
    what = {"empty": "was empty", "refused": "was refused or filtered"}.get(fault, "was cut off")
    why = f" ({reply.cut_off[:500]})" if reply.cut_off else ""
    return f"The model's reply {what}{why}{', so its calls were not run' if reply.calls else ''}."


def note(reply: ModelReply, fault: Fault) -> str:
    """Says what happened and what to do about it, for the model."""
    if fault == "empty":
        return EMPTY
    if fault == "broken":
        return f"[moorage: your reply was cut off ({reply.cut_off}), and no call in it was run. Try again.]"
    return f"[moorage: your reply was cut off at the limit on its length, and no call in it was run. {_SMALLER}]"


class Setbacks:
    """Counts the faults of one turn's replies."""

    def __init__(self) -> None:
        self.was_empty = False
        """Whether the last reply was."""
        self._cut_off = self._good_steps = 0

    def recover(self, *, has_progressed: bool) -> None:
        """Takes a sound reply. One that only repeats earlier calls does not make up for those that were cut off."""
        self.was_empty = False
        self._good_steps += has_progressed
        if self._good_steps >= STEPS_TO_RECOVER:
            self._cut_off = 0

    def verdict(self, reply: ModelReply, fault: Fault) -> str | None:
        """Takes a fault, and gives the turn's error if asking again would not help."""
        is_empty_again, self.was_empty = self.was_empty and fault == "empty", fault == "empty"
        if fault != "empty":
            self._cut_off, self._good_steps = self._cut_off + 1, 0
        if fault == "refused":
            return f"{headline(reply, fault)} {_ADVICE[fault]}"
        if is_empty_again:
            return f"The model's reply was empty, and so was the next. {_ADVICE[fault]}"
        if self._cut_off >= MOST_CUT_OFF:
            return f"The model's reply was cut off {self._cut_off} times ({reply.cut_off}). {_ADVICE[fault]}"
        return None


def _texts(reply: ModelReply) -> list[str]:
    return [each.text for each in reply.said if isinstance(each, AgentMessage)]
