"""The gateway's method for a session's goal."""

from msgspec import UNSET, UnsetType

from moorage.domain.goals.goal import GoalStatus
from moorage.domain.goals.pursuit import ClearGoal, SetGoal
from moorage.domain.ids import now_ms
from moorage.fronts.gateway.connection import GatewayConnection, Method
from moorage.fronts.gateway.render import events as render
from moorage.host.goals import change_goal
from moorage.wire import gateway as wire
from moorage.wire.mcp import JsonObject


class GoalParams(wire.SessionRef):
    objective: str | None = None
    status: GoalStatus | None = None
    token_budget: int | UnsetType | None = UNSET
    clear: bool = False


async def goal(connection: GatewayConnection, params: GoalParams) -> JsonObject:
    """Changes the goal, or only gives it if the params name no change."""
    thread = await connection.load(params.session_id)
    if params == GoalParams(session_id=params.session_id):
        return {"goal": render.goal(thread.state.goal)}
    budget = None if params.token_budget is UNSET else params.token_budget
    wanted = SetGoal(now_ms(), params.objective, params.status, budget, drops_budget=params.token_budget is None)
    change = await change_goal(connection.host, connection.client, thread.id, ClearGoal() if params.clear else wanted)
    return {"goal": render.goal(change.goal if change else None)}


METHODS: dict[str, Method] = {"session.goal": (GoalParams, goal)}
