"""What the turn loop needs of a tool.

A call has two halves. `Tool.prepare` checks the arguments and says what the call would do, with no effect. The loop
then commits the item, has the gate obtain any approval, and only then runs the call. No tool asks for itself.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypedDict, TypeVar

import msgspec

from moorage.domain.errors import InvalidInputError
from moorage.domain.events import Approval
from moorage.domain.items import ReplyPart, ToolItem
from moorage.providers.base import ToolSpec
from moorage.tools.approval import Ruling

T = TypeVar("T")
Arguments = dict[str, Any]


class Origin(TypedDict):
    """The fields that every kind of call takes from the model's request."""

    id: str
    name: str
    arguments: str
    echo: str | None
    joins_previous: bool
    part: ReplyPart | None


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    """The approval that a call needs before it may run."""

    ruling: Ruling
    """ASK, or REFUSE if the policy lets nobody be asked. An earlier approval covers either, but not FORBID."""
    question: Approval
    refusal: str
    """Why the call needs approval, as a clause for the model."""
    line: str | None = None
    """The command line, if a rule may allow it."""
    is_confined: bool = False
    """Whether the turn's sandbox still holds for the call once it is approved."""
    prefixes: Sequence[tuple[str, ...]] = ()
    """What "always allow" stores, if that is not what the line itself would give."""
    lasting: str | None = None
    """A sentence for the user on what a lasting answer would cover, which follows the question's reason."""
    do_without: Callable[[], None] | None = None
    """Makes the call do without what it asks for. If nobody can be asked, it then runs and is not refused."""
    is_insisted_on: bool = False
    """A hook wants the user to be asked, whatever was allowed before."""


@dataclass(frozen=True, slots=True)
class Invocation:
    """One call of a tool, prepared and not yet run."""

    item: ToolItem
    """The call as it is committed before it runs."""
    run: Callable[[], Awaitable[ToolItem]]
    """Runs the call and returns the finished item, which also reports the tool's own failures."""
    approval: ApprovalRequest | None = None
    is_barred: bool = False
    """Plan mode has declined it, so nobody is to be asked about it."""

    @classmethod
    def of_failure(cls, item: ToolItem, failed: ToolItem) -> "Invocation":
        """A call that is known to fail, which clients are still shown as started and then as failed."""
        return cls(item, lambda: asyncio.sleep(0, failed))

    @classmethod
    def barred_by_plan(cls, item: ToolItem, why: str) -> "Invocation":
        """A call that plan mode declines. It has nothing to run, so no approval, rule or hook can let it through."""
        output = f"Not run: this thread is in plan mode, and {why}. Go on by reading, and put changes into the plan."
        declined = msgspec.structs.replace(item, status="declined", output=output)
        return cls(item, lambda: asyncio.sleep(0, declined), is_barred=True)


class Tool(Protocol):
    """Something that the model can call."""

    @property
    def spec(self) -> ToolSpec: ...

    @property
    def is_offered(self) -> bool:
        """Whether the model is told of the tool. Some are accepted only because models have learnt them elsewhere."""

    def only_reads(self, arguments: Arguments) -> bool:
        """Whether this call changes nothing, so that it may run beside others."""

    async def prepare(self, origin: Origin, arguments: Arguments) -> Invocation:
        """Works out what the call would do. Raises InvalidInputError for arguments that the model should correct."""


def typed(arguments: Arguments, shape: type[T]) -> T:
    """Converts arguments leniently, since models write null for what they leave out, and numbers in quotes."""
    try:
        return msgspec.convert({k: v for k, v in arguments.items() if v is not None}, shape, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInputError(str(error)) from None


def schema(required: list[str], **properties: dict[str, Any]) -> dict[str, Any]:
    """The JSON Schema of a tool's arguments."""
    return {"type": "object", "properties": properties, "required": required}


def field(kind: str, description: str, **more: Any) -> dict[str, Any]:
    """The JSON Schema of one argument."""
    return {"type": kind, "description": description, **more}
