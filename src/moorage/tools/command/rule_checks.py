"""What `.rules` files make of a command line, or of typed input, before it reaches the gate."""

import asyncio
import dataclasses
from typing import NamedTuple

from msgspec.structs import replace

from moorage.domain.command_rules import CommandRules
from moorage.domain.events import CommandApproval
from moorage.domain.ids import new_question_id
from moorage.domain.items import CommandRun
from moorage.tools.approval import Ruling, reason_for
from moorage.tools.base import ApprovalRequest, Invocation
from moorage.tools.context import ToolContext
from moorage.tools.permits import is_allowed


class Objection(NamedTuple):
    """Why a line may not run, or not unasked. It holds under every sandbox and approval policy."""

    forbids: bool
    clause: str


async def objection_to(line: str, rules: CommandRules) -> Objection | None:
    """Gives the strictest objection to any command that the line may run."""
    return await asyncio.to_thread(_objection, line, rules) if rules.restricting else None


def is_let_out(context: ToolContext, line: str, cwd: str) -> bool:
    """Tells whether `allow` rules take a line out of the sandbox, though the model has not asked for that."""
    policy = context.policy
    if not policy.command_rules.allowing or policy.has_full_access or not policy.keeps_earlier_approvals:
        return False
    return is_allowed(context, (), line, cwd, unconfined=True)


def objected(context: ToolContext, call: Invocation, objection: Objection, shown: str | None = None) -> Invocation:
    """Makes a call into a refusal, or into a question that no earlier answer covers and whose own does not last."""
    assert isinstance(call.item, CommandRun)
    question = CommandApproval(
        id=new_question_id(),
        turn_id=context.turn_id,
        item_id=call.item.id,
        grants=(),
        command=shown or call.item.command,
        cwd=call.item.cwd,
        unconfined=context.policy.has_full_access,
    )
    if call.approval and isinstance(call.approval.question, CommandApproval):
        question = replace(call.approval.question, grants=(), prefix=None)
    question = replace(question, reason=reason_for(f"A{objection.clause[1:]}.", question.reason))
    ruling = Ruling.FORBID if objection.forbids else Ruling.REFUSE if context.policy.approval == "never" else Ruling.ASK
    return dataclasses.replace(call, approval=ApprovalRequest(ruling, question, objection.clause))


def _objection(line: str, rules: CommandRules) -> Objection | None:
    from moorage.shell.survey import TooIntricateError, commands_in  # only those who have such rules pay for it

    try:
        rule = rules.objection(commands_in(line))
    except TooIntricateError:
        return Objection(True, "a line that is nested so deeply cannot be checked against the user's rules")
    if rule is None:
        return None
    forbids = rule.decision == "forbidden"
    words = " ".join("|".join(each) for each in rule.pattern)[:200]
    why = f" ({rule.justification.strip().rstrip('.')})" if rule.justification else ""
    return Objection(forbids, f"a rule in {rule.file} {'forbids' if forbids else 'asks about'} `{words}`{why}")
