"""A thread's goal, as it is stored. `pursuit.py` decides what becomes of it."""

from typing import Literal

from msgspec import Struct

GoalStatus = Literal["active", "paused", "blocked", "usageLimited", "budgetLimited", "complete"]


class Goal(Struct, frozen=True, kw_only=True):
    """An objective that a thread works on, turn after turn, for as long as the status is active."""

    thread_id: str
    objective: str
    status: GoalStatus = "active"
    token_budget: int | None = None
    tokens_used: int = 0
    used_ms: int = 0
    created_ms: int
    updated_ms: int
    turns: int = 0
    """How many have ended since the user last spoke or set the goal."""
    idle_turns: int = 0
    """How many of those, in a row, have done nothing."""
    reason: str | None = None
    """Why moorage has stopped it, if it has."""

    @property
    def is_spent(self) -> bool:
        return self.token_budget is not None and self.tokens_used >= self.token_budget

    @property
    def text(self) -> str:
        """The goal and its state, for a person or a model."""
        budget = f" of {self.token_budget}" if self.token_budget else ""
        status = self.status.replace("Limited", "-limited") + (f", since {self.reason}" if self.reason else "")
        return f"The goal is {status}. It has used {self.tokens_used}{budget} tokens. Its objective: {self.objective}"
