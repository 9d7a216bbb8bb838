"""Events are committed facts; signals are live news that is never stored.

Events are stored, and signals pass between nodes: add fields with defaults, and never rename one or a tag.
"""

from typing import Any, Literal

from msgspec import Struct

from moorage.domain.items import AddedItem, Item, UserMessage
from moorage.domain.settings import ClientTool, ThreadSettings

Outcome = Literal["completed", "interrupted", "failed"]
Action = Literal["accept", "accept_for_thread", "accept_always", "decline", "cancel"]
Status = Literal["not_loaded", "idle", "failed", "active", "waiting", "waiting_for_approval"]
ServerPhase = Literal["starting", "ready", "failed"]


class Usage(Struct, frozen=True):
    input: int = 0
    cached_input: int = 0
    output: int = 0
    reasoning_output: int = 0
    cache_write_input: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.cached_input + other.cached_input,
            self.output + other.output,
            self.reasoning_output + other.reasoning_output,
            self.cache_write_input + other.cache_write_input,
        )


class Elicitation(Struct, frozen=True, tag="elicitation"):
    """An MCP server's question to the user."""

    id: int
    turn_id: str | None
    server: str
    params: dict[str, Any]


class _Approval(Struct, frozen=True, kw_only=True):
    """Asks whether a call, which is begun but has not run, may run."""

    id: int
    turn_id: str
    item_id: str
    grants: tuple[str, ...]
    """What the thread need not ask again if the answer is to accept for the thread."""
    reason: str | None = None


class CommandApproval(_Approval, frozen=True, kw_only=True, tag="command_approval"):
    command: str
    cwd: str
    unconfined: bool
    prefix: tuple[str, ...] | None = None
    """What "always allow" would store."""


class PatchApproval(_Approval, frozen=True, kw_only=True, tag="patch_approval"):
    pass


class ToolApproval(_Approval, frozen=True, kw_only=True, tag="tool_approval"):
    server: str
    tool: str
    arguments: dict[str, Any]


Approval = CommandApproval | PatchApproval | ToolApproval
Question = Elicitation | Approval


class Answer(Struct, frozen=True):
    """Only `action` is stored: what a user types into a form may be a secret."""

    action: Action
    content: Any = None
    meta: Any = None
    prefix: tuple[str, ...] | None = None
    """With "accept_always": the command prefix that the user chose."""
    reason: str | None = None
    """With a refusal: why, for the model."""


class ThreadCreated(Struct, frozen=True, tag="thread_created"):
    settings: ThreadSettings
    source: str
    forked_from: str | None = None
    lineage: str | None = None
    """The first of the threads that this one descends from."""
    client_tools: tuple[ClientTool, ...] = ()
    is_ephemeral: bool = False
    request_digest: str | None = None
    """Of the request that made it, where that may be repeated."""


class ThreadNamed(Struct, frozen=True, tag="thread_named"):
    name: str


class ThreadArchived(Struct, frozen=True, tag="thread_archived"):
    is_archived: bool


class TurnsReverted(Struct, frozen=True, tag="turns_reverted"):
    """That turn and all later ones leave the thread. Files stay as they are."""

    first_turn_id: str


class ContextAdded(Struct, frozen=True, tag="context_added"):
    """For the model's history only."""

    items: tuple[AddedItem, ...]


class EditorServersChanged(Struct, frozen=True, tag="editor_servers_changed"):
    digest: str | None
    names: tuple[str, ...]


class ToolsFrozen(Struct, frozen=True, tag="tools_frozen"):
    """The tools of those of an editor's servers that are new or have changed."""

    tools: dict[str, dict[str, Any]]
    changed: tuple[str, ...]


class InputAdmitted(Struct, frozen=True, tag="input_admitted"):
    """It waits for a turn of its own, which will have the same id."""

    admission_id: str
    key: str
    digest: str
    message: UserMessage


class InputWithdrawn(Struct, frozen=True, tag="input_withdrawn"):
    admission_id: str


class Mutated(Struct, frozen=True, tag="mutated"):
    """The receipt of a fenced change, committed together with its effects."""

    key: str
    digest: str
    operation: str
    revision: int
    generation: int
    result: dict[str, str] = {}


class SettingsChanged(Struct, frozen=True, tag="settings_changed"):
    settings: ThreadSettings


class TurnStarted(Struct, frozen=True, tag="turn_started"):
    turn_id: str
    output_schema: dict[str, Any] | None = None
    compacts: bool = False
    focus: str | None = None
    """What a compaction should dwell on."""
    reviews: bool = False
    only_runs: bool = False
    """It was begun for a command of the user's."""


class InputQueued(Struct, frozen=True, tag="input_queued"):
    """Input that arrived during a turn. It becomes an item before the next step."""

    turn_id: str
    message: UserMessage


class ItemStarted(Struct, frozen=True, gc=False, tag="item_started"):
    turn_id: str
    item: Item


class ItemCompleted(Struct, frozen=True, gc=False, tag="item_completed"):
    turn_id: str
    item: Item


class UsageReported(Struct, frozen=True, tag="usage_reported"):
    turn_id: str
    last: Usage
    total: Usage
    window: int | None = None


class QuestionAsked(Struct, frozen=True, tag="question_asked"):
    question: Question


class QuestionResolved(Struct, frozen=True, tag="question_resolved"):
    question_id: int
    action: Action


class TurnEnded(Struct, frozen=True, tag="turn_ended"):
    turn_id: str
    outcome: Outcome
    error: str | None = None


Event = (
    ThreadCreated
    | SettingsChanged
    | ThreadNamed
    | ThreadArchived
    | TurnsReverted
    | ContextAdded
    | EditorServersChanged
    | ToolsFrozen
    | InputAdmitted
    | InputWithdrawn
    | Mutated
    | TurnStarted
    | InputQueued
    | ItemStarted
    | ItemCompleted
    | UsageReported
    | QuestionAsked
    | QuestionResolved
    | TurnEnded
)


class Record(Struct, frozen=True, gc=False):
    """An event at its place in a thread's log."""

    seq: int
    at_ms: int
    event: Event


class Delta(Struct, frozen=True, tag=True):
    """A piece of an open item."""

    turn_id: str
    item_id: str
    kind: Literal["message", "reasoning", "output"]
    text: str


class TurnDiff(Struct, frozen=True, tag=True):
    """All that the turn's patches have changed so far, as git would show it."""

    turn_id: str
    diff: str


class Progress(Struct, frozen=True, tag=True):
    turn_id: str
    item_id: str
    message: str


class Notice(Struct, frozen=True, tag=True):
    message: str


class CutOff(Notice, frozen=True):
    """The model did not finish its reply."""

    turn_id: str
    is_for_length: bool


class Retrying(Struct, frozen=True, tag=True):
    turn_id: str
    message: str


class ServerChanged(Struct, frozen=True, tag=True):
    name: str
    phase: ServerPhase
    error: str | None = None


class ServerSaid(Struct, frozen=True, tag=True):
    """A server's notification that the holder asked for."""

    name: str
    method: str
    params: dict[str, Any]


class StatusChanged(Struct, frozen=True, tag=True):
    status: Status


class LogLost(Struct, frozen=True, tag=True):
    """The end of a turn could not be stored, so the thread is being unloaded."""

    turn_id: str
    message: str


class KeyRefused(Struct, frozen=True, tag=True):
    """The turn is about to fail, since its provider does not accept the key."""

    turn_id: str


ServerNews = Notice | ServerChanged | ServerSaid
Signal = Delta | Progress | TurnDiff | CutOff | Retrying | ServerNews | StatusChanged | LogLost | KeyRefused
