"""The tool write_stdin, which types into a running command."""

import dataclasses
import shlex

from msgspec import Struct
from msgspec.structs import replace

from moorage.domain.command_line import words_of
from moorage.domain.errors import InvalidInputError
from moorage.domain.events import CommandApproval
from moorage.domain.ids import new_question_id
from moorage.domain.items import CommandRun
from moorage.domain.permissions import confines
from moorage.providers.base import ToolSpec
from moorage.tools import approval
from moorage.tools.approval import Ruling, grant
from moorage.tools.base import ApprovalRequest, Arguments, Invocation, Origin, Tool, field, schema, typed
from moorage.tools.command.processes import END_OF_INPUT, INTERRUPT, Purpose, RunningCommand
from moorage.tools.command.rule_checks import objected, objection_to
from moorage.tools.command.runner import DEFAULT_YIELD_MS, LONGEST_MS, CommandRunner, Milliseconds
from moorage.tools.context import ToolContext


class _Typing(Struct):
    session_id: int
    chars: str = ""
    yield_time_ms: Milliseconds | None = None


def tools(context: ToolContext) -> list[Tool]:
    return [WriteStdin(context)]


class WriteStdin:
    """Types into a command that exec_command has left running, and reads its new output."""

    is_offered = True
    spec = ToolSpec(
        "write_stdin",
        "Types into a running command, or with no chars just waits for it, and returns its new output.",
        schema(
            ["session_id"],
            session_id=field("number", "From exec_command."),
            chars=field("string", "What to type. End a line with \\n. \\u0003 interrupts, and \\u0004 ends the input."),
            yield_time_ms=field(
                "number", f"How long to wait. The default is 1000, or {DEFAULT_YIELD_MS} with no chars."
            ),
        ),
    )

    def __init__(self, context: ToolContext) -> None:
        self._context, self._runner = context, CommandRunner(context)

    def only_reads(self, arguments: Arguments) -> bool:
        return False  # even a look takes the output away from the next one

    async def prepare(self, origin: Origin, arguments: Arguments) -> Invocation:
        asked = typed(arguments, _Typing)
        running = self._context.commands.find(asked.session_id)
        if running.stdin == "none" and asked.chars not in ("", INTERRUPT):
            raise InvalidInputError("this command has no input; start it again with tty set to true")
        purpose = running.purpose
        item = CommandRun(
            **origin,
            command=purpose.shown,
            cwd=purpose.cwd,
            session=running.id,
            typed=asked.chars,
            continues=purpose.item_id,
        )
        if self._is_barred_by_plan(purpose, asked.chars):
            refused = replace(item, command=_shown(purpose, asked.chars), continues=None)
            return Invocation.barred_by_plan(refused, "that command runs outside the read-only sandbox")
        default_ms = 1000 if asked.chars else DEFAULT_YIELD_MS
        seconds = min(default_ms if asked.yield_time_ms is None else asked.yield_time_ms, LONGEST_MS) / 1000
        needed = self._approval(item, running, asked.chars)
        call = Invocation(item, lambda: self._run(item, running, asked.chars, seconds), needed)
        if asked.chars in ("", INTERRUPT):
            return call
        objection = await objection_to(running.lines_with(asked.chars), self._context.policy.command_rules)
        shown = _shown(purpose, asked.chars)
        call = objected(self._context, call, objection, shown) if objection else call
        if call.approval and call.approval.ruling in (Ruling.FORBID, Ruling.REFUSE):
            # No question will show it, so it is an item of its own.
            item = replace(item, command=shown, continues=None)
            return dataclasses.replace(call, item=item)
        return call

    async def _run(self, item: CommandRun, running: RunningCommand, chars: str, seconds: float) -> CommandRun:
        if chars:
            running.last_turn_id = self._context.turn_id
        async with self._context.recorder.typing(running.purpose.item_id, has_input=bool(chars)):
            running.type(chars)
            return await self._runner.report(item, running, seconds)

    def _is_barred_by_plan(self, purpose: Purpose, chars: str) -> bool:
        """Even the end of its input can make a command write. A turn may still interrupt one that it has begun."""
        policy = self._context.policy
        is_harmless = not chars or (chars == INTERRUPT and purpose.turn_id == self._context.turn_id)
        return policy.is_planning and not is_harmless and purpose.sandbox != (policy.sandbox, policy.cwd)

    def _approval(self, item: CommandRun, running: RunningCommand, chars: str) -> ApprovalRequest | None:
        policy, purpose = self._context.policy, running.purpose
        beyond = confines(policy.sandbox) and purpose.sandbox != (policy.sandbox, policy.cwd)
        may_end = policy.keeps_earlier_approvals or policy.is_planning or not beyond
        if not chars or (chars in (INTERRUPT, END_OF_INPUT) and may_end):
            return None  # ending a command is part of having started it, except for a review, which did not
        only_reads = policy.approval == "untrusted" and self._runner.only_reads(purpose.command, purpose.cwd)
        if (ruling := approval.for_input(policy.approval, only_reads=only_reads, beyond_policy=beyond)) is Ruling.RUN:
            return None
        question = CommandApproval(
            id=new_question_id(),
            turn_id=self._context.turn_id,
            item_id=item.id,
            grants=(grant("input", chars, *purpose.grants),),
            reason="It is typed into a running command" + (", which is outside this sandbox." if beyond else "."),
            command=_shown(purpose, chars),
            cwd=purpose.cwd,
            unconfined=purpose.sandbox is None,
        )
        refusal = "that command runs outside the present sandbox"
        return ApprovalRequest(ruling, question, refusal, is_confined=not beyond)


def _shown(purpose: Purpose, chars: str) -> str:
    """Writes typed input as a command, which is what a question shows."""
    return shlex.join([*words_of(purpose.shown)[:2], f"{purpose.command} <<< {shlex.quote(chars)}"])
