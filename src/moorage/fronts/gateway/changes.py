"""The gateway's methods for showing and undoing a session's changes to files."""

import asyncio
import os
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from moorage.config.project import project_root
from moorage.domain.errors import ConflictError
from moorage.domain.undo import UndoRequest
from moorage.fronts.gateway.connection import GatewayConnection, Method
from moorage.fronts.gateway.writing import check_files, link_sandbox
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
    cwd = (await connection.host.read_thread(params.session_id))[0].settings.cwd
    if sandbox := link_sandbox(connection, cwd, "undo changes"):
        shown = await connection.host.undoer.undo(connection.client, params.session_id, replace(request, plan=None))
        root = await asyncio.to_thread(lambda: str(project_root(Path(cwd).resolve())))
        await check_files(connection, sandbox, root, [_unquoted(each.path) for each in shown.files])
        if request.plan not in (None, shown.plan):  # or files that were not checked could be written
            raise ConflictError("stale_plan", "The files have changed since the undo was shown. Nothing was changed.")
    return _in_snake_case(await connection.host.undoer.undo(connection.client, params.session_id, request))


METHODS: dict[str, Method] = {"session.changes": (Diff, diff), "session.undo": (Undo, undo)}


def _in_snake_case(value: Any) -> Any:
    if isinstance(value, Struct):
        return {name: _in_snake_case(each) for name, each in asdict(value).items()}
    return [*map(_in_snake_case, value)] if isinstance(value, list) else value


def _unquoted(name: str) -> str:
    if not name.startswith('"'):
        return name
    return os.fsdecode(name[1:-1].encode().decode("unicode_escape").encode("latin-1"))
