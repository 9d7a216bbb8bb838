"""What nodes say to each other. Two versions meet in a rolling upgrade, so add fields with defaults, and rename none.

No message holds a client's environment or an editor's servers.
"""

from typing import Any

from msgspec import Raw, Struct

from moorage.domain import commands as c
from moorage.domain import errors
from moorage.domain import events as e
from moorage.domain.items import ClientResult
from moorage.domain.settings import SettingsChange
from moorage.wire.jsonrpc import RpcError


class Submit(Struct, tag=True):
    command: c.Command


class Start(Struct, tag=True):
    start: c.StartTurn
    change: SettingsChange
    client_cwd: str


class Change(Struct, tag=True):
    change: SettingsChange
    client_cwd: str


class Abandon(Struct, tag=True):
    turn_id: str


class AwaitClosing(Struct, tag=True):
    pass


class Forward(Struct, tag=True):
    server: str
    method: str
    params: dict[str, Any]
    wants_progress: bool


class ListOffers(Struct, tag=True):
    only: str | None


class ClientAnswer(Struct, tag=True):
    item_id: str
    result: ClientResult | None
    """None if the client has left."""


class Amend(Struct, tag=True):
    command: c.Rename | c.Archive


class Delete(Struct, tag=True):
    receipt: e.Mutated | None


ThreadRequest = Submit | Start | Change | Abandon | AwaitClosing | Forward | ListOffers | ClientAnswer
Request = ThreadRequest | Amend | Delete


class Interest(Struct, frozen=True):
    """What a node that mirrors a thread has, for its owner to know."""

    round: int
    """A new one asks the owner to begin afresh."""
    viewers: int
    runs_tools: bool
    merit: int
    """How well it could run the thread itself."""


class Failure(Struct):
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
    thread_id: str
    interest: Interest | None
    """None when the node has unloaded its mirror."""


class Call(Struct, tag=True):
    """A node may send it again after a gap, and it is carried out once."""

    id: int
    thread_id: str
    order: Raw
    """An Order, read apart so that one of a later version gets an answer."""


class Cancel(Struct, tag=True):
    """Nobody waits for that call any more."""

    call_id: int


class CallProgress(Struct, tag=True):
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
    statuses: dict[str, e.Status]


class Amended(Struct, tag=True):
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
