"""A turn's view of its thread."""

from collections.abc import Awaitable
from typing import Protocol

from moorage.domain.commands import Command
from moorage.domain.events import Event, Signal
from moorage.domain.state import ThreadState


class ThreadLog(Protocol):
    """What the loop needs of a thread's journal."""

    @property
    def state(self) -> ThreadState: ...

    def submit(self, command: Command) -> Awaitable[list[Event]]:
        """Carries out a command, and gives its events once they are committed."""

    def publish(self, signal: Signal) -> None: ...
