"""What nodes say to each other. Two versions meet in a rolling upgrade, so add fields with defaults, and rename none.

No message holds a client's environment or an editor's servers.
"""

from typing import Any

from msgspec import Raw, Struct, field

from moorage.domain import commands as c
from moorage.domain import errors
from moorage.domain import events as e
from moorage.domain.items import ClientResult
from moorage.domain.settings import SettingsChange
from moorage.wire.jsonrpc import RpcError


class Submit(Struct, tag=True):
    """Asks the owner to carry out a command."""

    command: c.Command


class Start(Struct, tag=True):
    """Asks the owner to start a turn, or to join the running one."""

    start: c.StartTurn
    change: SettingsChange
    client_cwd: str


class Change(Struct, tag=True):
    """Asks the owner to change the thread's settings."""

    change: SettingsChange
    client_cwd: str


class Abandon(Struct, tag=True):
    """Asks the owner to interrupt a turn."""

    turn_id: str


class AwaitClosing(Struct, tag=True):
    """Asks the owner to answer once a turn that is ending has ended."""


class Forward(Struct, tag=True):
    """Asks the owner to send a client's request to one of the thread's MCP servers."""

    server: str
    method: str
    params: dict[str, Any]
    wants_progress: bool


class ListOffers(Struct, tag=True):
    """Asks the owner what the thread's MCP servers offer."""

    only: str | None


class ListCommands(Struct, tag=True):
    """Asks the owner for the thread's background commands."""


class StopCommands(Struct, tag=True):
    """Asks the owner to stop the thread's background commands, or only one."""

    only: str | None


class ClientAnswer(Struct, tag=True):
    """Gives the owner the result of a call of a client's tool."""

    item_id: str
    result: ClientResult | None
    """None if the client has left."""


class Amend(Struct, tag=True):
    """Asks the owner to rename or archive the thread."""

    command: c.Rename | c.Archive


class Delete(Struct, tag=True):
    """Asks the owner to delete the thread."""

    receipt: e.Mutated | None


ThreadRequest = (
    Submit | Start | Change | Abandon | AwaitClosing | Forward | ListOffers | ClientAnswer | ListCommands | StopCommands
)
Request = ThreadRequest | Amend | Delete


def item_of(request: ThreadRequest) -> str | None:
    """The id of the item that a request adds, which a thread takes only once."""
    match request:
        case Start(start=start):
            return start.message.id
        case Submit(command=c.Steer(message=message) | c.StartReview(message=message)):
            return message.id
        case Submit(command=c.StartCommand(item=item)):
            return item.id
    return None


class Interest(Struct, frozen=True):
    """What a node that mirrors a thread has, for its owner to know."""

    round: int
    """Counts the times that the mirror has begun to follow. A new number asks the owner to begin afresh."""
    viewers: int
    runs_tools: bool
    priority: int = field(name="merit")
    """How well that node could run the thread itself."""
    reaches_person: bool = False


class Failure(Struct):
    """An error on its way to another node. Its kind is the name of its class."""

    kind: str
    message: str
    reason: str = ""
    code: int = 0
    data: Any = None

    @classmethod
    def of(cls, error: errors.MoorageError | RpcError) -> "Failure":
        if isinstance(error, RpcError):
            return cls("RpcError", error.message, code=error.code, data=error.data)
        if isinstance(error, errors.ConflictError):
            return cls("ConflictError", str(error), error.reason, data=error.facts)
        known = next(each for each in type(error).__mro__ if each.__module__ == errors.__name__)
        return cls(known.__name__, str(error))

    def error(self) -> Exception:
        if self.kind == "RpcError":
            return RpcError(self.code, self.message, self.data)
        if self.kind == "ConflictError":
            return errors.ConflictError(self.reason, self.message, self.data)
        kind: type[Exception] = getattr(errors, self.kind, errors.MoorageError)
        return kind(self.message)


class Reply(Struct, tag=True):
    """The result of a Call, or its failure."""

    call_id: int
    result: Raw = Raw(b"null")
    failure: Failure | None = None


class Committed(Struct, tag=True):
    """The log has come this far. Its records are read from the store."""

    seq: int


class Due(Struct, tag=True):
    """A client of the mirror's is to run this call."""

    item_id: str


class Follow(Struct, tag=True):
    """From a mirror to the owner: begins, changes or ends following a thread."""

    thread_id: str
    interest: Interest | None
    """None when the node has unloaded its mirror."""


class Call(Struct, tag=True):
    """A request that wants a Reply. It may be sent again after a gap, and is carried out once."""

    id: int
    thread_id: str
    order: Raw
    """A Request, which is read apart so that one of a later version gets an answer."""


class Cancel(Struct, tag=True):
    """Nobody waits for that call any more."""

    call_id: int


class CallProgress(Struct, tag=True):
    """Progress of a Forward that is under way."""

    call_id: int
    message: str


class Updates(Struct, tag=True):
    """From an owner to a mirror. A reply travels with them, so that it finds the state that it speaks of."""

    thread_id: str
    round: int
    entries: list[Committed | Due | Reply | e.Signal]
    viewers: int
    """On all nodes but that one."""
    is_first: bool = False
    is_last: bool = False
    """The sender does not own the thread, or no longer."""
    is_closed: bool = False
    """The thread has been archived or deleted."""


class Hello(Struct, tag=True):
    """The sender has just connected, and may have missed messages."""


class Statuses(Struct, tag=True):
    """The statuses of threads that the sender owns, or has ceased to own."""

    statuses: dict[str, e.Status]
    read: list[str] = []
    """The threads whose marks the sender has cleared."""
    watched: tuple[list[str], list[str]] | None = None
    """All that the sender's clients look at, and all that they await of other nodes, if either has changed."""


class Amended(Struct, tag=True):
    """A thread has been renamed or archived, or with no change, deleted."""

    thread_id: str
    change: c.Rename | c.Archive | None


class Moved(Struct, tag=True):
    """The thread has a new owner, or none."""

    thread_id: str
    heir: str | None = None
    """The node for which it was given up."""


class Wanted(Struct, tag=True):
    """The sender has a use for this thread, but cannot run it."""

    thread_id: str
    cwd: str


class Coming(Struct, tag=True):
    """The answer to Wanted: the sender will take the thread, once it has taken those before it."""

    thread_id: str


Message = Follow | Call | Cancel | CallProgress | Updates | Hello | Statuses | Amended | Moved | Wanted | Coming
