"""The table `[agents]`: whether the model may start sub-agents, and how many."""

from typing import NamedTuple

from moorage.config.table import Table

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


def read_agents(root: Table) -> AgentSettings:
    table = root.table("agents")
    is_on = table.flag("enabled", True) and root.table("features").flag("multi_agent", True)
    limits = [key for key in ("max_threads", "max_concurrent_threads_per_session") if key in table]
    return AgentSettings(
        max(1, int(min((table.number(key, 6, zero_allowed=False) for key in limits), default=6))),
        int(table.number("max_depth", 1, most=_DEEPEST)) if is_on else 0,
        table.text("default_subagent_model"),
        table.text("default_subagent_reasoning_effort"),
        table,
    )
