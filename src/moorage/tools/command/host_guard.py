"""Whether a confined command may connect to a host. Lists decide first, and the gate decides the rest."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from moorage.domain.errors import MoorageError
from moorage.domain.events import NetworkApproval
from moorage.domain.ids import new_question_id
from moorage.domain.policy import TurnPolicy
from moorage.runtime.tasks import Tasks
from moorage.sandbox.network import hosts
from moorage.sandbox.network.route import RefusedError, Target
from moorage.tools import approval
from moorage.tools.base import ApprovalRequest
from moorage.tools.gate import DeclinedError, Gate

_MOST_HOSTS = 64


class HostGuard:
    """Judges connections under one turn's policy. After that turn, nobody is asked any more.

    A program opens many connections to one host, so an answer holds until the next command starts or the turn ends.
    """

    def __init__(self, turn_id: str, policy: TurnPolicy, gate: Gate, interrupt: Callable[[str], None]) -> None:
        self.turn_id, self._policy, self._gate, self._interrupt = turn_id, policy, gate, interrupt
        self._answers: dict[str, asyncio.Task[str | None]] = {}
        """For each host, why it was refused, or None."""
        self._tasks = Tasks()
        self._is_over = False

    @property
    def open_question(self) -> asyncio.Task[str | None] | None:
        return next((each for each in self._answers.values() if not each.done()), None)

    async def admit(self, target: Target) -> None:
        """Returns once the connection may be made. Raises RefusedError."""
        host = target.host
        if (verdict := hosts.listed(host, self._policy.hosts)) is False:
            raise RefusedError("the user's settings deny that host")
        if (verdict and not self._must_ask(host)) or self._was_approved(target, host):
            return
        if host not in self._answers:
            if self._is_over:
                raise RefusedError("it is not listed, and between turns nobody can be asked")
            if len(self._answers) >= _MOST_HOSTS:
                raise RefusedError(f"this command has already asked for {_MOST_HOSTS} hosts")
            self._answers[host] = self._tasks.start(self._ask(target))
        await asyncio.wait([answer := self._answers[host]])
        if why := "the turn ended before anybody answered" if answer.cancelled() else answer.result():
            raise RefusedError(why)

    def reachable(self, target: Target, addresses: Sequence[str]) -> list[str]:
        return hosts.reachable(addresses, self._policy.hosts, partial(self._was_approved, target))

    def forget_answers(self) -> None:
        self._answers = {host: answer for host, answer in self._answers.items() if not answer.done()}

    def end(self) -> None:
        self._is_over = True
        self._tasks.cancel()
        self._answers.clear()

    def _must_ask(self, host: str) -> bool:
        """Whether a `network_rule` wants a question about the host, whatever list or stored rule allows it."""
        return hosts.matches(host, self._policy.command_rules.asked_hosts)

    def _was_approved(self, target: Target, host: str) -> bool:
        return self._gate.was_allowed(self._request(target._replace(host=host)))

    async def _ask(self, target: Target) -> str | None:
        try:
            await self._gate.admit_request(self._request(target))
        except DeclinedError as no:
            if no.ends_turn and not self._is_over:
                self._interrupt(self.turn_id)
            return str(no).removeprefix("Not run: ")
        except MoorageError as error:
            return str(error)
        return None

    def _request(self, target: Target) -> ApprovalRequest:
        ident, policy = new_question_id(), self._policy
        question = NetworkApproval(
            id=ident,
            turn_id=self.turn_id,
            item_id=f"network#{target.protocol}#{target.host}#{target.port}#{ident}",
            grants=(approval.grant("host", target.host, policy.sandbox.mode),)
            if policy.keeps_earlier_approvals
            else (),
            reason="That address is on this machine or a private network." if hosts.is_private(target.host) else None,
            host=target.host,
            port=target.port,
            protocol=target.protocol,
            can_be_stored=policy.follows_host_rules and not self._must_ask(target.host),
        )
        return ApprovalRequest(approval.for_host(policy.approval), question, "it is not among the allowed hosts")
