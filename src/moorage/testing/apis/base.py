"""What the scripted model needs to know of an API."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from moorage.testing.script import Step

Json = dict[str, Any]


class Point(Enum):
    """Places in a stream, given among its events."""

    BREAK = auto()
    """Where an attempt that is to fail does so, if it has not yet."""
    HOLD = auto()
    """Where a step with `hold` waits to be released."""


class PlannedReply(NamedTuple):
    """One reply to be played: a step of a script, and what the request adds to it."""

    name: str
    step: Step
    model: str
    input_tokens: int

    def calls(self) -> Iterator[tuple[str, str, str]]:
        """Yields the id, tool and arguments of each call."""
        for index, (tool, arguments) in enumerate(self.step.get("calls", ())):
            yield f"call_{self.name}" + (f"-{index}" if index else ""), tool, arguments


class Api(Protocol):
    """One model API, as the scripted model reads its requests and writes its replies."""

    def conversation(self, body: Json) -> Iterator[str | None]:
        """Reads a request's history, in the form that `next_step` takes."""

    def events(self, reply: PlannedReply) -> Iterator[Json | str | Point]: ...

    def overloaded(self) -> Json:
        """Returns the event with which a stream says that the model is overloaded."""

    def error(self, status: int, message: str) -> Json: ...

    def too_long(self, tokens: int, limit: int) -> Json: ...


def texts(content: Any) -> list[str]:
    return [content] if isinstance(content, str) else [part["text"] for part in content if "text" in part]


def halves(text: str) -> tuple[str, str]:
    return text[: len(text) // 2], text[len(text) // 2 :]


def openai_error(message: str, kind: str, code: str | None = None) -> Json:
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}
