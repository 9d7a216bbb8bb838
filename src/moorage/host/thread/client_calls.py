"""Calls of the tools that a client has declared. Each goes to one viewer only, since it may have effects."""

import asyncio

from moorage.domain.errors import InvalidInputError
from moorage.domain.items import ClientResult
from moorage.host.thread.viewer import Viewer
from moorage.runtime.tasks import settle

ANSWER_SECONDS = 3600
_LEFT = "The client left before it answered"


class ClientCalls:
    """Gives each call of a client's tool to one of the viewers that can run it, and holds its result."""

    def __init__(self) -> None:
        self._runners: list[Viewer] = []
        self._pending: dict[str, tuple[Viewer, asyncio.Future[ClientResult]]] = {}

    @property
    def has_runners(self) -> bool:
        return bool(self._runners)

    def has(self, viewer: Viewer) -> bool:
        return viewer in self._runners

    def volunteer(self, viewer: Viewer, *, goes_first: bool) -> None:
        self._runners.insert(0 if goes_first else len(self._runners), viewer)

    def withdraw(self, viewer: Viewer) -> None:
        self._runners = [each for each in self._runners if each is not viewer]
        for runner, result in self._pending.values():
            if runner is viewer:
                settle(result, _unknown(_LEFT))

    def assign(self, item_id: str) -> asyncio.Future[ClientResult] | None:
        """Gives a call to the first volunteer. This happens as it is committed, before any viewer shows it."""
        if not self._runners:
            return None
        self._pending[item_id] = self._runners[0], asyncio.get_running_loop().create_future()
        return self._pending[item_id][1]

    def answer(self, item_id: str, result: ClientResult | None) -> None:
        """Takes the result from a client of another node, or None if that client has left."""
        if item_id in self._pending:
            settle(self._pending[item_id][1], result or _unknown(_LEFT))

    def due_from(self, viewer: Viewer, item_id: str) -> asyncio.Future[ClientResult] | None:
        """The future for a call's result, if this viewer is the one to run the call."""
        runner, result = self._pending.get(item_id, (None, None))
        return result if runner is viewer else None

    async def result(self, item_id: str) -> ClientResult:
        """Waits for a call's result. Raises InvalidInputError if none comes."""
        if item_id not in self._pending:
            raise InvalidInputError("Not run: this tool belongs to a client, and none that can run it is connected.")
        try:
            return await asyncio.wait_for(self._pending[item_id][1], ANSWER_SECONDS)
        except TimeoutError:
            raise _unknown(f"The client did not answer in {ANSWER_SECONDS} s") from None

    def forget(self, item_id: str) -> None:
        if entry := self._pending.pop(item_id, None):
            entry[1].cancel()


def _unknown(why: str) -> InvalidInputError:
    return InvalidInputError(f"{why}, so the call may or may not have taken effect.")
