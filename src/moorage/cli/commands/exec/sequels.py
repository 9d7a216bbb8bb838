"""Showing a turn, and those that its sub-agents and commands wake, as one turn that ends when the whole tree has."""

from collections import deque

from moorage.client.conversation import Conversation, Message

_MOST_HELD = 100_000


class Sequels:
    """Gives a conversation's messages as if the woken turns were part of the first."""

    def __init__(self, conversation: Conversation, thread_id: str, turn_id: str) -> None:
        self._conversation, self._thread_id, self._turn_id = conversation, thread_id, turn_id
        self._followed = [turn_id]
        self._request_id: int | None = None
        self._held: deque[Message] = deque(maxlen=_MOST_HELD)
        """Of turns that have begun since the request, and may be another client's."""

    @property
    def is_between_turns(self) -> bool:
        return self._request_id is not None

    def receive(self) -> Message:
        """Waits for the next message. It is empty if there is nothing to show."""
        message = self._conversation.receive()
        method, params = message.get("method"), message.get("params", {})
        if method is None and self.is_between_turns and message.get("id") == self._request_id:
            return self._take_answer(message)
        if params.get("threadId") != self._thread_id or not (turn_id := _turn_of(message)):
            return message
        if turn_id not in self._followed:
            if self.is_between_turns:
                self._held.append(message)
            return {} if self.is_between_turns else message
        if method == "turn/completed" and params["turn"]["status"] == "completed":
            asked = {"threadId": self._thread_id, "turnId": turn_id}
            self._request_id = self._conversation.begin("moorage/turn/sequel", asked)
            return {}
        if method == "turn/started" and turn_id != self._turn_id:
            return {}
        if "turn" in params:
            params["turn"]["id"] = self._turn_id
        params["turnId"] = self._turn_id
        return message

    def _take_answer(self, reply: Message) -> Message:
        self._request_id, result, error = None, reply.get("result", {}), reply.get("error")
        if turn_id := result.get("turnId"):
            self._followed.append(turn_id)
            while self._held and _turn_of(self._held[0]) != turn_id:
                self._held.popleft()
            self._conversation.unread.extendleft(reversed(self._held))
            self._held.clear()
            return {}
        turn: Message = {"id": self._turn_id, "status": "completed", "error": None}
        if result.get("wasStopped"):
            turn["status"] = "interrupted"
        elif error and "unknown method" not in error["message"]:  # an older daemon wakes nobody
            turn |= {"status": "failed", "error": error}
            self._conversation.unread.appendleft({"method": "turn/completed", "params": {"turn": turn}})
            return {"method": "error", "params": {"error": error, "willRetry": False}}
        return {"method": "turn/completed", "params": {"turn": turn}}


def _turn_of(message: Message) -> str | None:
    params = message.get("params", {})
    turn_id: str | None = params.get("turnId") or params.get("turn", {}).get("id")
    return turn_id
