"""The gateway's methods for showing and undoing a session's changes to files."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict

from moorage.domain.undo import UndoRequest
from moorage.fronts.gateway.connection import GatewayConnection, Method
from moorage.wire import gateway as wire

_Number = Annotated[int, Meta(ge=1)]


class Diff(wire.SessionRef):
    turn: _Number | None = None
    paths: list[str] | None = None


class Undo(wire.SessionRef):
    from_turn: _Number | None = None
    paths: list[str] | None = None
    redo: bool = False
    rewind: bool = False
    plan: wire.Id | None = None


async def diff(connection: GatewayConnection, params: Diff) -> object:
    return _in_snake_case(await connection.host.undoer.diff(params.session_id, params.turn, params.paths))


async def undo(connection: GatewayConnection, params: Undo) -> object:
    request = UndoRequest(params.from_turn, params.paths, params.redo, params.rewind, params.plan)
    return _in_snake_case(await connection.host.undoer.undo(connection.client, params.session_id, request))


METHODS: dict[str, Method] = {"session.changes": (Diff, diff), "session.undo": (Undo, undo)}


def _in_snake_case(value: Any) -> Any:
    if isinstance(value, Struct):
        return {name: _in_snake_case(each) for name, each in asdict(value).items()}
    return [*map(_in_snake_case, value)] if isinstance(value, list) else value
