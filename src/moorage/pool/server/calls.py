"""The calls in flight on one process, and tracing a server's question back to the one that caused it."""

import asyncio

from moorage.pool.holder import Caller
from moorage.runtime.deadline import Deadline
from moorage.runtime.tasks import settle
from moorage.wire.bulk import RawJson
from moorage.wire.jsonrpc import RequestId

SUSPECT_SECONDS = 300


class CallInFlight:
    """One request of a lease, for as long as it is under way on a connection."""

    deadline: Deadline

    def __init__(self, lease_id: str, caller: Caller, log_level: str | None) -> None:
        self.lease_id, self.caller, self.log_level = lease_id, caller, log_level
        self.token = 0
        self.request_id: RequestId | None = None
        self.task_id: object = None
        self.waiting_on: asyncio.Future[RawJson] | None = None
        self.failure: Exception | None = None
        self.questions: set[asyncio.Future[object]] = set()

    def fail(self, failure: Exception) -> None:
        self.failure = self.failure or failure
        if self.waiting_on:
            settle(self.waiting_on, self.failure)
        self.withdraw_questions()

    def withdraw_questions(self) -> None:
        for question in self.questions:
            question.cancel()


class CallsInFlight:
    """The calls under way on one connection, and those that were given up but may still be running."""

    def __init__(self) -> None:
        self._by_token: dict[int, CallInFlight] = {}
        self._abandoned: dict[RequestId, tuple[str, float]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_token)

    def add(self, call: CallInFlight) -> None:
        self._by_token[call.token] = call

    def remove(self, call: CallInFlight) -> None:
        del self._by_token[call.token]

    def with_token(self, token: object) -> CallInFlight | None:
        return self._by_token.get(token) if isinstance(token, int) else None

    def with_request(self, request_id: RequestId | None) -> CallInFlight | None:
        return next((call for call in self._by_token.values() if request_id and call.request_id == request_id), None)

    def with_task(self, task_id: object) -> CallInFlight | None:
        return next((call for call in self._by_token.values() if task_id and call.task_id == task_id), None)

    def of(self, lease_id: str) -> list[CallInFlight]:
        return [call for call in self._by_token.values() if call.lease_id == lease_id]

    def abandon(self, request_id: RequestId, lease_id: str, now: float) -> None:
        """Remembers a cancelled request, since it may still be running in the server, and may yet ask something."""
        self._abandoned = {key: entry for key, entry in self._abandoned.items() if entry[1] > now}
        self._abandoned[request_id] = (lease_id, now + SUSPECT_SECONDS)

    def ended_late(self, request_id: RequestId) -> None:
        self._abandoned.pop(request_id, None)

    def suspects(self, now: float) -> set[str]:
        """Returns the leases that the server may be working for."""
        running = {call.lease_id for call in self._by_token.values()}
        return running | {lease_id for lease_id, until in self._abandoned.values() if until > now}
