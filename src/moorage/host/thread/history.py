"""Showing a long thread without holding up other clients."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from moorage.domain.state import ThreadState, Turn

T = TypeVar("T")

_ITEMS_AT_ONCE = 500


async def rendered_ahead(state: ThreadState, render: Callable[[Turn], T]) -> Callable[[Turn], T]:
    """Renders the ended turns a few at a time, and returns `render` with those results at hand."""
    ready: dict[str, T] = {}
    count = 0
    for turn in [each for each in state.turns.values() if each.outcome]:
        ready[turn.id] = render(turn)
        if (count := count + len(turn.items)) >= _ITEMS_AT_ONCE:
            count = 0
            await asyncio.sleep(0)
    return lambda turn: ready[turn.id] if turn.id in ready else render(turn)
