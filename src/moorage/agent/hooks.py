"""The points in a turn at which hooks run, as the loop sees them."""

from collections.abc import Sequence

from moorage.tools.base import Arguments, Invocation, Origin, Tool


class TurnHooks:
    """A turn with no hooks. `host/thread/hooks.py` has the one with them, which most threads never import."""

    async def may_step(self) -> bool:
        """Runs the hooks for the session's start and for new prompts. Returns False if the model is not to be asked."""
        return True

    async def prepare(self, tool: Tool, origin: Origin, arguments: Arguments) -> Invocation:
        """Prepares a call with its hooks around it. Raises InvalidInputError if it is wrong or blocked."""
        return await tool.prepare(origin, arguments)

    async def may_end(self, said: Sequence[object]) -> bool:
        """Runs the hooks for a last reply. Returns False if one has given the model more to do."""
        return True

    async def before_compaction(self, focus: str | None) -> None:
        """Raises TurnCancelledError if a hook is against it."""

    async def after_compaction(self, summary: str) -> None:
        """Runs the hooks for a compaction that has been committed."""
