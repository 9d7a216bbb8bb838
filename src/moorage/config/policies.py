"""Reading the approval policy, which a user's and a project's settings spell alike."""

from moorage.config.table import Table
from moorage.domain.bounds import APPROVALS
from moorage.domain.settings import ApprovalPolicy


def read_approval(root: Table, default: ApprovalPolicy) -> ApprovalPolicy:
    written = root.values.get("approval_policy")
    if written == "on-failure" or (isinstance(written, dict) and "granular" in written):
        return "on-request"
    policy: ApprovalPolicy = root.choice("approval_policy", APPROVALS, default)
    return policy
