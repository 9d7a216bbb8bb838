"""Getting the user's consent, unless they have given it for the thread or for good."""

import asyncio
import json
import re
import shlex
from collections.abc import Awaitable, Callable, Collection, Sequence
from pathlib import Path
from typing import Literal

from moorage.config.project_docs import project_root
from moorage.config.rules import Rule, add_rule, read_rules
from moorage.domain.errors import ConfigError
from moorage.domain.events import Answer, Approval, CommandApproval, Notice, Question, ToolApproval
from moorage.domain.settings import ThreadSettings
from moorage.shell.syntax import rule_prefix
from moorage.tools.approval import Ruling
from moorage.tools.base import DeclinedError

# With these, one more argument can make an approved command into any other, or a destructive one.
_OPEN_ENDED = re.compile(
    r"awk|chmod|chown|cp|curl|dd|env|find|mv|rm|rsync|scp|ssh|sudo|wget|xargs|(ba|da|z|fi)?sh|node|perl|python[\d.]*|ruby"
)


def grant(*parts: object) -> str:
    """Names what "accept for the thread" covers. Grants are stored, so their form must stay."""
    return json.dumps(parts)


class Gate:
    def __init__(
        self,
        home: Path,
        settings: ThreadSettings,
        grants: Collection[str],
        put: Callable[[Question], Awaitable[Answer]],
        tell: Callable[[Notice], None],
    ) -> None:
        self._home, self._settings, self._grants, self._put, self._tell = home, settings, grants, put, tell
        self._one_at_a_time = asyncio.Lock()
        self._is_cancelled = False

    async def obtain(
        self, ruling: Ruling, question: Approval, refusal: str, commands: Sequence[tuple[str, ...]] | None = None
    ) -> None:
        """Raises DeclinedError. `commands` are the parts of a plain command line, for stored prefixes to match."""
        if ruling is Ruling.RUN:
            return
        async with self._one_at_a_time:  # an answer may cover the calls that wait beside it
            if all(each in self._grants for each in question.grants) or self._rules_allow(question, commands):
                return
            if ruling is Ruling.REFUSE:
                raise DeclinedError(f"Not run: {refusal}, and the approval policy is never, so nobody can be asked.")
            if (reviewer := self._settings.reviewer) != "user":
                why = f"it needs approval, approvalsReviewer is {reviewer}, and moorage has no automatic reviewer"
                self._tell(Notice(f'A call was declined: {why}. Set approvalsReviewer to "user" to be asked.'))
                raise DeclinedError(f"Not run: {why}, so it was declined.")
            answer = Answer("cancel") if self._is_cancelled else await self._put(question)
            self._is_cancelled = answer.action == "cancel"
            if answer.action == "accept_always":
                await self._store_rule(question, answer, commands)
            elif answer.action in ("decline", "cancel"):
                why = f" ({answer.reason[:2000]})" if answer.reason else ""
                message = f"Not run: approval was declined{why}. Do not try to reach the same end by another way."
                raise DeclinedError(message, ends_turn=self._is_cancelled)

    @property
    def project(self) -> Path:
        return project_root(Path(self._settings.cwd).resolve())

    def _rules_allow(self, question: Approval, commands: Sequence[tuple[str, ...]] | None) -> bool:
        try:
            project = self.project
            rules = [rule for rule in read_rules(self._home) if rule.project == str(project)]
        except ConfigError as error:
            self._tell(Notice(str(error)))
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
        project = str(self.project)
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
            self._tell(Notice(f"It is allowed this once only. {error}"))


def _what_may_follow(argv: tuple[str, ...]) -> Literal["anything", "operands", "nothing"]:
    """For a rule made of a whole command line. The user saw that line, and not what an option could make of it."""
    if rule_prefix(shlex.join([*argv, "more"])) == argv:
        return "anything"
    return "nothing" if len(argv) == 1 or _OPEN_ENDED.fullmatch(Path(argv[0]).name) else "operands"
