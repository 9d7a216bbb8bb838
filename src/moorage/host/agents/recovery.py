"""Finding out whether a spawn_agent that a crash has cut short had started its child."""

from moorage.domain.items import AgentCall, PatchOutcome
from moorage.domain.state import ThreadState
from moorage.host.thread import stored
from moorage.store.base import Store
from moorage.tools.builtin.agents import spawned


async def spawn_outcomes(store: Store, state: ThreadState) -> dict[str, PatchOutcome]:
    """Gives what the model is told of each open spawn, so that it has no reason to start the same child again."""
    outcomes = {}
    for call in state.open_items.values():
        if isinstance(call, AgentCall) and call.action == "spawn":
            created = await stored.creation(store, call.receivers[0])
            outcomes[call.id] = (
                PatchOutcome("completed", spawned(call.receivers[0], created.parentage.nickname))
                if created and created.parentage
                else PatchOutcome("failed", "The agent was not started: moorage stopped first. Start it again.")
            )
    return outcomes
