"""What a front needs of its connection to a client."""

from collections.abc import Iterator
from typing import Protocol


class LongJson:
    """JSON that is too long to hold in memory or to copy, and is sent piece by piece."""

    def __init__(self, size: int, pieces: Iterator[bytes | memoryview], *, is_held: bool = False) -> None:
        """The pieces of one that `is_held` are in memory already, so they count as output that is yet to be read."""
        self.size, self.pieces, self.is_held = size, pieces, is_held

    @classmethod
    def held(cls, pieces: list[memoryview]) -> "LongJson":
        return cls(sum(map(len, pieces)), iter(pieces), is_held=True)


class Outlet(Protocol):
    """Carries frames to a client. Sending never waits."""

    def send(self, frame: bytes) -> None: ...

    async def drained(self) -> None:
        """Returns when the client has read enough for more to be sent, or has gone."""


class Channel(Outlet, Protocol):
    """An outlet whose client may sit behind a relay, which keeps frames across a restart of the daemon."""

    def keep(self, key: str, frame: bytes | None) -> None:
        """Has the relay hold `frame`, to send it to the next daemon if this one goes. None drops it."""

    def keep_with_next(self, key: str, frame: bytes) -> None:
        """Has the relay hold `frame` as `keep` does, but only once the next frame has reached the client."""


class LongChannel(Channel, Protocol):
    """A channel that can also carry a frame of which only a piece is in memory at a time."""

    def send_long(self, frame: LongJson) -> None: ...
