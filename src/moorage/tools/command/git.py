"""How a line that changes git's data is run: inside the sandbox, with that data opened to it once it is approved."""

import asyncio
import os
import re
from collections.abc import Mapping
from dataclasses import replace as replace_fields
from typing import NamedTuple

from msgspec.structs import replace

from moorage.domain.events import CommandApproval
from moorage.domain.policy import TurnPolicy
from moorage.sandbox.git.repository import find_repository
from moorage.sandbox.paths import within
from moorage.sandbox.policy import Confinement
from moorage.shell.git import CHANGING, GitUse, git_use
from moorage.tools.approval import Ruling, grant, reason_for
from moorage.tools.base import ApprovalRequest
from moorage.tools.context import ToolContext

WANTS_MORE = re.compile(
    r"could not lock config|failed to (sign|write commit)|(cannot|not|failed to) connect|connection refused", re.I
)
"""What git or a hook prints when it misses something of the world outside, besides the usual errors."""

_COMMITTED = re.compile(r"^\[.+ [0-9a-f]{7,}\] ", re.M)
_KEPT_INSIDE = (
    "This line ran inside the sandbox, where git can change its data but not its config or hooks, and can reach no "
    "signing agent."
)
_OPENS = "It stays in the sandbox, and may change git's data, but not its config or hooks."
_LASTS = f"An answer for the thread, or always, covers git {', '.join(CHANGING[:-1])} and {CHANGING[-1]}."


class GitPlan(NamedTuple):
    """What follows from a line's use of git."""

    use: GitUse
    stays_inside: bool = False
    """Whether the line is confined even if the model asked to leave the sandbox."""
    opens: tuple[str, ...] = ()
    """The git directories to open."""
    rules_let_out: bool = False
    """Whether a rule may let the line out, hooks and all. That is only so where git can work in no other way."""
    note: str | None = None
    """What the model is told if the line fails."""

    def closed(self) -> "GitPlan":
        return GitPlan(self.use, note="Changing git's data needs an approval or a rule, and nobody can be asked.")


async def plan_for(context: ToolContext, line: str, cwd: str, *, wants_out: bool) -> GitPlan | None:
    """Gives None for a line that needs no plan. Raises SandboxError."""
    if (use := await asyncio.to_thread(git_use, line, cwd)) is None or (
        confinement := await context.confinement()
    ) is None:
        return None
    if confinement.is_released or not confinement.may_write(confinement.workspace):
        return None
    if not (use.directory and os.path.isdir(directory := os.path.realpath(use.directory))):
        return GitPlan(use)
    if not (repository := find_repository(directory)) or not repository.directories:
        return GitPlan(use)
    opens: tuple[str, ...] = ()
    is_own = confinement.worktree and confinement.worktree.path == repository.top
    if not is_own and not await context.confiner.can_write(confinement, repository.directories):
        if not (_fits(use, repository.top, confinement) and repository.may_open(confinement)):
            return GitPlan(use)
        if why := await context.confiner.why_git_stays_closed(confinement):
            return GitPlan(
                use, rules_let_out=True, note=f"Git's data cannot be opened to a confined command here: {why}."
            )
        opens = repository.directories
    if wants_out and (use.has_other_git or (line, cwd) in context.commands.hindered):
        return GitPlan(use)
    return GitPlan(use, stays_inside=True, opens=opens, note=_KEPT_INSIDE)


def _fits(use: GitUse, top: str, confinement: Confinement) -> bool:
    """A switch from a workspace that is only a part of the checkout would change HEAD, but not the other files."""
    return confinement.may_write(top) or (within(confinement.workspace, top) and not use.changes_files)


def request_to_open(plan: GitPlan, ordinary: ApprovalRequest, policy: TurnPolicy, why: str | None) -> ApprovalRequest:
    """Makes the request that the line would have as an ordinary confined one into the request to open git's data."""
    use, question = plan.use, ordinary.question
    assert isinstance(question, CommandApproval)
    for_git = grant("git", *plan.opens)
    request = replace_fields(
        ordinary,
        ruling=Ruling.REFUSE if policy.approval == "never" else Ruling.ASK,
        refusal="it would change git's data",
    )
    if use.has_other_git or (policy.approval == "untrusted" and not use.is_all):  # the rest needs an answer too
        own = tuple(grant("with git", each) for each in question.grants)
        return replace_fields(request, question=replace(question, grants=own, reason=reason_for(why, _OPENS)))
    question = replace(question, grants=(for_git,), prefix=use.commands[0][:2], reason=reason_for(why, _OPENS))
    return replace_fields(
        request, question=question, line=use.line, lasting=_LASTS, prefixes=[("git", name) for name in CHANGING]
    )


def without_rules(request: ApprovalRequest) -> ApprovalRequest:
    """Makes a request to leave the sandbox into one that no rule covers, and whose answer makes none."""
    question = request.question
    assert isinstance(question, CommandApproval)
    return replace_fields(request, question=replace(question, prefix=None), line=None, lasting=None)


def may_hide_failure(line: str, printed: str) -> bool:
    """Whether git may have failed in a line that ended with code 0. If not, the errors are a hook's, and harmless."""
    return any(joint in line for joint in "|;\n") and not _COMMITTED.search(printed)


def without_upkeep(env: Mapping[str, str]) -> dict[str, str]:
    """Keeps git from starting its upkeep in the background, which would lose its access halfway and leave locks."""
    return with_settings(env, {"maintenance.auto": "false", "gc.auto": "0"})


def with_settings(env: Mapping[str, str], settings: Mapping[str, str]) -> dict[str, str]:
    """Adds settings of git's, which win over its files and give way to `-c`."""
    given = env.get("GIT_CONFIG_COUNT", "")
    count, more = int(given) if given.isdecimal() else 0, dict[str, str]()
    for key, value in settings.items():
        more |= {f"GIT_CONFIG_KEY_{count}": key, f"GIT_CONFIG_VALUE_{count}": value}
        count += 1
    return {**env, **more, "GIT_CONFIG_COUNT": str(count)}
