"""A turn's view of its thread."""

from collections.abc import Awaitable
from typing import Protocol

from moorage.domain.commands import Command
from moorage.domain.events import Event, Signal
from moorage.domain.state import ThreadState


class ThreadLog(Protocol):
    @property
    def state(self) -> ThreadState: ...

    def submit(self, command: Command) -> Awaitable[list[Event]]:
        """The events, once they are committed."""

    def publish(self, signal: Signal) -> None: ...
