"""The tool update_plan, by which the model shows the user its list of steps."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from moorage.domain.errors import InvalidInputError
from moorage.domain.items import PlanStep, PlanUpdate
from moorage.providers.base import ToolSpec
from moorage.tools.base import Arguments, Invocation, Origin, Tool, field, schema, typed
from moorage.tools.context import ToolContext

_STEP = schema(
    ["step", "status"],
    step=field("string", "A few words."),
    status=field("string", "Keep one step in progress.", enum=["pending", "in_progress", "completed"]),
)


class _Plan(Struct):
    plan: Annotated[tuple[PlanStep, ...], Meta(max_length=100)]
    explanation: str | None = None


def tools(context: ToolContext) -> list[Tool]:
    return [UpdatePlan(context)]


class UpdatePlan:
    """Stores the plan as an item, which clients show. It has no other effect."""

    is_offered = True
    spec = ToolSpec(
        "update_plan",
        "Shows the user your plan for a task of several steps. Send the whole plan each time.",
        schema(["plan"], plan=field("array", "The steps.", items=_STEP), explanation=field("string", "What changed.")),
    )

    def __init__(self, context: ToolContext) -> None:
        self._context = context

    def only_reads(self, arguments: Arguments) -> bool:
        return True

    async def prepare(self, origin: Origin, arguments: Arguments) -> Invocation:
        if self._context.policy.is_planning:
            raise InvalidInputError("update_plan tracks work under way; in plan mode, give the plan in your message")
        asked = typed(arguments, _Plan)
        item = PlanUpdate(**origin, steps=asked.plan, explanation=asked.explanation)

        async def run() -> PlanUpdate:
            return replace(item, status="completed", output="Plan updated")

        return Invocation(item, run)
