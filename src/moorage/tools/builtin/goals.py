"""The tools create_goal, get_goal and update_goal."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from moorage.domain.errors import InvalidInputError
from moorage.domain.goals.pursuit import SetGoal
from moorage.domain.ids import now_ms
from moorage.domain.items import HiddenCall
from moorage.domain.state import ThreadState
from moorage.providers.base import ToolSpec
from moorage.tools.base import Arguments, Invocation, Origin, Tool, field, schema, typed
from moorage.tools.context import ToolContext

_CREATE = ToolSpec(
    "create_goal",
    "Sets a goal that gives you turn after turn until it is met. Only if the user asks for a goal.",
    schema(
        ["objective"],
        objective=field("string", "What to reach."),
        token_budget=field("integer", "Only if the user names one."),
    ),
)
_GET = ToolSpec("get_goal", "Shows the thread's goal and its budget.", schema([]))
_UPDATE = ToolSpec(
    "update_goal",
    "Ends or stops the thread's goal.",
    schema(["status"], status=field("string", "blocked if you need the user.", enum=["complete", "blocked", "paused"])),
)
_WAITING_SOURCES = ("exec", "appServer")
"""Of threads whose caller waits for one answer, and would leave a goal running unseen."""


class _Create(Struct):
    objective: str
    token_budget: int | None = None


class _Update(Struct):
    status: Literal["complete", "blocked", "paused"]


def tools(context: ToolContext) -> list[Tool]:
    if not (goals := context.goals):
        return []
    tool, state = partial(_GoalTool, goals.state, goals.submit), goals.state
    may_create = not state.parentage and state.source not in _WAITING_SOURCES
    return [
        *([tool(_CREATE, partial(_creation, goals.most_tokens))] if may_create else []),
        *([tool(_GET, lambda _: None), tool(_UPDATE, _update)] if may_create or state.goal else []),
    ]


def _creation(most_tokens: int | None, arguments: Arguments) -> SetGoal:
    asked = typed(arguments, _Create)
    return SetGoal(now_ms(), asked.objective, None, asked.token_budget, most_tokens=most_tokens, by_model=True)


def _update(arguments: Arguments) -> SetGoal:
    return SetGoal(now_ms(), status=typed(arguments, _Update).status, by_model=True)


@dataclass(frozen=True, slots=True)
class _GoalTool:
    """Makes the change that its arguments ask for, if any, and gives the goal. Viewers see the change, not the call."""

    state: ThreadState
    submit: Callable[[SetGoal], Awaitable[object]]
    spec: ToolSpec
    change: Callable[[Arguments], SetGoal | None]
    is_offered: bool = True

    def only_reads(self, arguments: Arguments) -> bool:
        return self.spec is _GET

    async def prepare(self, origin: Origin, arguments: Arguments) -> Invocation:
        item, command = HiddenCall(**origin), self.change(arguments)

        async def run() -> HiddenCall:
            try:
                if command:
                    await self.submit(command)
            except InvalidInputError as error:
                return replace(item, status="failed", output=f"Nothing was changed: {error}.")
            goal = self.state.goal
            return replace(item, status="completed", output=goal.text if goal else "This thread has no goal.")

        return Invocation(item, run)
