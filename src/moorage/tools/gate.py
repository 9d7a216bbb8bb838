"""The gate that every tool call passes, which obtains the approval that the call needs."""

import asyncio
import re
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal

from moorage.config.rules import Rule, add_rule, read_rules
from moorage.domain.errors import ConfigError
from moorage.domain.events import Answer, Approval, CommandApproval, Notice, ToolApproval
from moorage.shell.syntax import rule_prefix
from moorage.tools.approval import Ruling
from moorage.tools.base import ApprovalRequest, Invocation
from moorage.tools.context import ToolContext

# With these, one more argument can make an approved command into any other, or a destructive one.
_OPEN_ENDED = re.compile(
    r"awk|chmod|chown|cp|curl|dd|env|find|mv|rm|rsync|scp|ssh|sudo|wget|xargs|(ba|da|z|fi)?sh|node|perl|python[\d.]*|ruby"
)


class DeclinedError(Exception):
    """The user or the policy has said no to a call. The message is for the model."""

    def __init__(self, message: str, *, ends_turn: bool = False) -> None:
        super().__init__(message)
        self.ends_turn = ends_turn


class Gate:
    """Decides for one turn whether each call may run.

    A call that needs approval passes if the user has allowed it before: for the thread, as a grant in its log, or
    always, as a rule in the home. Otherwise the user is asked, about one call at a time.
    """

    def __init__(self, context: ToolContext, home: Path, grants: Collection[str]) -> None:
        """Makes the gate for one turn. `grants` is the thread's own set, which grows as answers are committed."""
        self._context, self._home, self._grants = context, home, grants
        self._one_at_a_time = asyncio.Lock()
        self._is_cancelled = False

    async def admit(self, invocation: Invocation) -> None:
        """Returns once the call may run. Raises DeclinedError if it may not."""
        if (request := invocation.approval) is None:
            return
        async with self._one_at_a_time:  # an answer may cover the calls that wait beside it
            if not self._was_allowed(request):
                await self._ask(request)

    def _was_allowed(self, request: ApprovalRequest) -> bool:
        if not (self._context.policy.keeps_earlier_approvals or request.is_confined):
            return False
        question = request.question
        return all(each in self._grants for each in question.grants) or self._rules_allow(question, request.commands)

    async def _ask(self, request: ApprovalRequest) -> None:
        if request.ruling is Ruling.REFUSE:
            why = f"{request.refusal}, and the approval policy is never, so nobody can be asked"
            raise DeclinedError(f"Not run: {why}.")
        if (reviewer := self._context.policy.reviewer) != "user":
            why = f"it needs approval, approvalsReviewer is {reviewer}, and moorage has no automatic reviewer"
            self._tell(f'A call was declined: {why}. Set approvalsReviewer to "user" to be asked.')
            raise DeclinedError(f"Not run: {why}, so it was declined.")
        answer = Answer("cancel") if self._is_cancelled else await self._context.viewers.ask(request.question)
        self._is_cancelled = answer.action == "cancel"
        if answer.action == "accept_always":
            await self._store_rule(request.question, answer, request.commands)
        elif answer.action in ("decline", "cancel"):
            why = f" ({answer.reason[:2000]})" if answer.reason else ""
            message = f"Not run: approval was declined{why}. Do not try to reach the same end by another way."
            raise DeclinedError(message, ends_turn=self._is_cancelled)

    def _tell(self, text: str) -> None:
        self._context.viewers.publish(Notice(text))

    def _rules_allow(self, question: Approval, commands: Sequence[tuple[str, ...]] | None) -> bool:
        try:
            project = self._context.project
            rules = [rule for rule in read_rules(self._home) if rule.project == str(project)]
        except ConfigError as error:
            self._tell(str(error))
            return False
        if isinstance(question, ToolApproval):
            return any((rule.server, rule.tool) == (question.server, question.tool) for rule in rules)
        if not (
            isinstance(question, CommandApproval) and commands and Path(question.cwd).resolve().is_relative_to(project)
        ):
            return False
        # One that was allowed inside the sandbox is not thereby allowed outside it.
        rules = [rule for rule in rules if rule.unconfined or not question.unconfined]
        return all(any(rule.covers(argv) for rule in rules) for argv in commands)

    async def _store_rule(self, question: Approval, answer: Answer, commands: Sequence[tuple[str, ...]] | None) -> None:
        project = str(self._context.project)
        if isinstance(question, ToolApproval):
            rule = Rule(project, server=question.server, tool=question.tool)
        elif isinstance(question, CommandApproval) and (prefix := answer.prefix or question.prefix):
            then = _what_may_follow(prefix) if prefix in (commands or ()) else "anything"
            rule = Rule(project, prefix=prefix, then=then, unconfined=question.unconfined)
        else:
            return
        try:
            await asyncio.to_thread(add_rule, self._home, rule)
        except ConfigError as error:
            self._tell(f"It is allowed this once only. {error}")


def _what_may_follow(argv: tuple[str, ...]) -> Literal["anything", "operands", "nothing"]:
    """What a rule made of a whole command line lets follow it. The user saw that line, and no further option."""
    if rule_prefix(shlex.join([*argv, "more"])) == argv:
        return "anything"
    return "nothing" if len(argv) == 1 or _OPEN_ENDED.fullmatch(Path(argv[0]).name) else "operands"
