"""Adding a note to a failed call if its server has been restarted since the caller's earlier calls."""

from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from moorage.domain.errors import ServerError
from moorage.pool.server.connection import Connection
from moorage.pool.server.exchange import RefusedError
from moorage.rpc import heavy
from moorage.wire.bulk import RawJson
from moorage.wire.codec import decode
from moorage.wire.jsonrpc import RpcError
from moorage.wire.mcp import with_text


class _Outcome(Struct, rename="camel"):
    is_error: object = None


class Restarts:
    """What one holder's calls to one server have met.

    Any server may keep something from a call, whatever its annotations say. So after a change of process each failure
    carries the note, until the holder has been told and a later call has succeeded.
    """

    def __init__(self, server: str) -> None:
        self.note = f"MCP server '{server}' has been restarted, so what earlier calls left in its memory is gone."
        self.earlier_use: Callable[[], int | None] = lambda: None
        """Gives the time by which the holder had called the server before it had this lease, if it had."""
        self._run: str | None = None
        self._is_replaced = self._is_told = False

    def note_call(self, connection: Connection) -> None:
        if self._run != connection.id:
            used_ms = 0 if self._run else self.earlier_use()
            self._is_replaced = used_ms is not None and used_ms < connection.started_ms
            self._run, self._is_told = connection.id, False

    async def annotated(self, result: RawJson) -> RawJson:
        """Returns a tool's result, with the note if it reports a failure."""
        if not self._is_replaced:
            return result
        with suppress(ValueError):  # whoever reads the result reports that
            if decode(result, _Outcome).is_error is not True:
                self._is_replaced = not self._is_told
                return result
            if noted := await self.noted(result):
                self._is_told = True
                return noted
        return result

    async def noted(self, result: RawJson) -> RawJson | None:
        """Returns a tool's result with the note, or None if its content is no list. Raises ValueError."""
        return await heavy.rewritten(with_text, result, self.note)

    def explained(self, error: ServerError) -> ServerError:
        """Returns a call's error, with the note if the process was replaced."""
        if not self._is_replaced:
            return error
        self._is_told, message = True, f"{error}\n{self.note}"
        if not isinstance(error, RefusedError):
            return ServerError(message)
        first = error.original
        return RefusedError(message, first and RpcError(first.code, f"{first.message}\n{self.note}", first.data))
