"""Holds what moorage writes for a viewer, in an undo or a landing, to the sandbox that the viewer's link sets."""

import asyncio
from collections.abc import Iterable

from moorage.domain.errors import ConflictError
from moorage.domain.permissions import confines
from moorage.domain.settings import Sandbox
from moorage.fronts.gateway.connection import GatewayConnection
from moorage.fronts.gateway.offered import bounds_of, sets_sandbox
from moorage.host.writable_paths import first_unwritable
from moorage.wire.codec import valid_text


def link_sandbox(connection: GatewayConnection, cwd: str, deed: str) -> Sandbox | None:
    """Gives the sandbox that the link sets, if any. Raises ConflictError if the viewer may write nothing."""
    link, config = connection.client, connection.host.config(connection.client)
    bounds = bounds_of(config, link, cwd)
    if bounds.sandbox_modes[-1] == "read-only":
        why = f"This tab cannot {deed}, since it is held to read-only by {bounds.origin}. Use the terminal."
        raise ConflictError("permission_denied", valid_text(why))
    sandbox = config.moved(config.defaults, cwd).sandbox
    return sandbox if sets_sandbox(config, link) and confines(sandbox) else None


async def check_files(connection: GatewayConnection, sandbox: Sandbox, root: str, names: Iterable[str]) -> None:
    """Raises ConflictError unless a thread in `root` could write all these files, whose names begin there."""
    link, home = connection.client, connection.host.home_directory
    if name := await asyncio.to_thread(first_unwritable, sandbox, root, names, link, home):
        why = f"The sandbox of this tab's link does not let it write {name!r}. Use the terminal, or another link."
        raise ConflictError("permission_denied", why)
