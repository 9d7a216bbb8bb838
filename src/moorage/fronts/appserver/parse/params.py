"""Requests in Codex's shapes, turned into the domain's values."""

import re

from moorage.domain import review
from moorage.domain.errors import InvalidInputError
from moorage.domain.events import (
    Action,
    Answer,
    CommandApproval,
    Elicitation,
    NetworkApproval,
    PatchApproval,
    Question,
    ToolApproval,
)
from moorage.domain.settings import ApprovalPolicy, Sandbox, SandboxMode, SettingsChange
from moorage.wire import appserver as wire
from moorage.wire.bulk import RawJson
from moorage.wire.codec import decode

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_PERSISTENCE: dict[str, Action] = {"session": "accept_for_thread", "always": "accept_always"}
_MODES: dict[str, SandboxMode] = {"readOnly": "read-only", "workspaceWrite": "workspace-write"}


def thread_id(text: str, what: str = "thread id") -> str:
    if not _UUID.fullmatch(text.lower()):
        raise InvalidInputError(f"invalid {what}: {text[:100]!r} is not a UUID; `moorage threads --json` gives the ids")
    return text.lower()


def thread_change(options: wire.ThreadOptions) -> SettingsChange:
    _refuse_unsupported(environments=options.environments)
    if isinstance(options, wire.ThreadResume):
        _refuse_unsupported(history=options.history, path=options.path)
    return SettingsChange(
        cwd=options.cwd,
        model=options.model or None,
        provider=options.model_provider or None,
        approval=_approval(options.approval_policy),
        reviewer=options.approvals_reviewer,
        sandbox=options.sandbox,
        profile=options.permissions or None,
        base_instructions=options.base_instructions,
        developer_instructions=options.developer_instructions,
    )


def turn_change(params: wire.SettingsUpdate) -> SettingsChange:
    mode = params.collaboration_mode
    _refuse_unsupported(environments=params.environments)
    if isinstance(params, wire.TurnStart):
        _refuse_unsupported(toolOutput=params.tool_output)
    preset = (mode and mode.settings) or wire.ModeSettings()
    return SettingsChange(
        mode=mode.mode if mode else None,
        mode_instructions=preset.developer_instructions,
        cwd=params.cwd,
        model=preset.model or params.model or None,
        provider=params.model_provider or None,
        effort=preset.reasoning_effort or params.effort,
        approval=_approval(params.approval_policy),
        reviewer=params.approvals_reviewer,
        sandbox=sandbox_of(params.sandbox_policy) if params.sandbox_policy else None,
        profile=params.permissions or None,
    )


def review_of(target: wire.ReviewTarget) -> tuple[str, str]:
    """Gives what viewers are told is under review, and the request to the model."""
    if target.type == "uncommittedChanges":
        return "current changes", review.of_uncommitted_changes()
    key = {"baseBranch": "branch", "commit": "sha", "custom": "instructions"}[target.type]
    given = (getattr(target, key) or "").strip()
    if not given or (key != "instructions" and given.startswith("-")):
        raise InvalidInputError(f"the review's `{key}` must not be empty, nor an option")
    if key == "branch":
        return f"changes against '{given}'", review.against_branch(given)
    if key == "sha":
        return f"commit {given[:7]}" + (f": {target.title}" if target.title else ""), review.of_commit(given)
    return given, given


def answer(question: Question, reply: RawJson) -> Answer:
    """Reads a client's reply to a question. Raises ValueError if it is not clear."""
    if isinstance(question, CommandApproval | PatchApproval):
        said = decode(reply, wire.ApprovalReply)
        decision = said.decision
        if isinstance(decision, wire.AcceptAlways):
            return Answer("accept_always", prefix=decision.accept_with_execpolicy_amendment.execpolicy_amendment)
        return Answer("accept_for_thread" if decision == "acceptForSession" else decision, reason=said.reason)
    if isinstance(question, NetworkApproval):
        return _about_host(question, decode(reply, wire.NetworkReply))
    if isinstance(question, Elicitation) and question.questions:
        return Answer("accept", {key: each.answers for key, each in decode(reply, wire.InputReply).answers.items()})
    given = decode(reply, wire.ElicitationReply)
    if isinstance(question, ToolApproval) and given.action == "accept" and isinstance(given.meta, dict):
        return Answer(_PERSISTENCE.get(str(given.meta.get("persist")), "accept"))
    return Answer(
        given.action, given.content, given.meta, reason=given.reason if isinstance(given.reason, str) else None
    )


def _about_host(question: NetworkApproval, reply: wire.NetworkReply) -> Answer:
    if not isinstance(decision := reply.decision, wire.AmendHosts):
        return Answer("accept_for_thread" if decision == "acceptForSession" else decision, reason=reply.reason)
    rule = decision.apply_network_policy_amendment.network_policy_amendment
    if rule.host != question.host:
        raise ValueError(f"the amendment is not for {question.host}")
    if rule.action == "deny":
        raise ValueError("moorage stores no denial. Deny the host with a network_rule in a .rules file")
    return Answer("accept_always")


def _refuse_unsupported(**given: object) -> None:
    for name, value in given.items():
        if value:
            raise InvalidInputError(f"{name} is not supported by moorage; leave it out")


def _approval(given: wire.Approval) -> ApprovalPolicy | None:
    return "on-request" if isinstance(given, dict) or given == "on-failure" else given


def sandbox_of(policy: wire.SandboxPolicy) -> Sandbox:
    """Reads a sandbox policy. Under an external sandbox, the client has confined moorage as a whole."""
    return Sandbox(
        _MODES.get(policy.type, "danger-full-access"),
        policy.writable_roots or (),
        policy.network_access in (True, "enabled"),
        bool(policy.exclude_slash_tmp),
        bool(policy.exclude_tmpdir_env_var),
    )
