"""The gateway's methods for showing and undoing a session's changes to files."""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from moorage.config.load import Config
from moorage.config.project import project_root
from moorage.domain.errors import ConflictError
from moorage.domain.state import ThreadState
from moorage.domain.undo import Remark, ThreadDiff, UndoRequest
from moorage.fronts.gateway.connection import GatewayConnection, Method
from moorage.fronts.gateway.writing import check_files, link_sandbox
from moorage.host.denied_paths import not_denied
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
    found = await connection.host.undoer.diff(params.session_id, params.turn, params.paths)
    state, _ = await connection.host.read_thread(params.session_id)
    config = connection.host.config(connection.client)
    return _in_snake_case(await asyncio.to_thread(_without_denied, found, state, config, connection.client.env))


async def undo(connection: GatewayConnection, params: Undo) -> object:
    request = UndoRequest(params.from_turn, params.paths, params.redo, params.rewind, params.plan)
    cwd = (await connection.host.read_thread(params.session_id))[0].settings.cwd
    if sandbox := link_sandbox(connection, cwd, "undo changes"):
        shown = await connection.host.undoer.undo(connection.client, params.session_id, replace(request, plan=None))
        root = await asyncio.to_thread(lambda: str(project_root(Path(cwd).resolve())))
        await asyncio.to_thread(check_files, connection, sandbox, root, [_unquoted(each.path) for each in shown.files])
        if request.plan not in (None, shown.plan):  # or files that were not checked could be written
            raise ConflictError("stale_plan", "The files have changed since the undo was shown. Nothing was changed.")
    return _in_snake_case(await connection.host.undoer.undo(connection.client, params.session_id, request))


METHODS: dict[str, Method] = {"session.changes": (Diff, diff), "session.undo": (Undo, undo)}


def _without_denied(found: ThreadDiff, state: ThreadState, config: Config, env: Mapping[str, str]) -> ThreadDiff:
    """Leaves out the files that a thread of the link could not read, in a worktree or in its main checkout."""
    places = {found.root: state.settings.cwd}
    if worktree := state.worktree:
        places[worktree.project] = state.settings.cwd.replace(worktree.path, worktree.project, 1)
    denied: set[str] = set()
    for root, cwd in places.items():
        may_read = not_denied([config.moved(config.defaults, cwd)], root, env)
        denied |= {each.path for each in found.files if not may_read(os.path.join(root, _unquoted(each.path)))}
    remarks = [Remark(path, "the permissions of this tab's link deny it") for path in sorted(denied)]
    shown = [each for each in found.files if each.path not in denied]
    return replace(found, files=shown, left_out=[*found.left_out, *remarks])


def _in_snake_case(value: Any) -> Any:
    if isinstance(value, Struct):
        return {name: _in_snake_case(each) for name, each in asdict(value).items()}
    return [*map(_in_snake_case, value)] if isinstance(value, list) else value


def _unquoted(name: str) -> str:
    if not name.startswith('"'):
        return name
    return os.fsdecode(name[1:-1].encode().decode("unicode_escape").encode("latin-1"))
