"""Noticing a model that goes round in circles: the same calls with the same results, alone or in a cycle."""

import re
from collections import deque
from functools import cached_property

from msgspec.structs import replace

from moorage.domain.errors import ModelError
from moorage.domain.items import Call, CommandRun, ToolItem
from moorage.providers.fields import object_in

TOLD_AT = 4
HELD_AT = 10
STOPPED_AT = 20
"""All three count the calls in a row that brought nothing new."""
NOT_RUN = "you are repeating yourself, and already have this call's result. Try something different."

_REMEMBERED = 64
_LEAST_ROUNDS = 2
"""How often a call has been made before. Reading many files a second time is no circle."""
_LEAST_WAIT_MS = 900
_WAITS = re.compile(r"(?<![a-z])(sleep|wait|watch|poll)(?![a-z])")
_INCIDENTAL = re.compile(
    r"(?<![\d.])\d[\d.,:]{0,20}+ ?(?:[mh]|[mµun]?s|(?:milli)?sec(?:ond)?s?|min(?:ute)?s?|elapsed|user|system)(?![a-z])"
    r"|\d\d?:\d\d:\d\d[.,\d]*+"
    r"|(?:[Tt]ime|[Dd]uration|[Ee]lapsed)(?:_?[mM]?s)?\W{1,3}\d[\d.,:]*+(?: ?[a-zµ]{1,12})?"
    r"|\n(?:real|user|sys) \d+\.\d+|session ID \d+|\[moorage cut [^\n]*"
)
"""What differs between two runs that did the same: durations, times of day, and where the output is kept."""
_WARNING = (
    "[moorage: you are repeating yourself. Your last {} calls gave results that you already had, and more of the same "
    "will end the turn. Try something different, or tell the user what is in your way. "
    "If you are waiting for something, sleep between the checks.]"
)


class _Made:
    """A finished call, as far as it takes to know it again."""

    def __init__(self, call: Call) -> None:
        images = [(len(each.url), each.url[-200:]) for each in call.images]  # which spares keeping them
        self.asked = call.name, object_in(call.arguments)
        self._outline, self._output = (self.asked, call.status, images), call.output

    @cached_property
    def _essence(self) -> int:
        return hash(_INCIDENTAL.sub("", self._output))

    def is_like(self, other: "_Made") -> bool:
        return self._outline == other._outline and (self._output == other._output or self._essence == other._essence)


class Repetition:
    """Watches the calls of one turn."""

    def __init__(self) -> None:
        self.novelties = 0
        """How many calls have brought something new."""
        self._latest: deque[_Made] = deque(maxlen=_REMEMBERED)
        self._in_a_row = 0
        self._is_told = self._knows = False

    def begin_reply(self) -> None:
        self._knows = self._is_told

    def forgive(self) -> None:
        """Starts the count again."""
        self._in_a_row, self._is_told, self._knows = 0, False, False

    @property
    def room(self) -> int:
        """How many calls may run together before the next check."""
        return max(STOPPED_AT - self._in_a_row, 1)

    def holds_back(self, name: str, arguments: str) -> bool:
        """Whether to skip a repeat, so that one long reply cannot use up the count before the model reads a warning."""
        if self._knows or not self._is_told or self._in_a_row < HELD_AT:
            return False
        return (name, object_in(arguments)) in (each.asked for each in self._latest)

    def noted(self, call: ToolItem) -> ToolItem:
        """Takes a finished call, and gives it back with a warning for the model in its output if one is due."""
        if _is_polling(call):
            self.forgive()
            return call
        made = _Made(call)
        rounds = sum(map(made.is_like, self._latest))
        self._latest.append(made)
        if not rounds:
            self.novelties += 1
            self.forgive()
            return call
        self._in_a_row += 1
        if self._in_a_row < TOLD_AT or rounds < _LEAST_ROUNDS or (self._is_told and self._in_a_row % TOLD_AT):
            return call
        self._is_told = True
        return replace(call, output=f"{call.output}\n{_WARNING.format(self._in_a_row)}")

    def check(self) -> None:
        """Raises ModelError if the model has read a warning, and has gone on for too long."""
        if self._knows and self._in_a_row >= STOPPED_AT:
            raise ModelError(
                f"The model kept repeating itself, although it was told so: its last {self._in_a_row} calls gave "
                "results that it already had. Tell it what to do differently, or choose another model."
            )


def _is_polling(call: Call) -> bool:
    """Whether the call waited for something: for a command that still runs, or by sleeping."""
    if isinstance(call, CommandRun) and call.typed == "" and call.status == "completed" and call.exit_code is None:
        return True
    words = call.command if isinstance(call, CommandRun) else call.name
    return (call.duration_ms or 0) >= _LEAST_WAIT_MS and bool(_WAITS.search(words))
