"""The table `[agents]`: whether the model may start sub-agents, and how many."""

from collections.abc import Iterable
from typing import NamedTuple

from moorage.config.table import Table
from moorage.domain.errors import ConfigError

_DEEPEST = 8


class AgentSettings(NamedTuple):
    """What `[agents]` says."""

    max_threads: int
    """How many children of one parent run at once."""
    max_depth: int
    """How many generations may be below a thread of the user's. It is 0 if sub-agents are turned off."""
    model: str | None
    effort: str | None
    table: Table
    """For the roles, which are read only when a turn needs them."""

    def tightened(self, files: Iterable[Table]) -> "AgentSettings":
        """Lowers the limits to a project's. A fault in those turns sub-agents off, and is named with the roles'."""
        threads, depth = self.max_threads, self.max_depth
        for file in files:
            try:
                lower = read_agents(file, threads, depth)
            except ConfigError:
                return self._replace(max_depth=0)
            threads, depth = min(threads, lower.max_threads), min(depth, lower.max_depth)
        return self._replace(max_threads=threads, max_depth=depth)


def read_agents(root: Table, threads: int = 6, depth: int = 1) -> AgentSettings:
    """Reads the table, with `threads` and `depth` for what it leaves out. Raises ConfigError."""
    table = root.table("agents")
    is_on = table.flag("enabled", True) and root.table("features").flag("multi_agent", True)
    limits = [key for key in ("max_threads", "max_concurrent_threads_per_session") if key in table]
    return AgentSettings(
        max(1, int(min((table.number(key, threads, zero_allowed=False) for key in limits), default=threads))),
        int(table.number("max_depth", depth, most=_DEEPEST)) if is_on else 0,
        table.text("default_subagent_model"),
        table.text("default_subagent_reasoning_effort"),
        table,
    )
