"""The things that a turn is made of. They are stored: add fields with defaults, and never rename one or a tag."""

from typing import Literal, NamedTuple

from msgspec import Raw, Struct
from msgspec.structs import force_setattr, replace

from moorage.domain.agents import AgentState

CallStatus = Literal["running", "completed", "failed", "declined"]
NO_RESULT = Raw(b"null")
OUTCOME_UNKNOWN = (
    "Outcome unknown: the turn ended before this call returned. "
    "It may or may not have taken effect, so check before repeating it."
)


class Text(Struct, frozen=True, tag="text"):
    """The text in a message or a result."""

    text: str


class Image(Struct, frozen=True, omit_defaults=True, tag="image"):
    """An image in a message or a result, as a data URL or a web address."""

    url: str
    note: str = ""
    """What the model is told beside it: the size of the original, if this is a smaller copy."""


class UserMessage(Struct, frozen=True, gc=False, omit_defaults=True, tag="user_message"):
    """A message to the model, from the user, from the client program or from moorage."""

    id: str
    content: tuple[Text | Image, ...]
    client_id: str | None = None
    """By which the client that sent it knows it again."""
    is_developers: bool = False
    """It comes from the client program, and not from the person."""
    sender: str | None = None
    """For a delivery, what it is from: "agent", "command" or "goal"."""

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content if isinstance(part, Text))


class ReplyPart(Struct, frozen=True, gc=False):
    """Where an item stood in the model's reply."""

    origin: str
    """The provider and model that wrote the reply."""
    reply: str
    """The same for all parts of one reply."""
    position: int
    call_id: str = ""
    """The provider's id for a call, which need be neither unique nor fit to be an item's."""


class AgentMessage(Struct, frozen=True, tag="agent_message"):
    """A message that the model wrote."""

    id: str
    text: str = ""
    phase: str | None = None
    echo: str | None = None
    """What else its provider wants back with it, such as an id, as a JSON object under the origin's name."""
    part: ReplyPart | None = None
    is_plan: bool = False
    """It is a plan that the model proposes in plan mode, without the tags around it."""
    written: str | None = None
    """Set if plan mode has cut a message up. The first piece has the whole for the model, and the others have ""."""


class Reasoning(Struct, frozen=True, tag="reasoning"):
    """The model's thinking: what may be shown of it, and what its provider wants back."""

    id: str
    summary: tuple[str, ...] = ()
    encrypted: str | None = None
    """Whatever the provider wants back, in the form that its adapter chose."""
    origin: str = ""
    """The provider and model that can read `encrypted`."""
    part: ReplyPart | None = None


class Call(Struct, frozen=True, kw_only=True):
    """A tool call together with its result, so that no history can hold one without the other."""

    id: str
    name: str
    arguments: str
    """A JSON object as the model wrote it, or an empty one in place of anything else."""
    status: CallStatus = "running"
    output: str = ""
    """What the model is told."""
    images: tuple[Image, ...] = ()
    """What the model is shown beside `output`, as data URLs."""
    duration_ms: int | None = None
    joins_previous: bool = False
    """The model made it in the same reply as the call before it."""
    echo: str | None = None
    """What else its provider wants back with it, such as a signature, as a JSON object under the origin's name."""
    part: ReplyPart | None = None


class McpCall(Call, frozen=True, kw_only=True, tag="mcp_call"):
    """A call of an MCP server's tool, with the server's result as it came."""

    server: str
    tool: str
    result: Raw = NO_RESULT
    error: str | None = None
    passed: str | None = None
    """The server's arguments, if the model wrapped them in a call of `call_mcp_tool`."""

    def __post_init__(self) -> None:
        force_setattr(self, "result", self.result.copy())  # a view would keep all that it was decoded from


SET_UP = "set_up"
"""The name of the user's command that sets a worktree up. Those that the user types have none."""


class CommandRun(Call, frozen=True, kw_only=True, tag="command_run"):
    """A shell command that the model or the user ran, with what it printed."""

    command: str
    cwd: str
    printed: str = ""
    exit_code: int | None = None
    session: int | None = None
    """Set if the command was still running when the call returned, or before it began."""
    typed: str | None = None
    """Set if the call only typed into that session, or waited for it."""
    by_user: bool = False
    goes_on: bool = False
    """The command outlived this call, and the log has its end in a later record."""
    continues: str | None = None
    """With `typed`: the item that started the command. Viewers are shown only that one."""
    planned_session: int | None = None
    """What `session` will be if the command outlives its call. Viewers are given it from the start."""
    wakes: bool = False
    """The model has asked to be told of the command's end, if that comes after this call."""

    @property
    def process_id(self) -> str | None:
        """The session ID as Codex's protocols give it."""
        session = self.session or (self.planned_session if self.status == "running" else None)
        return None if session is None else str(session)


class FileChange(Struct, frozen=True):
    """What a patch does to one file."""

    path: str
    kind: Literal["add", "update", "delete"]
    diff: str
    """Unified hunks for an update; the whole text for an added or deleted file."""
    moved_to: str | None = None


class PatchTrace(Struct, frozen=True):
    """How to find out what became of a patch whose writer was killed."""

    token: str
    """It is in the names of the patch's record and of its temporary files."""
    before: tuple[str, ...]
    """A digest of each file, in the order of their paths."""
    after: tuple[str, ...]


class PatchOutcome(Struct, frozen=True):
    """What became of a patch whose writer was killed."""

    status: CallStatus
    output: str


class PatchRun(Call, frozen=True, kw_only=True, tag="patch_run"):
    """A call that applies a patch to files."""

    changes: tuple[FileChange, ...]
    trace: PatchTrace | None = None


class PlanStep(Struct, frozen=True):
    """One step of the model's plan."""

    step: str
    status: Literal["pending", "in_progress", "completed"]


class PlanUpdate(Call, frozen=True, kw_only=True, tag="plan_update"):
    """A call in which the model states its plan anew."""

    steps: tuple[PlanStep, ...]
    explanation: str | None = None


class ImageView(Call, frozen=True, kw_only=True, tag="image_view"):
    """A call that shows the model an image file."""

    path: str


class ToolSearch(Call, frozen=True, kw_only=True, tag="tool_search"):
    """A call that searches the MCP tools that the model was not given outright."""

    found: tuple[str, ...] = ()
    """The names that the model calls them by, the best first."""


class AgentCall(Call, frozen=True, kw_only=True, tag="agent_call"):
    """A call that starts a sub-agent, or acts on those that the thread has."""

    action: Literal["spawn", "send", "wait", "close", "resume"]
    sender: str
    """The thread that made the call. A fork has the item too, but not the children."""
    receivers: tuple[str, ...]
    """The children's ids. A spawn has its child's from the start."""
    prompt: str | None = None
    model: str | None = None
    effort: str | None = None
    states: dict[str, AgentState] = {}

    @property
    def title(self) -> str:
        """What the call does, in a line."""
        names = ", ".join((key in self.states and self.states[key].nickname) or key[-8:] for key in self.receivers)
        verb = {"spawn": "Start", "send": "Write to", "wait": "Wait for", "close": "Close", "resume": "Reopen"}
        return f"{verb[self.action]} sub-agent{'s' * (len(self.receivers) > 1)} {names}"


class ClientCall(Call, frozen=True, kw_only=True, tag="client_call"):
    """A call of a tool that the client runs."""

    namespace: str | None
    tool: str
    content: tuple[Text | Image, ...] = ()


class ClientResult(NamedTuple):
    """What a client answers to a call of one of its tools."""

    success: bool
    content: tuple[Text | Image, ...]


class AddedCall(Call, frozen=True, kw_only=True, tag="added_call"):
    """A call that was made elsewhere, and that a client has put into the model's history."""


class HiddenCall(Call, frozen=True, kw_only=True, tag="refused_call"):
    """A call that only the model sees: of an unknown tool, with unusable arguments, or of a tool that has no item."""


class Compaction(Struct, frozen=True, tag="compaction"):
    """A summary that stands in for the thread so far.

    From here on the model sees, in place of all that came earlier: `before`, the summary, then `after`.
    """

    id: str
    summary: str | None = None
    """None if it was never finished, and then it changes nothing."""
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()


class ReviewMark(Struct, frozen=True, tag="review_mark"):
    """Opens a code review with what is reviewed, or closes it with the findings. Only viewers see it."""

    id: str
    text: str
    is_end: bool = False


ToolItem = McpCall | CommandRun | PatchRun | PlanUpdate | ImageView | ToolSearch | AgentCall | ClientCall | HiddenCall
AddedItem = UserMessage | AgentMessage | AddedCall
ModelItem = UserMessage | AgentMessage | Reasoning | ToolItem | AddedCall
Item = UserMessage | AgentMessage | Reasoning | ToolItem | Compaction | ReviewMark


def cut_short(item: Item, streamed: str) -> Item:
    """Gives the final form of an item whose turn ended first; `streamed` is what viewers had seen of it."""
    match item:
        case AgentMessage():
            return replace(item, text=streamed)
        case Reasoning():
            return replace(item, summary=(streamed,) if streamed else ())
        case McpCall():
            return replace(item, status="failed", output=OUTCOME_UNKNOWN, error=OUTCOME_UNKNOWN)
        case CommandRun():
            return replace(item, status="failed", output=OUTCOME_UNKNOWN, printed=streamed)
        case Call():
            return replace(item, status="failed", output=OUTCOME_UNKNOWN)
        case _:
            return item
