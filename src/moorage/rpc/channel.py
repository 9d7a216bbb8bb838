"""What a front needs of its connection to a client."""

from typing import Protocol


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
