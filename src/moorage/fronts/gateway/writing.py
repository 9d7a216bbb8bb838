"""Holds what moorage writes for a viewer, such as an undo or a worktree, to the sandbox of the viewer's link."""

from collections.abc import Iterable

from moorage.domain.errors import ConflictError
from moorage.domain.permissions import confines
from moorage.domain.settings import Sandbox
from moorage.fronts.gateway.connection import GatewayConnection
from moorage.fronts.gateway.offered import bounds_of, is_read_only, sets_sandbox
from moorage.host.writable_paths import first_unwritable
from moorage.wire.codec import valid_text


def link_sandbox(connection: GatewayConnection, cwd: str, deed: str) -> Sandbox | None:
    """Gives the sandbox that the link sets, if any. Raises ConflictError if the viewer may write nothing."""
    link, config = connection.client, connection.host.config(connection.client)
    bounds = bounds_of(config, link, cwd)
    if is_read_only(bounds):
        why = f"This tab cannot {deed}, since it is held to read-only by {bounds.origin}. Use the terminal."
        raise ConflictError("permission_denied", valid_text(why))
    sandbox = config.moved(config.defaults, cwd).sandbox
    return sandbox if sets_sandbox(config, link) and confines(sandbox) else None


def allowed_worktree(connection: GatewayConnection, cwd: str, wanted: bool | str | None) -> bool | str | None:
    """Refuses a worktree to a viewer that may write nothing, and gives it none by default."""
    if wanted is None and is_read_only(bounds_of(connection.host.config(connection.client), connection.client, cwd)):
        return False
    if wanted:
        link_sandbox(connection, cwd, "make a worktree")
    return wanted


def check_files(connection: GatewayConnection, sandbox: Sandbox, root: str, names: Iterable[str]) -> None:
    """Raises ConflictError unless a thread in `root` could write all these files, named from there on. It blocks."""
    link, home = connection.client, connection.host.home_directory
    if name := first_unwritable(sandbox, root, names, link, home):
        why = f"The sandbox of this tab's link does not let it write {name!r}. Use the terminal, or another link."
        raise ConflictError("permission_denied", why)
