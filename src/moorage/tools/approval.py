"""Which calls need approval. These rules do no I/O; the gate then applies what the user has already allowed."""

import json
import shlex
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from moorage.domain.settings import ApprovalPolicy, EditPolicy, ToolApprovalMode


class Ruling(Enum):
    """What the policy says of one call."""

    RUN = auto()
    ASK = auto()
    REFUSE = auto()
    FORBID = auto()
    """A rule is against it, and no approval helps."""


class CommandFacts(NamedTuple):
    """What decides whether a command needs approval."""

    policy: ApprovalPolicy
    full_access: bool
    sandbox_works: bool
    wants_out: bool
    only_reads: bool

    @property
    def leaves_sandbox(self) -> bool:
        """Whether the command would run unconfined, though the thread's policy confines."""
        return not self.full_access and (self.wants_out or not self.sandbox_works)


def grant(*parts: object) -> str:
    """Names what "accept for the thread" covers. Grants are stored, so their form must stay."""
    return json.dumps(parts)


def reason_for(*sentences: str | None) -> str | None:
    """Joins the reasons for a question. A model's own may lack its full stop."""
    texts = [text for each in sentences if (text := (each or "").strip())]
    return " ".join(text + "." * (text.rstrip("\"')")[-1:] not in ".?!…\u3002\uff1f\uff01") for text in texts) or None


def about_prefixes(prefixes: Sequence[tuple[str, ...]]) -> str | None:
    """Names the rules that "always allow" would store, if there are several, since clients show only the first."""
    named = " and ".join(f"`{shlex.join(prefix)}`" for prefix in prefixes)
    return f"Always allowing it stores rules for {named}." if prefixes[1:] else None


def for_command(facts: CommandFacts) -> Ruling:
    return _ruling(facts.policy, facts.leaves_sandbox or (facts.policy == "untrusted" and not facts.only_reads))


def for_input(policy: ApprovalPolicy, *, only_reads: bool, beyond_policy: bool) -> Ruling:
    """Rules on typing into a running command. What is typed into a shell or an interpreter is a command too."""
    return _ruling(policy, beyond_policy or (policy == "untrusted" and not only_reads))


def for_host(policy: ApprovalPolicy) -> Ruling:
    """Rules on a connection to a host that is not listed."""
    return _ruling(policy, True)


def for_patch(policy: ApprovalPolicy, *, all_writable: bool) -> Ruling:
    return _ruling(policy, policy == "untrusted" or not all_writable)


def for_edit(policy: EditPolicy, *, in_workspace: bool) -> Ruling:
    """Rules on a patch under an editor's own edit policy, which takes the place of `for_patch`."""
    return Ruling.RUN if policy == "session" or (policy == "workspace_session" and in_workspace) else Ruling.ASK


def for_tool(policy: ApprovalPolicy, mode: ToolApprovalMode, hints: dict[str, Any], *, full_access: bool) -> Ruling:
    """Rules on an MCP tool, from its approval mode and its annotations."""
    if mode in ("approve", "prompt"):
        return _ruling(policy, mode == "prompt")
    if hints.get("readOnlyHint") is True:
        return Ruling.RUN
    if mode == "writes" or policy == "untrusted":
        return _ruling(policy, True)
    is_harmless = hints.get("destructiveHint") is False and hints.get("openWorldHint") is False
    return _ruling(policy, not is_harmless and not (full_access and policy == "never"))


def _ruling(policy: ApprovalPolicy, needs_approval: bool) -> Ruling:
    if not needs_approval:
        return Ruling.RUN
    return Ruling.REFUSE if policy == "never" else Ruling.ASK
