"""Archiving and deleting a thread's children together with it."""

from contextlib import suppress

from moorage.domain.commands import Archive
from moorage.domain.errors import NotFoundError
from moorage.domain.settings import ClientContext
from moorage.host.host import Host, Query

_PAGE = 1000


async def child_ids(host: Host, parent_id: str, *kinds: bool) -> list[str]:
    """Lists a thread's stored children. `kinds` has True for those in the archive, and False for the others."""
    found: list[str] = []
    for archived in kinds:
        after = None
        while page := await host.list_threads(
            Query(limit=_PAGE, after=after, parent_ids=[parent_id], archived=archived)
        ):
            found += [summary.id for summary, _ in page]
            after = page[-1][0].created_ms, page[-1][0].id
    return found


async def archive_children(host: Host, client: ClientContext, parent_id: str, *, is_archived: bool) -> list[str]:
    """Moves the children after their parent. Returns what the user should be told of their own worktrees."""
    notes = []
    for child_id in await child_ids(host, parent_id, not is_archived):
        with suppress(NotFoundError):
            state, _ = await host.amend(child_id, Archive(is_archived))
            note = await host.follow_archive(client, state)
            notes += [note] if note and state.worktree != await host.worktree_of(parent_id) else []
    return notes


async def delete_children(host: Host, parent_id: str) -> list[str]:
    """Deletes the children before their parent, so that a crash leaves none without one. Returns notes likewise."""
    notes = []
    unstored = [each.id for each in host.loaded_children(parent_id) if each.state.is_ephemeral]
    for child_id in (*unstored, *await child_ids(host, parent_id, False, True)):
        is_shared = await host.worktree_of(child_id) == await host.worktree_of(parent_id)
        with suppress(NotFoundError):
            note = await host.delete_thread(child_id)
            notes += [note] if note and not is_shared else []
    return notes
