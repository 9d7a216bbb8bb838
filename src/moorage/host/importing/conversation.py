"""A conversation in moorage's terms, as the reader of an agent's file puts it together. Only a worker does that."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from moorage.domain import items as i
from moorage.domain.events import Outcome
from moorage.domain.imports import imported_id
from moorage.files.images import as_it_is, is_large, scaled
from moorage.tools.output.excerpt import shorten
from moorage.wire.binary import decode_base64

LONGEST_TEXT = 1 << 20

Part = i.Text | i.Image


@dataclass
class Turn:
    """A turn with its items, and the time of each, by their ids."""

    started_ms: int
    ended_ms: int
    items: dict[str, i.Item] = field(default_factory=dict)
    times: dict[str, int] = field(default_factory=dict)
    outcome: Outcome = "completed"
    error: str | None = None


class Conversation:
    """Gathers turns and items. Each gets the time of the row that is being read."""

    def __init__(self, thread_id: str, changed_ms: int) -> None:
        self.turns: list[Turn] = []
        self.cwd, self.client = "", "cli"
        self.name: str | None = None
        self.created_ms: int | None = None
        self.is_sub_agents = False
        self.warnings: list[str] = []
        self._id, self._now_ms, self._count = thread_id, changed_ms, 0
        self._open: Turn | None = None
        self._calls: dict[str, tuple[Turn, str]] = {}

    def note_time(self, timestamp: object) -> int:
        with suppress(ValueError, OverflowError):
            self._now_ms = max(0, int(datetime.fromisoformat(str(timestamp)).timestamp() * 1000))
        return self._now_ms

    def new_id(self) -> str:
        self._count += 1
        return imported_id(f"{self._id} {self._count} {self._now_ms}".encode())

    def begin_turn(self, outcome: Outcome = "completed") -> Turn:
        """Begins a turn, which has this outcome unless it is given another."""
        self._open = Turn(self._now_ms, self._now_ms, outcome=outcome)
        self.turns.append(self._open)
        return self._open

    def end_turn(self, outcome: Outcome, error: str | None = None) -> None:
        if turn := self._open:
            turn.outcome, turn.error, turn.ended_ms = outcome, error and shorten(error, 2000), self._now_ms
        self._open = None

    def take_back(self, count: int) -> None:
        """Drops the last turns that the user began, and what followed them."""
        while count > 0 and self.turns:
            count -= any(isinstance(each, i.UserMessage) for each in self.turns.pop().items.values())
        self._open = None

    def add(self, item: i.Item) -> str:
        turn = self._open or self.begin_turn()
        turn.items[item.id], turn.times[item.id], turn.ended_ms = item, self._now_ms, self._now_ms
        return item.id

    def add_prompt(self, parts: Iterable[Part]) -> str:
        return self.add(i.UserMessage(self.new_id(), tuple(parts)))

    def add_message(self, text: str, phase: object = None) -> str:
        known = str(phase) if phase in ("commentary", "final_answer") else None
        return self.add(i.AgentMessage(self.new_id(), bounded(text), known)) if text.strip() else ""

    def add_reasoning(self, texts: Iterable[str]) -> None:
        """Keeps what may be shown. No model gets it back, as its signature holds only for the other agent's account."""
        if summary := tuple(bounded(each) for each in texts if each.strip()):
            self.add(i.Reasoning(self.new_id(), summary))

    def add_call(self, key: str, call: i.ToolItem) -> str:
        self.add(call)
        self._calls[key] = self.turns[-1], call.id
        return call.id

    def call(self, key: str) -> i.ToolItem | None:
        """Finds a call by the other agent's id for it."""
        item = found[0].items[found[1]] if (found := self._calls.get(key)) else None
        return item if isinstance(item, i.Call) else None

    def amend_call(self, key: str, call: i.ToolItem) -> None:
        self._calls[key][0].items[call.id] = call


def bounded(text: str) -> str:
    return shorten(text, LONGEST_TEXT)


def image(url: str) -> Part:
    """Gives an image in a size that models take, or a note in its place."""
    if not url.startswith("data:"):
        return i.Image(url)
    try:
        data = decode_base64(url, is_strict=False)
        return scaled(data) if is_large(data) else as_it_is(data)
    except ValueError:
        return i.Text("[moorage: an image was here, which could not be read.]")
