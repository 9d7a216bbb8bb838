"""Putting events in Codex's order. Codex announces a command once it may run; the log has it before anyone is asked."""

from collections.abc import Iterator

from msgspec.structs import replace

from moorage.domain import events as e
from moorage.domain.items import AgentMessage, CommandRun, PatchRun
from moorage.domain.state import ThreadState
from moorage.fronts.codex_mcp.render import events as render
from moorage.wire.mcp import JsonObject

_KEPT_CHARACTERS = 64 * 1024


class Sequencer:
    """Holds back the beginning of a command or patch until it is known whether it needs approval."""

    def __init__(self, state: ThreadState) -> None:
        self._state = state
        self._held: dict[str, tuple[e.ItemStarted, int]] = {}
        self._running: dict[str, CommandRun] = {}
        """The commands that have begun and not ended, each with the end of its output so far."""
        self._asked_about: dict[int, str] = {}
        self.answer: tuple[AgentMessage, ...] = ()
        """The turn's last message that is not empty, if it has one."""

    @property
    def is_holding(self) -> bool:
        """Whether a beginning is held with no question open. The caller must then `release` it after a moment.

        A command that runs in silence gives no sign that it does.
        """
        return bool(self._held) and not self._state.questions

    def release(self) -> Iterator[JsonObject]:
        for item_id in list(self._held):
            yield from self._begin(item_id)

    def messages(self, update: e.Record | e.Signal) -> Iterator[JsonObject]:
        match update:
            case e.Record(event=e.ItemStarted(item=CommandRun(continues=str()))):
                return
            case e.Record(event=e.ItemCompleted(item=CommandRun(continues=str() as item_id) as typing)):
                if typing.status != "declined":
                    about = {"call_id": item_id, "process_id": str(typing.session), "stdin": typing.typed}
                    yield from self._begin(item_id)
                    yield {"type": "terminal_interaction", **about}
                return
            case e.Record(event=e.ItemStarted(item=CommandRun() | PatchRun()) as started):
                self._held[started.item.id] = started, update.at_ms
                return
            case e.Record(event=e.QuestionAsked(question=e.PatchApproval(item_id=item_id))):
                yield from self._begin(item_id, is_asked_about=True)
            case e.Record(event=e.QuestionAsked(question=e.CommandApproval() as asked)):
                self._asked_about[asked.id] = asked.item_id
            case e.Record(event=e.QuestionAsked(question=e.NetworkApproval())) if not self._asked_about:
                yield from self.release()  # the command that connects is running
            case e.Record(event=e.QuestionResolved() as resolved):
                item_id = self._asked_about.pop(resolved.question_id, "")
                if resolved.action not in ("decline", "cancel"):
                    yield from self._begin(item_id)
            case e.Record(event=e.ItemCompleted(item=CommandRun(status="declined") as run)) if run.id in self._held:
                del self._held[run.id]
                return
            case e.Record(event=e.ItemCompleted(item=PatchRun(status="declined") as patch)):
                yield from self._begin(patch.id, is_asked_about=True)
            case e.Record(event=e.ItemCompleted(item=AgentMessage() as said)) if said.text:
                is_whole = said.written is None  # of a message with a plan in it, the caller gets all
                self.answer = (
                    (said,) if is_whole else (replace(said, text=said.written),) if said.written else self.answer
                )
            case e.Record(event=e.TurnEnded() as ended):
                yield from self.release()  # commands that go on in silence
                for run in self._running.values():  # the call returns, so their real ends could not be sent
                    ending = e.ItemCompleted(ended.turn_id, run)
                    yield from render.messages(self._state, replace(update, event=ending))
                update = replace(update, recalled=self.answer)
            case e.Record(event=e.ItemCompleted(item=item)):
                yield from self._begin(item.id)
                self._running.pop(item.id, None)
            case e.Delta(item_id=item_id, text=text):
                yield from self._begin(item_id)
                if going := self._running.get(item_id):
                    self._running[item_id] = replace(going, printed=(going.printed + text)[-_KEPT_CHARACTERS:])
        yield from render.messages(self._state, update)

    def _begin(self, item_id: str, *, is_asked_about: bool = False) -> Iterator[JsonObject]:
        if held := self._held.pop(item_id, None):
            if isinstance(run := held[0].item, CommandRun):
                self._running[item_id] = run
            yield from render.item_started(self._state, *held, is_asked_about=is_asked_about)
