"""Running one command: its sandbox, the approval that it needs, and what the model is told of it."""

import asyncio
import dataclasses
import os
import re
import shlex
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, NamedTuple

from msgspec import Meta
from msgspec.structs import replace

from moorage.domain.errors import SandboxError
from moorage.domain.events import CommandApproval, Delta
from moorage.domain.ids import new_question_id
from moorage.domain.items import CommandRun
from moorage.domain.permissions import denies
from moorage.process.child import Program, SpawnError, describe_exit
from moorage.sandbox import caches
from moorage.sandbox.bubblewrap import vanished_folder
from moorage.sandbox.confiner import MOST_STARTS, Confined
from moorage.sandbox.policy import Confinement
from moorage.sandbox.worktree.layout import Worktree
from moorage.shell import prefixes, read_only
from moorage.tools import approval
from moorage.tools.approval import Ruling, grant
from moorage.tools.base import ApprovalRequest, Invocation, Origin
from moorage.tools.command import git
from moorage.tools.command.login.variables import held_back
from moorage.tools.command.processes import Input, Purpose, RunningCommand, session_ids
from moorage.tools.command.unattended import unattended
from moorage.tools.command.waiting import Waiting
from moorage.tools.context import ToolContext

DEFAULT_YIELD_MS = 10_000
LONGEST_MS = 24 * 3600 * 1000

Milliseconds = Annotated[float, Meta(ge=0)]

_DENIED = re.compile(
    r"read-only file system|permission denied|operation not permitted|network is unreachable|name resolution|"
    r"could not resolve|EAI_AGAIN|EACCES|EROFS|ptrace",
    re.I,
)
_WAY_OUT = (
    'If the command needs more access, run it again with sandbox_permissions "require_escalated" and a justification.'
)
_WILL_WAKE = "[moorage: you will get a message when it exits, also after you have ended your turn.]"
_START_SECONDS = 0.25
_DYING_SECONDS = 5


class CommandSpec(NamedTuple):
    """A command that the model or the user has asked for."""

    command: str
    cwd: str
    wait_seconds: float
    timeout_seconds: float | None = None
    stdin: Input = "none"
    budget: int | None = None
    wants_out: bool = False
    justification: str | None = None
    is_let_out: bool = False
    """Whether the user's rules take it out of the sandbox, though the model has not asked for that."""
    git_plan: git.GitPlan | None = None
    wakes: bool = False


class CommandRunner:
    """Prepares and runs shell commands under one turn's policy."""

    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._lent: set[caches.Loan] = set()

    def only_reads(self, command: str, cwd: str) -> bool:
        is_home = cwd == self._context.policy.cwd
        return read_only.only_reads(command if is_home else f"cd {shlex.quote(cwd)} && {command}")

    async def prepare(self, origin: Origin, spec: CommandSpec) -> Invocation:
        """Prepares a command of the model's. Whether it needs approval depends on whether it can be confined."""
        item = self._item(CommandRun(**origin, command="", cwd=""), spec)
        if not os.path.isdir(spec.cwd):
            return Invocation.of_failure(item, _not_started(item, f"{spec.cwd} is not a directory"))
        is_planning = self._context.policy.is_planning
        if is_planning and spec.wants_out:
            return Invocation.barred_by_plan(item, "no command may leave the sandbox")
        is_asked_out, spec = spec.wants_out, await self._planned(spec)
        confined, trouble = None, None
        if not spec.wants_out:
            try:
                confined = await self._confined(spec)
            except SandboxError as error:
                if denies(self._context.policy.sandbox):
                    return self._cannot_deny(item, error)
                trouble = str(error)
                so = "plan mode runs only those that are known to read" if is_planning else "each needs approval"
                self._context.viewers.warn_once(f"Commands cannot be confined, so {so}. {trouble}")
        elif denies(self._context.policy.sandbox):
            try:
                confined = await self._confined(spec, is_released=True)
            except SandboxError as error:
                return self._cannot_deny(item, error)
        if is_planning and trouble and not self.only_reads(spec.command, spec.cwd):
            return Invocation.barred_by_plan(item, "with no sandbox here, only plain commands that read can run")
        needed = None if is_planning and trouble else self._approval(item, spec, trouble)

        def keep_git_closed() -> None:
            nonlocal spec
            spec = spec._replace(git_plan=spec.git_plan and spec.git_plan.closed())

        if needed and needed.is_confined and spec.git_plan and spec.git_plan.opens and not is_asked_out:
            needed = dataclasses.replace(needed, do_without=keep_git_closed)

        async def run() -> CommandRun:
            ready = confined
            if confined and needed:  # a repository may have been made while the question was open
                try:
                    ready = await self._confined(spec, is_released=confined.confinement.is_released)
                except SandboxError as error:
                    return _not_started(item, error)
            if ready:
                return await self._run_confined(item, spec, ready)
            return await self._run(item, spec, await self._program(spec))

        return Invocation(item, run, needed)

    async def run_for_user(self, item: CommandRun, line: str, seconds: float) -> CommandRun:
        """Runs a command that the user has typed, which nothing confines."""
        spec = CommandSpec(line, self._context.policy.cwd, seconds, seconds)
        item = self._item(item, spec)
        if not os.path.isdir(spec.cwd):
            return _not_started(item, f"{spec.cwd} is not a directory")
        return await self._run(item, spec, await self._program(spec))

    async def report(self, item: CommandRun, running: RunningCommand, seconds: float) -> CommandRun:
        """Waits up to `seconds` for the command to exit, and returns the item with what it has printed."""
        context, began = self._context, time.monotonic()
        try:
            printed, for_viewers, has_exited = await running.watch(
                seconds, lambda: context.network.open_question if context.network else None
            )
        except SpawnError as error:
            context.commands.forget(running)
            return _not_started(item, error)
        item = replace(item, printed=for_viewers, duration_ms=round((time.monotonic() - began) * 1000))
        news = context.network.news() if context.network else ""
        if worktree := self._worktree:
            from moorage.tools.command.worktree import news_of  # only a worktree needs it

            news += await news_of(worktree, context.env)
        if not has_exited:
            state = f"Process running with session ID {running.id}{_about_input(running)}"
            return replace(item, status="completed", session=running.id, output=f"{state}\nOutput:\n{printed}{news}")
        context.commands.forget(running)
        code, hint = running.child.exited.result(), ""
        state = f"Process exited with code {code}" if code >= 0 else f"Process ended by {describe_exit(code)}"
        if running.timed_out_after is not None:
            state = f"Process timed out after {running.timed_out_after:g} s and was ended"
        elif running.purpose.sandbox and _was_hindered(running.purpose, code, printed):
            if running.purpose.is_kept_inside:
                context.commands.hindered.append((running.purpose.command, running.purpose.cwd))
            advice = [*running.purpose.lacks, *([] if context.policy.approval == "never" else [_WAY_OUT])]
            advice = ["Nothing can be changed in plan mode."] if context.policy.is_planning else advice
            if advice and (code or git.may_hide_failure(running.purpose.command, printed)):
                hint = f"\n[moorage: the sandbox may have caused this. {' '.join(advice)}]"
        if lack := running.child.lack_of_memory():
            hint += f"\n[moorage: {lack}.]"
        return replace(
            item,
            status="failed" if running.exit_code else "completed",
            exit_code=running.exit_code,
            output=f"{state}\nOutput:\n{printed}{news}{hint}",
        )

    async def _planned(self, spec: CommandSpec) -> CommandSpec:
        """Settles whether the command is to leave the sandbox. A line of git's stays inside if it can work there."""
        plan = None
        if "git" in spec.command and not self._context.policy.has_full_access:
            with suppress(SandboxError):  # confining the command meets the same error, and reports it
                plan = await git.plan_for(self._context, spec.command, spec.cwd, wants_out=spec.wants_out)
        wants_out = spec.wants_out or (spec.is_let_out and (plan is None or plan.rules_let_out))
        return spec._replace(wants_out=wants_out and not (plan and plan.stays_inside), git_plan=plan)

    async def _run_confined(self, item: CommandRun, spec: CommandSpec, confined: Confined) -> CommandRun:
        """Runs a command, and starts it anew if its sandbox was not made because a protected folder vanished."""
        if confined.confinement.metadata:  # a failed start has to be seen here
            spec = spec._replace(wait_seconds=max(spec.wait_seconds, _START_SECONDS))
        for _ in range(MOST_STARTS):
            began, ended = time.time(), await self._run(item, spec, confined.program, confined)
            if ended.exit_code != 1 or not (folder := vanished_folder(ended.printed, confined.confinement)):
                break
            try:
                confined = await self._context.confiner.wrap_anew(confined, folder, began)
            except SandboxError as error:
                return _not_started(item, error)
        return ended

    async def _run(
        self, item: CommandRun, spec: CommandSpec, program: Program, confined: Confined | None = None
    ) -> CommandRun:
        context = self._context
        is_confined = confined is not None and confined.confinement.is_released == context.policy.has_full_access
        plan = spec.git_plan
        purpose = Purpose(
            turn_id=context.turn_id,
            item_id=item.id,
            command=spec.command,
            shown=item.command,
            cwd=spec.cwd,
            sandbox=(context.policy.sandbox, context.policy.cwd) if is_confined else None,
            grants=_grants(spec, unconfined=not is_confined),
            lacks=(plan.note,) if plan and plan.note else tuple(confined.lacks) if confined else (),
            is_kept_inside=bool(plan and plan.stays_inside),
        )
        budget = min(spec.budget or context.output_budget, context.output_budget)

        def show(text: str) -> None:
            context.viewers.publish(Delta(context.turn_id, purpose.item_id, "output", text))

        assert item.planned_session
        if worktree := self._worktree:
            from moorage.tools.command.worktree import catch_up, catch_up_after  # only a worktree needs them

            await catch_up(worktree, context.env)
        confinement, only_reads = (
            confined.confinement if confined else None,
            partial(self.only_reads, spec.command, spec.cwd),
        )
        async with context.recorder.watching(item.id, spec.cwd, confinement, only_reads) as follow:
            try:
                running = context.commands.start(
                    item.planned_session, program, spec.stdin, purpose, budget, context.spill, show
                )
            except OSError as error:
                return _not_started(item, error)
            follow(running.child)
            if context.network:
                context.network.started(running.child, program)
                if program.namespaces:
                    running.published = context.network.published
            wait = spec.wait_seconds
            if spec.timeout_seconds is not None:
                running.end_after(spec.timeout_seconds)
                wait += _DYING_SECONDS if wait >= spec.timeout_seconds else 0
            try:
                item = await self.report(item, running, wait)
            finally:
                if worktree and (item.exit_code is None or not running.child.gone.done()):
                    catch_up_after(running.child, worktree, context.env)
        item = replace(item, goes_on=item.session is not None)
        if item.goes_on and spec.wakes:
            item = replace(item, wakes=True, output=f"{item.output}\n{_WILL_WAKE}")
        if item.goes_on or not running.child.gone.done():
            context.commands.follow(running, item)
        return item

    def _item(self, item: CommandRun, spec: CommandSpec) -> CommandRun:
        command = shlex.join(shell_argv(spec.command, self._context.env))
        return replace(item, command=command, cwd=spec.cwd, planned_session=next(session_ids))

    async def _program(self, spec: CommandSpec, confinement: Confinement | None = None) -> Program:
        context, argv = self._context, shell_argv(spec.command, self._context.env)
        given = await context.login.variables(is_confined=bool(confinement and not confinement.is_released))
        env = unattended(given.env, given.chosen) | {"PWD": spec.cwd}
        env |= {"TERM": "xterm"} if spec.stdin == "terminal" else {}
        if confinement and confinement.worktree:  # the sandbox would not see a PATH that is held back
            env = confinement.worktree.with_inner_git(env)
        return held_back(Program(argv[0], argv, env, spec.cwd, context.umask), env.keys() & given.doubtful)

    async def _confined(self, spec: CommandSpec, *, is_released: bool = False) -> Confined | None:
        """The command inside the turn's sandbox, or None under full access. Raises SandboxError."""
        if (confinement := await self._context.confinement(is_released=is_released)) is None:
            return None
        program = await self._program(spec, confinement)
        if os.geteuid() == 0:  # tar takes root for able to give files away
            program = program._replace(env={"TAR_OPTIONS": "--no-same-owner", **program.env})
        if confinement.is_released:  # like an unconfined command, it must not use the project's caches
            return await self._wrapped(program, confinement)
        if spec.git_plan and spec.git_plan.opens:
            program = program._replace(env=git.without_upkeep(program.env))
            confinement = dataclasses.replace(confinement, git_data=spec.git_plan.opens)
        confinement, folder = self._context.confiner.with_caches(confinement, self._project)
        env, loans = caches.redirect(folder, program.env, spec.cwd, spec.command, confinement.may_write)
        for loan in loans:
            if (
                loan not in self._lent
                and os.path.isdir(loan.source)
                and confinement.may_read(os.path.realpath(loan.source))
            ):
                await asyncio.to_thread(caches.lend, loan, folder)
                self._lent.add(loan)
        return await self._wrapped(program._replace(env=env), confinement)

    async def _wrapped(self, program: Program, confinement: Confinement) -> Confined:
        enter = self._context.network.enter if self._context.network else None
        confined = await self._context.confiner.wrap(program, confinement, enter)
        for caveat in confined.caveats:
            self._context.viewers.warn_once(caveat)
        if os.geteuid() == 0:
            self._warn_if_not_roots(confinement.workspace)
        return confined

    @cached_property
    def _project(self) -> Path:
        """Whose caches the commands use. A thread's worktree has those of its main checkout."""
        return Path(self._worktree.project) if self._worktree else self._context.project

    @cached_property
    def _worktree(self) -> Worktree | None:
        return self._context.confiner.worktree_of(self._context.policy.cwd)

    def _cannot_deny(self, item: CommandRun, error: SandboxError) -> Invocation:
        """Refuses a command that could run only unconfined. An approval must not lift what a profile denies."""
        why = f"Commands are refused, since no sandbox can keep what the permission profile denies. {error}"
        self._context.viewers.warn_once(why)
        return Invocation.of_failure(item, _not_started(item, why))

    def _approval(self, item: CommandRun, spec: CommandSpec, trouble: str | None) -> ApprovalRequest | None:
        """The approval that the command needs, if any. `trouble` says why no sandbox works."""
        policy = self._context.policy
        only_reads = policy.approval == "untrusted" and self.only_reads(spec.command, spec.cwd)
        facts = approval.CommandFacts(policy.approval, policy.has_full_access, not trouble, spec.wants_out, only_reads)
        plan = None if trouble else spec.git_plan
        if (ruling := approval.for_command(facts)) is Ruling.RUN and not (plan and plan.opens):
            return None
        unconfined = facts.full_access or facts.leaves_sandbox
        reasons = [spec.justification, "It would run outside the sandbox." if facts.leaves_sandbox else None, trouble]
        if facts.leaves_sandbox and denies(policy.sandbox):
            reasons.append("What the permission profile denies stays denied.")
        offered = prefixes.rule_prefixes(spec.command)
        question = CommandApproval(
            id=new_question_id(),
            turn_id=self._context.turn_id,
            item_id=item.id,
            grants=_grants(spec, unconfined=unconfined),
            reason=approval.reason_for(*reasons),
            command=item.command,
            cwd=spec.cwd,
            unconfined=unconfined,
            prefix=offered[0] if offered else None,
        )
        refusal = f"no sandbox works here ({trouble})" if trouble else "it would have to leave the sandbox"
        request = ApprovalRequest(
            ruling,
            question,
            refusal,
            spec.command,
            is_confined=not unconfined,
            lasting=approval.about_prefixes(offered),
        )
        if plan and plan.opens:
            return git.request_to_open(plan, request, policy, spec.justification)
        return git.without_rules(request) if plan and unconfined and not plan.rules_let_out else request

    def _warn_if_not_roots(self, workspace: str) -> None:
        with suppress(OSError):
            if (owner := os.stat(workspace).st_uid) and self._context.policy.sandbox.mode == "workspace-write":
                self._context.viewers.warn_once(
                    f"The workspace belongs to user {owner}, and a confined command has none of root's powers, so it "
                    "may be unable to write there. Run moorage as that user."
                )


def shell_argv(line: str, env: Mapping[str, str]) -> tuple[str, ...]:
    """The words that run a line in the user's shell, or in bash: models write POSIX syntax, which fish refuses."""
    own = [shell for shell in [env.get("SHELL", "")] if re.fullmatch(r"/.*/(bash|zsh)", shell)]
    return next((shell for shell in [*own, "/bin/bash"] if os.access(shell, os.X_OK)), "/bin/sh"), "-c", line


def _about_input(running: RunningCommand) -> str:
    if running.waiting is Waiting.NO:
        return ""
    if running.stdin == "none":
        return "\nIt is waiting for input, and has none. End it by typing \\u0003, and run it with tty set to true."
    if running.waiting is Waiting.PERHAPS:
        return "\nIt may be waiting for input, which write_stdin can give it."
    return "\nIt is waiting for input. No person will answer: type with write_stdin, or end it with \\u0003."


def _was_hindered(purpose: Purpose, code: int, printed: str) -> bool:
    if purpose.is_kept_inside:  # a pipe can hide its failure, and the model would then never get out
        return bool(_DENIED.search(printed) or git.WANTS_MORE.search(printed))
    return bool(code and _DENIED.search(printed))


def _grants(spec: CommandSpec, *, unconfined: bool) -> tuple[str, ...]:
    return (grant("command", spec.command, spec.cwd, unconfined),)


def _not_started(item: CommandRun, reason: object) -> CommandRun:
    text = f"The command could not start: {reason}"
    return replace(item, status="failed", output=text, printed=text)
