"""The policies that a thread may have, whatever its clients ask for."""

from typing import TypeVar, get_args

from msgspec import Struct
from msgspec.structs import replace

from moorage.domain.errors import InvalidInputError
from moorage.domain.settings import ApprovalPolicy, EditPolicy, Reviewer, Sandbox, SandboxMode, SettingsChange

SANDBOX_MODES: tuple[SandboxMode, ...] = get_args(SandboxMode)
APPROVALS: tuple[ApprovalPolicy, ...] = get_args(ApprovalPolicy)
REVIEWERS: tuple[Reviewer, ...] = get_args(Reviewer)

_UNENFORCED = "a restriction that moorage cannot enforce, which `moorage doctor` names"
_Choice = TypeVar("_Choice")


class Bounds(Struct, frozen=True):
    """The allowed values of each policy. Like the tuples above, each has the strictest first, and none is empty."""

    sandbox_modes: tuple[SandboxMode, ...] = SANDBOX_MODES
    approvals: tuple[ApprovalPolicy, ...] = APPROVALS
    reviewers: tuple[Reviewer, ...] = REVIEWERS
    origin: str = ""
    """Where they are set."""

    def strictest(self) -> "Bounds":
        return replace(self, sandbox_modes=self.sandbox_modes[:1], approvals=self.approvals[:1], origin=_UNENFORCED)

    def sandbox_mode(self, wanted: SandboxMode) -> SandboxMode:
        return _nearest(wanted, self.sandbox_modes, SANDBOX_MODES)

    def approval(self, wanted: ApprovalPolicy) -> ApprovalPolicy:
        return _nearest(wanted, self.approvals, APPROVALS)

    def reviewer(self, wanted: Reviewer) -> Reviewer:
        return _nearest(wanted, self.reviewers, REVIEWERS)

    def allows_edits(self, edits: EditPolicy | None) -> bool:
        """Tells whether an edit policy is allowed, which it is if the other policies could let a patch do as much."""
        can_ask, can_go_unasked = self.approvals != ("never",), self.approvals != ("untrusted",)
        match edits:
            case "ask":
                return can_ask
            case "workspace_session":
                return can_ask and can_go_unasked and self.sandbox_modes != ("read-only",)
            case "session":
                return can_go_unasked and "danger-full-access" in self.sandbox_modes
            case None:
                return True

    def check(self, change: SettingsChange) -> None:
        """Raises InvalidInputError if a client asks for a policy that is not allowed."""
        mode = change.sandbox.mode if isinstance(change.sandbox, Sandbox) else change.sandbox
        for name, wanted, allowed in (
            ("sandbox", mode, self.sandbox_modes),
            ("approval policy", change.approval, self.approvals),
            ("reviewer", change.reviewer, self.reviewers),
        ):
            if wanted and wanted not in allowed:
                raise InvalidInputError(
                    f"The {name} {wanted} is not allowed by {self.origin}. Choose one of: {', '.join(allowed)}."
                )
        if change.edit_policy != "default" and not self.allows_edits(change.edit_policy):
            raise InvalidInputError(
                f"The edit policy {change.edit_policy} is not allowed by {self.origin}. Choose a stricter one."
            )


def _nearest(wanted: _Choice, allowed: tuple[_Choice, ...], order: tuple[_Choice, ...]) -> _Choice:
    """Gives the loosest allowed value that is no looser than `wanted`, or else the strictest allowed one."""
    return next((each for each in reversed(allowed) if order.index(each) <= order.index(wanted)), allowed[0])
