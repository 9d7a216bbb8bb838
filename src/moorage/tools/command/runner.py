"""Running one command: the sandbox, the user's consent, and what the model is told."""

import os
import re
import shlex
import time
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from moorage.domain.errors import SandboxError
from moorage.domain.events import CommandApproval, Delta
from moorage.domain.ids import new_question_id
from moorage.domain.items import CommandRun
from moorage.process.child import Program, SpawnError, describe_exit
from moorage.sandbox.base import shield
from moorage.shell import read_only, syntax
from moorage.tools import approval
from moorage.tools.base import Invocation, Origin
from moorage.tools.command.processes import Input, Purpose, RunningCommand, RunningCommands
from moorage.tools.context import ToolContext
from moorage.tools.gate import grant
from moorage.tools.output.excerpt import Excerpt

# Nobody is there to scroll, and a pager can run commands.
_UNATTENDED = {"PAGER": "cat", "GIT_PAGER": "cat", "GIT_TERMINAL_PROMPT": "0", "NO_COLOR": "1"}
_DENIED = re.compile(
    r"read-only file system|permission denied|operation not permitted|network is unreachable|name resolution|"
    r"could not resolve|EAI_AGAIN|EACCES|EROFS|ptrace",
    re.I,
)
_HINT = (
    "\n[moorage: the sandbox may have caused this. If the command needs more access, run it again with "
    'sandbox_permissions "require_escalated" and a justification.]'
)
_DYING_SECONDS = 5


class CommandSpec(NamedTuple):
    command: str
    cwd: str
    wait_seconds: float
    timeout_seconds: float | None = None
    stdin: Input = "none"
    budget: int | None = None
    wants_out: bool = False
    justification: str | None = None


class Runner:
    def __init__(self, place: ToolContext, sessions: RunningCommands) -> None:
        self.place, self.sessions = place, sessions

    def only_reads(self, command: str, cwd: str) -> bool:
        is_home = cwd == self.place.settings.cwd
        return read_only.only_reads(command if is_home else f"cd {shlex.quote(cwd)} && {command}")

    def prepare(self, origin: Origin, order: CommandSpec) -> Invocation:
        argv = (self._shell(), "-c", order.command)
        item = CommandRun(**origin, command=shlex.join(argv), cwd=order.cwd)
        return Invocation(item, lambda: self._run(item, argv, order))

    def prepare_for_user(self, item_id: str, line: str, seconds: float) -> Invocation:
        """The workplace decides what confines it."""
        argv, cwd = (self._shell(), "-c", line), self.place.settings.cwd
        item = CommandRun(id=item_id, name="", arguments="{}", command=shlex.join(argv), cwd=cwd, by_user=True)
        return Invocation(item, lambda: self._run(item, argv, CommandSpec(line, cwd, seconds, seconds)))

    async def report(self, item: CommandRun, session: RunningCommand, seconds: float) -> CommandRun:
        place, began = self.place, time.monotonic()
        try:
            printed = await session.watch(
                seconds, lambda text: place.publish(Delta(place.turn_id, item.id, "output", text))
            )
        except SpawnError as error:
            self.sessions.forget(session)
            return _not_started(item, error)
        item = replace(item, printed=printed, duration_ms=round((time.monotonic() - began) * 1000))
        if not session.child.exited.done():
            state = f"Process running with session ID {session.id}"
            return replace(item, status="completed", session=session.id, output=f"{state}\nOutput:\n{printed}")
        self.sessions.forget(session)
        code, hint = session.child.exited.result(), ""
        state = f"Process exited with code {code}" if code >= 0 else f"Process ended by {describe_exit(code)}"
        if session.timed_out_after is not None:
            code, state = 124, f"Process timed out after {session.timed_out_after:g} s and was ended"
        elif code and session.purpose.sandbox and place.settings.approval != "never" and _DENIED.search(printed):
            hint = _HINT
        return replace(
            item,
            status="failed" if code else "completed",
            exit_code=code if code >= 0 else 128 - code,
            output=f"{state}\nOutput:\n{printed}{hint}",
        )

    async def _run(self, item: CommandRun, argv: tuple[str, ...], order: CommandSpec) -> CommandRun:
        place = self.place
        if not os.path.isdir(order.cwd):
            return _not_started(item, f"{order.cwd} is not a directory")
        env = {**place.env, **_UNATTENDED, "PWD": order.cwd} | ({"TERM": "xterm"} if order.stdin == "terminal" else {})
        program, confined, trouble = Program(argv[0], argv, env, order.cwd, place.umask), None, None
        if not order.wants_out:
            try:
                confined = await self._confined(program)
            except SandboxError as error:
                trouble = str(error)
                place.warn_once(f"Commands cannot be confined, so each needs approval. {trouble}")
        grants, was_asked = await self._obtain_consent(item, order, trouble)
        if confined and was_asked:  # a repository may have been made meanwhile
            try:
                confined = await self._confined(program)
            except SandboxError as error:
                return _not_started(item, error)
        purpose = Purpose(
            turn_id=place.turn_id,
            command=order.command,
            shown=item.command,
            cwd=order.cwd,
            sandbox=(place.settings.sandbox, place.settings.cwd) if confined else None,
            grants=grants,
        )
        budget = min(order.budget or place.output_budget, place.output_budget)
        try:
            session = self.sessions.start(
                confined or program, order.stdin, purpose, lambda: Excerpt(budget, place.spill)
            )
        except OSError as error:
            return _not_started(item, error)
        wait = order.wait_seconds
        if order.timeout_seconds is not None:
            session.end_after(order.timeout_seconds)
            wait += _DYING_SECONDS if wait >= order.timeout_seconds else 0
        return await self.report(item, session, wait)

    async def _confined(self, program: Program) -> Program | None:
        """None under full access. Raises SandboxError."""
        if (confinement := self.place.confinement()) is None:
            return None
        backend = await self.place.backend(confinement)
        argv, env = shield(program.argv, program.env, confinement)
        wrapped = backend.wrap(argv, program.cwd, confinement)
        for caveat in backend.caveats(confinement):
            self.place.warn_once(caveat)
        if os.geteuid() == 0:
            env.setdefault("TAR_OPTIONS", "--no-same-owner")  # tar takes root for able to give files away
            self._warn_if_not_roots(confinement.workspace)
        return program._replace(executable=wrapped[0], argv=tuple(wrapped), env=env)

    async def _obtain_consent(
        self, item: CommandRun, order: CommandSpec, trouble: str | None
    ) -> tuple[tuple[str, ...], bool]:
        place, policy = self.place, self.place.settings.approval
        only_reads = policy == "untrusted" and self.only_reads(order.command, order.cwd)
        facts = approval.CommandFacts(policy, place.has_full_access, trouble is None, order.wants_out, only_reads)
        unconfined = facts.full_access or facts.leaves_sandbox
        grants = (grant("command", order.command, order.cwd, unconfined),)
        if (ruling := approval.for_command(facts)) is approval.Ruling.RUN:
            return grants, False
        reasons = [order.justification, "It would run outside the sandbox." if facts.leaves_sandbox else None, trouble]
        question = CommandApproval(
            id=new_question_id(),
            turn_id=place.turn_id,
            item_id=item.id,
            grants=grants,
            reason=" ".join(filter(None, reasons)) or None,
            command=item.command,
            cwd=order.cwd,
            unconfined=unconfined,
            prefix=syntax.rule_prefix(order.command),
        )
        refusal = f"no sandbox works here ({trouble})" if trouble else "it would have to leave the sandbox"
        await place.consent.obtain(ruling, question, refusal, syntax.plain_commands(order.command))
        return grants, True

    def _warn_if_not_roots(self, workspace: str) -> None:
        with suppress(OSError):
            if (owner := os.stat(workspace).st_uid) and self.place.settings.sandbox.mode == "workspace-write":
                self.place.warn_once(
                    f"The workspace belongs to user {owner}, and a confined command has none of root's powers, so it "
                    "may be unable to write there. Run moorage as that user."
                )

    def _shell(self) -> str:
        """Models write POSIX syntax, which fish and the like do not take."""
        own = [shell for shell in [self.place.env.get("SHELL", "")] if re.fullmatch(r"/.*/(bash|zsh)", shell)]
        return next((shell for shell in [*own, "/bin/bash"] if os.access(shell, os.X_OK)), "/bin/sh")


def _not_started(item: CommandRun, reason: object) -> CommandRun:
    text = f"The command could not start: {reason}"
    return replace(item, status="failed", output=text, printed=text)
