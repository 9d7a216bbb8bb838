"""What the model is told in each mode, and how a proposed plan is cut out of its message."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from moorage.domain.ids import new_id
from moorage.domain.items import AgentMessage
from moorage.domain.settings import ThreadSettings

OPEN, CLOSE = "<proposed_plan>", "</proposed_plan>"
CARRY_OUT = "Carry out the plan."
"""The prompt that follows, in default mode, when the user accepts a plan."""

_INSTRUCTIONS = {
    "plan": f"""\
You are in plan mode: work out with the user what to do, and do none of it yet. A request to change something is a \
request to plan that change. Only the user can end this mode, by switching it off.

- Explore first. Read the code, and run commands that only read. Whatever would write is refused.
- Ask only what the project cannot tell you, such as a preference or a trade-off. Use request_user_input for that, \
if you have it.
- When no decision is left open, give the plan in Markdown: the goal, the changes file by file, how they will be \
tested, and what you assumed. Someone who has not seen this conversation should be able to carry it out.
- Put {OPEN} on a line of its own before the plan, and {CLOSE} on a line of its own after it. Give one plan in a \
turn, and repeat it whole if you revise it. Do not ask whether to go ahead, since the user is offered that choice.""",
    "default": "You are in default mode, and not in plan mode: carry out what the user asks. Where a detail is open, "
    "make a sensible assumption and state it.",
}
_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})(.*)", re.DOTALL)
_LINES = re.compile(r"[^\n]*\n|[^\n]+")
_LONGEST_TAG_LINE = 200


def mode_instructions(settings: ThreadSettings) -> str:
    """Gives what the model is told of the thread's mode, which is nothing if no mode was ever chosen."""
    if settings.mode == "default" and settings.mode_instructions is None:
        return ""
    return f"<collaboration_mode>\n{settings.mode_instructions or _INSTRUCTIONS[settings.mode]}\n</collaboration_mode>"


class PlanSplitter:
    """Cuts a message into numbered pieces as it streams, with the same result wherever the stream is divided.

    The odd pieces are plans. A tag counts if it has a line to itself, outside a code fence, and a plan that is never
    closed lasts to the end. Blank lines at either end of a piece are dropped.
    """

    def __init__(self) -> None:
        self.piece = 0
        self._line: list[str] = []
        self._is_shown = False
        """Whether the line so far has been given out, since it cannot be a tag."""
        self._blank: list[str] = []
        """White space that is given out only if more of the piece follows."""
        self._has_begun = False
        self._fence = ""

    def feed(self, text: str) -> Iterator[tuple[int, str]]:
        for part in _LINES.findall(text):
            self._line.append(part)
            if self._is_shown:
                yield from self._show(part)
            elif not self._may_be_tag(line := "".join(self._line)):
                self._is_shown = True
                yield from self._show(line)
            if part.endswith("\n"):
                yield from self.end_line()

    def end_line(self) -> Iterator[tuple[int, str]]:
        line, was_shown, self._line, self._is_shown = "".join(self._line), self._is_shown, [], False
        if not was_shown and line.strip() == self._tag:
            self.piece, self._blank, self._has_begun = self.piece + 1, [], False
        elif not was_shown:
            yield from self._show(line)
        elif fence := _FENCE.match(line):
            if not self._fence:
                self._fence = fence[1]
            elif fence[1].startswith(self._fence) and not fence[2].strip():
                self._fence = ""

    @property
    def _tag(self) -> str:
        return CLOSE if self.piece % 2 else OPEN

    def _may_be_tag(self, line: str) -> bool:
        if self._fence or len(line) > _LONGEST_TAG_LINE:
            return False
        return self._tag.startswith(line.lstrip()) or line.strip() == self._tag

    def _show(self, text: str) -> Iterator[tuple[int, str]]:
        if body := text.rstrip():
            lead = "".join(self._blank)
            yield self.piece, (lead if self._has_begun else lead.rpartition("\n")[2]) + body
            self._blank, self._has_begun = [], True
        self._blank.append(text[len(body) :])


def pieces_of(message: AgentMessage) -> dict[int, AgentMessage]:
    """Gives a whole message as the items that viewers are shown, by the splitter's numbers."""
    splitter, texts = PlanSplitter(), dict[int, list[str]]()
    for piece, text in (*splitter.feed(message.text), *splitter.end_line()):
        texts.setdefault(piece, []).append(text)
    if not texts or (not splitter.piece and message.text.startswith(texts[0][0])):
        return {0: message}
    first = min(texts)
    return {
        piece: replace(
            message,
            id=message.id if piece == first else new_id(),
            text="".join(parts),
            is_plan=bool(piece % 2),
            written=message.text if piece == first else "",
        )
        for piece, parts in texts.items()
    }


def as_written(message: AgentMessage) -> AgentMessage | None:
    """Gives a piece as the model's history has it, or None if an earlier piece stands for it."""
    if message.written is not None:
        return replace(message, text=message.written, is_plan=False, written=None) if message.written else None
    if message.is_plan and message.text:  # its turn ended first
        return replace(message, text=f"{OPEN}\n{message.text}", is_plan=False)
    return message
