"""The approvals that wait for a decision from the SDK's user. Nothing but a clear yes accepts."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from itertools import count
from typing import Any, get_args

from moorage.client.events import Approval, Decision, Decline
from moorage.client.options import ClientOptions
from moorage.runtime.tasks import settle

DECISIONS = get_args(Decision)
log = logging.getLogger("moorage.client")
_ids = count(1)
"""Shared by all clients, so that one client's approval cannot answer another's."""


def next_id() -> int:
    return next(_ids)


class Approvals:
    """One connection's open approvals, each of which the `on_approval` callback or a call of `answer` decides."""

    def __init__(self, options: ClientOptions) -> None:
        self._policy = options.get("on_approval")
        if not (self._policy in (None, "manual") or callable(self._policy)):
            raise TypeError('`on_approval` must be a function, "manual" or None.')
        self._open: dict[int, tuple[Approval, asyncio.Future[Decision | Decline]]] = {}

    async def decide(self, approval: Approval) -> Decision | Decline:
        """Waits for the decision on an approval. With no `on_approval`, it declines."""
        if self._policy is None:
            return "decline"
        decision: asyncio.Future[Decision | Decline] = asyncio.get_running_loop().create_future()
        self._open[approval.id] = approval, decision
        asking = asyncio.create_task(_ask(self._policy, approval, decision)) if callable(self._policy) else None
        try:
            return await decision
        finally:
            del self._open[approval.id]
            if asking:
                asking.cancel()

    def answer(self, approval: Approval, decision: Decision | Decline) -> bool:
        if not _is_decision(decision):
            raise ValueError(f"{decision!r} is no decision. Give one of: {', '.join(DECISIONS)}.")
        if (found := self._open.get(approval.id)) is None or found[1].done():
            return False
        found[1].set_result(decision)
        return True

    def decline_all(self, thread_id: str | None, turn_id: str | None) -> None:
        """Declines the open approvals of a turn that has ended, which the server may never withdraw."""
        for approval, decision in self._open.values():
            if (approval.thread_id, approval.turn_id) == (thread_id, turn_id):
                settle(decision, "decline")


async def called(callback: Callable[..., Any], *arguments: object) -> Any:
    """Calls a callback that may or may not be async, and returns its result."""
    result = callback(*arguments)
    return await result if inspect.isawaitable(result) else result


def _is_decision(given: object) -> bool:
    return isinstance(given.reason, str) if isinstance(given, Decline) else given in DECISIONS


async def _ask(
    callback: Callable[[Approval], Any], approval: Approval, decision: asyncio.Future[Decision | Decline]
) -> None:
    try:
        if _is_decision(given := await called(callback, approval)):
            settle(decision, given)
        else:
            log.error("on_approval returned %r, which declines. Return one of: %s.", given, ", ".join(DECISIONS))
    except Exception:
        log.exception("on_approval raised, which declines.")
    finally:
        settle(decision, "decline")
