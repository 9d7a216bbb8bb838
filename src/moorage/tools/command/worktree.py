"""What happens around each command in a thread's worktree: its branch and index pass into and out of the sandbox."""

import asyncio
import logging
from collections.abc import Mapping

from moorage.process.child import Child
from moorage.process.git import GitError
from moorage.sandbox.worktree.exchange import exchange, exchanged
from moorage.sandbox.worktree.layout import Worktree

log = logging.getLogger(__name__)


async def catch_up(worktree: Worktree, env: Mapping[str, str]) -> None:
    """Makes an exchange. What comes of it is told with the next `news_of`."""
    await asyncio.to_thread(_quietly, worktree, env)


def catch_up_after(child: Child, worktree: Worktree, env: Mapping[str, str]) -> None:
    """Makes an exchange when a command ends that no call waits for. The loop's executor owns that work."""
    loop = asyncio.get_running_loop()
    for stage in (child.exited, child.gone):
        stage.add_done_callback(lambda _: loop.run_in_executor(None, _quietly, worktree, env))


async def news_of(worktree: Worktree, env: Mapping[str, str]) -> str:
    """Makes an exchange, and returns the lines for the model on all that it has not been told."""

    def take() -> list[str]:
        with exchanged(worktree, env) as done:
            return done.take_notes()

    try:
        notes = await asyncio.to_thread(take)
    except GitError as error:
        notes = [f"What git did here has not reached the project's repository, and is tried again later. {error}"]
    return "".join(f"\n[moorage: {note}]" for note in notes)


def _quietly(worktree: Worktree, env: Mapping[str, str]) -> None:
    try:
        exchange(worktree, env)
    except GitError as error:
        log.warning("%s", error)
