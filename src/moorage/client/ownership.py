"""Which turns a client began, and so which questions it refuses if it has no callback.

The first answer wins, so such a client leaves other clients' turns alone.
"""

import asyncio
from collections import deque
from typing import Any

from moorage.client.results import text_at

_OPENS_THREAD = ("thread/start", "thread/resume", "thread/fork")
_BEGINS_TURN = ("turn/start", "review/start")
_MOST_TURNS = 10_000


class TurnOwnership:
    """The threads that one client has opened, and the turns that it has begun."""

    def __init__(self) -> None:
        self._threads: set[str] = set()
        """The threads that this client opened. Any other that asks is one of Codex's sub-agents, at work for it."""
        self._turns: deque[str] = deque(maxlen=_MOST_TURNS)
        self._news = asyncio.Event()

    def add_thread(self, thread_id: str) -> None:
        self._threads.add(thread_key(thread_id))

    def note_reply(self, method: str, reply: Any) -> None:
        if method in _OPENS_THREAD and (thread_id := text_at(reply, "thread", "id")):
            self.add_thread(thread_id)
        elif method in _BEGINS_TURN and (turn_id := text_at(reply, "turn", "id")):
            self._turns.append(turn_id)
            self._news.set()

    async def until_ours(self, params: dict[str, Any]) -> None:
        """Waits until a question's turn is known to be this client's, which for another client's turn is never.

        A question can come before the reply that names its turn. The wait is cancelled if the question is withdrawn.
        """
        thread_id, turn_id = text_at(params, "threadId"), text_at(params, "turnId")
        if thread_id and turn_id and thread_key(thread_id) in self._threads:
            while turn_id not in self._turns:
                self._news.clear()
                await self._news.wait()


def thread_key(thread_id: str) -> str:
    """Returns one form for all spellings of a thread's id. A server takes a UUID in any, and answers in one."""
    return thread_id.strip().lower().removeprefix("urn:uuid:").strip("{}").replace("-", "")
