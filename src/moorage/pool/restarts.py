"""Adding a note to a failed call if its server has been restarted since the caller's earlier calls."""

from collections.abc import Callable
from contextlib import suppress

from msgspec import Raw, Struct

from moorage.domain.errors import ServerError
from moorage.pool.server.connection import Connection
from moorage.pool.server.exchange import RefusedError
from moorage.wire.codec import decode, decode_any, encode
from moorage.wire.jsonrpc import RpcError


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

    def annotated(self, result: Raw) -> Raw:
        """Returns a tool's result, with the note if it reports a failure."""
        if not self._is_replaced:
            return result
        with suppress(ValueError):  # whoever reads the result reports that
            if decode(result, _Outcome).is_error is not True:
                self._is_replaced = not self._is_told
                return result
            members = decode(result, dict[str, Raw])
            if isinstance(content := decode_any(members.get("content", b"[]")), list):
                self._is_told = True
                return Raw(encode(members | {"content": [*content, {"type": "text", "text": self.note}]}))
        return result

    def explained(self, error: ServerError) -> ServerError:
        """Returns a call's error, with the note if the process was replaced."""
        if not self._is_replaced:
            return error
        self._is_told, message = True, f"{error}\n{self.note}"
        if not isinstance(error, RefusedError):
            return ServerError(message)
        first = error.original
        return RefusedError(message, first and RpcError(first.code, f"{first.message}\n{self.note}", first.data))
