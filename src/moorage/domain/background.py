"""Commands that outlive their call.

The log keeps the call as the model was told it, and has the command's end in a later record. Viewers are shown one item
instead, which runs until that end.
"""

from msgspec import Struct
from msgspec.structs import replace

from moorage.domain import events as e
from moorage.domain.command_line import without_shell
from moorage.domain.deliveries import command_key, delivery, tagged
from moorage.domain.fences import Admit
from moorage.domain.items import CommandRun, Item
from moorage.domain.state import ThreadState


class Unseen(Struct, frozen=True):
    """Why a thread will never see an end, as it is said of a command and of the jobs that one has left."""

    of_command: str
    of_leftovers: str


LOST = Unseen(
    "was ended when the moorage process that ran it stopped, and its exit code is unknown",
    "left jobs that were ended when the moorage process that ran them stopped",
)
NOT_FORKED = Unseen(
    "was still running when this thread was forked, and stayed with the original thread",
    "left jobs that stayed with the original thread when this one was forked",
)

_NOTHING = e.ContextAdded(())
_LONGEST_NAME = 200
_TOLD_CHARACTERS = 4096


class BackgroundCommand(Struct, frozen=True, kw_only=True):
    """A command that runs beyond its call, as lists show it. It is public: add fields, and never change one."""

    id: str
    """The model knows it as a session ID."""
    thread_id: str
    item_id: str
    command: str
    cwd: str
    pid: int | None
    started_at: int
    ports: tuple[int, ...]
    """The machine's TCP ports at which it can be reached."""
    published: dict[str, int]
    """For each port on which it listens in a private localhost, the one of `ports` that leads there."""
    memory_bytes: int | None
    output: str
    """The end of its output, as plain text."""
    has_exited: bool
    """Whether its shell has exited, so that only what it left behind still runs."""
    kept_seconds: float
    """How long it may go on once its thread is idle and has no viewer."""


def shown_event(event: e.Event) -> e.Event:
    """Gives an event as viewers take it: a command's item is completed by the command's end, and not by its call's."""
    if type(event) is e.ItemCompleted and type(event.item) is CommandRun and event.item.goes_on:
        return _NOTHING
    if type(event) is e.ContextAdded and event.ended and not event.ended.is_of_leftovers:
        return e.ItemCompleted(event.ended.turn_id, event.ended.item)
    if (type(event) is e.InputAdmitted and event.message.sender) or (
        type(event) is e.InputWithdrawn and event.is_delivery
    ):
        return _NOTHING  # the queue that viewers know is the user's
    return event


def shown_item(item: Item) -> Item:
    """Gives an item as viewers take it: a call whose command goes on is still running."""
    if type(item) is CommandRun and item.goes_on:
        return replace(item, status="running", output="", duration_ms=None)
    return item


def running_items(state: ThreadState, turn_id: str) -> list[Item]:
    """Gives the items of a turn whose end viewers have yet to see."""
    commands = [shown_item(item) for of_turn, item in state.background.values() if of_turn == turn_id and item.goes_on]
    return [*commands, *(state.open_items.values() if state.active and state.active.id == turn_id else ())]


def with_fate(item: CommandRun, fate: str) -> CommandRun:
    """Adds to a command's output what was done to it, so that every client shows that."""
    gap = "\n" if item.printed and not item.printed.endswith("\n") else ""
    return replace(item, printed=f"{item.printed}{gap}[moorage: the command {fate}.]\n")


def named(item: CommandRun) -> str:
    """Gives a command's line, short enough for a sentence."""
    line = " ".join(without_shell(item.command).split())
    return f"`{line[:_LONGEST_NAME]}{'…' * (len(line) > _LONGEST_NAME)}`"


def note_for_model(item: CommandRun, fate: str) -> str:
    session = f" (session ID {item.session})" if item.session else ""
    return f"[moorage: the command {named(item)}{session} {fate}.]"


def notification(item: CommandRun, output: str) -> Admit:
    """Makes the delivery that tells the model of the end of a command that it waits for."""
    facts = {"session_id": item.session, "command": named(item)[1:-1], "exit_code": item.exit_code}
    text = tagged("command_notification", {**facts, "end_of_output": output[-_TOLD_CHARACTERS:]})
    return delivery("command", command_key(item.id), text)


def unseen_end(turn_id: str, item: CommandRun, why: Unseen) -> e.ContextAdded:
    """Makes the end of a command, or of the jobs that it left, which this thread will never see."""
    fate = why.of_command if item.goes_on else why.of_leftovers
    ended = replace(item, status="failed", output="", duration_ms=None, goes_on=False) if item.goes_on else item
    end = e.CommandEnd(turn_id, with_fate(ended, fate), is_of_leftovers=not item.goes_on)
    return e.ContextAdded((), notes=(note_for_model(item, fate),), ended=end)
