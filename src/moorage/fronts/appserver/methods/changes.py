"""The app-server's methods for showing and undoing a thread's changes to files."""

from typing import Annotated

from msgspec import Meta

from moorage.domain.undo import ThreadDiff, UndoPlan, UndoRequest
from moorage.fronts.appserver.connection import AppServerConnection, Method
from moorage.fronts.appserver.parse import params as parse
from moorage.wire import appserver as wire

_Number = Annotated[int, Meta(ge=1)]


class Diff(wire.ThreadRef):
    turn: _Number | None = None
    paths: list[str] | None = None
    exact: bool = False


class Undo(wire.ThreadRef):
    from_turn: _Number | None = None
    paths: list[str] | None = None
    redo: bool = False
    rewind: bool = False
    plan: wire.Id | None = None


async def diff(connection: AppServerConnection, params: Diff) -> ThreadDiff:
    thread_id = parse.thread_id(params.thread_id)
    return await connection.host.undoer.diff(thread_id, params.turn, params.paths, is_exact=params.exact)


async def undo(connection: AppServerConnection, params: Undo) -> UndoPlan:
    request = UndoRequest(params.from_turn, params.paths, params.redo, params.rewind, params.plan)
    return await connection.host.undoer.undo(connection.client, parse.thread_id(params.thread_id), request)


METHODS: dict[str, Method] = {"moorage/changes/diff": (Diff, diff), "moorage/changes/undo": (Undo, undo)}
