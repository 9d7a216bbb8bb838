"""What one turn may do.

A thread's settings can change at any time, and some kinds of turn must be stricter than they say. So each turn gets a
policy as it begins, and its tools, its sandbox, the metadata of its MCP calls and its preamble read nothing else. A new
kind of turn is one more function here.
"""

from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from moorage.domain import review
from moorage.domain.agents import ToolFilter
from moorage.domain.builtin_tools import BUILTIN_TOOLS
from moorage.domain.command_rules import CommandRules
from moorage.domain.permissions import in_force, in_mode
from moorage.domain.rights import passes
from moorage.domain.settings import ApprovalPolicy, EditPolicy, Reviewer, Sandbox, ThreadSettings, ToolApprovalMode


class TurnPolicy(Struct, frozen=True, kw_only=True):
    """The rules of one turn. Fields that ThreadSettings also has mean the same here."""

    cwd: str
    folders: tuple[str, ...]
    sandbox: Sandbox
    approval: ApprovalPolicy
    reviewer: Reviewer
    edit_policy: EditPolicy | None
    builtin_tools: tuple[str, ...]
    """The keys of BUILTIN_TOOLS that the turn has, in that table's order."""
    unoffered_tools: tuple[str, ...] = ()
    """Those of them that the model is not told of, since others suit it better. A call of one still runs."""
    base_instructions: str | None
    developer_instructions: str | None
    auto_tool_mode: ToolApprovalMode = "auto"
    """The approval mode of an MCP tool whose server has the mode "auto"."""
    keeps_earlier_approvals: bool = True
    """Whether what the user has allowed for the thread, or always, covers a call that reaches beyond the sandbox."""
    command_rules: CommandRules = CommandRules()
    """What the `.rules` files say."""
    tool_filters: tuple[ToolFilter, ...] = ()
    """A sub-agent's limits. `builtin_tools` has passed them already."""
    is_planning: bool = False
    """The thread is in plan mode. A call that could change something is declined, and nobody is asked about it."""
    mode_instructions: str = ""
    asks_only_in_plan: bool = True
    """Whether the model may put questions to the user in plan mode alone."""

    @property
    def has_full_access(self) -> bool:
        return self.sandbox.mode == "danger-full-access"

    @property
    def follows_host_rules(self) -> bool:
        """Whether a rule can allow a host. A read-only sandbox, as a review has, gets only those that it lists."""
        return self.sandbox.mode != "read-only"

    @property
    def hosts(self) -> tuple[tuple[str, bool], ...]:
        """The patterns of the hosts that confined commands may reach, with True, and may not, with False."""
        from_rules = (each for each in self.command_rules.hosts if self.follows_host_rules or not each[1])
        return (*self.sandbox.hosts, *from_rules)


def ordinary_policy(settings: ThreadSettings, builtin_tools: Collection[str]) -> TurnPolicy:
    """The policy of a turn that follows the thread's settings."""
    return TurnPolicy(
        cwd=settings.cwd,
        folders=settings.folders,
        sandbox=in_force(settings.sandbox, settings.folders),
        approval=settings.approval,
        reviewer=settings.reviewer,
        edit_policy=settings.edit_policy,
        builtin_tools=tuple(key for key in BUILTIN_TOOLS if key in builtin_tools),
        base_instructions=settings.base_instructions,
        developer_instructions=settings.developer_instructions,
    )


def with_rules(policy: TurnPolicy, rules: CommandRules) -> TurnPolicy:
    """Gives a policy its rules. A rule against a host puts an open network behind the proxy, which can enforce it."""
    sandbox, denied = policy.sandbox, [host for host, allows in rules.hosts if not allows]
    if policy.has_full_access and (limited := [*denied, *rules.asked_hosts]):
        # Only a deny keeps a command with full access behind the proxy.
        hosts = dict(sandbox.hosts) | dict.fromkeys(limited, False)
        sandbox = in_force(replace(sandbox, hosts=tuple(hosts.items())))
    elif sandbox.network_access and (denied or rules.asked_hosts):
        sandbox = replace(sandbox, network_access=False, hosts=(("*", True),))
    return replace(policy, sandbox=sandbox, command_rules=rules)


def review_policy(settings: ThreadSettings, builtin_tools: Collection[str]) -> TurnPolicy:
    """The policy of a code review, which changes nothing unless the user approves that very call."""
    policy = ordinary_policy(settings, builtin_tools)
    return replace(
        policy,
        sandbox=in_mode(policy.sandbox, "read-only"),
        edit_policy=None,
        builtin_tools=tuple(key for key in policy.builtin_tools if not BUILTIN_TOOLS[key].edits_files),
        base_instructions=review.INSTRUCTIONS,
        auto_tool_mode="writes",
        keeps_earlier_approvals=False,
    )


def planning(policy: TurnPolicy) -> TurnPolicy:
    """Puts a policy into plan mode. Its tools stay, since another list would cost the provider's prompt cache."""
    return replace(
        policy,
        sandbox=in_mode(policy.sandbox, "read-only"),
        edit_policy=None,
        keeps_earlier_approvals=False,
        is_planning=True,
    )


def filtered(policy: TurnPolicy, filters: tuple[ToolFilter, ...]) -> TurnPolicy:
    """Leaves a sub-agent only the tools that pass its filters. With no commands it needs read_file offered."""
    tools = tuple(key for key in policy.builtin_tools if passes(filters, key))
    stand_ins = {"read_file": "exec_command", "edit_file": "apply_patch", "apply_patch": "edit_file"}
    unoffered = tuple(key for key in policy.unoffered_tools if stand_ins.get(key, key) in tools)
    return replace(policy, builtin_tools=tools, unoffered_tools=unoffered, tool_filters=filters)


def user_command_policy(settings: ThreadSettings) -> TurnPolicy:
    """The policy of a command that the user has typed: nothing confines it, and nobody is asked."""
    return replace(ordinary_policy(settings, ()), sandbox=Sandbox("danger-full-access"), approval="never")
