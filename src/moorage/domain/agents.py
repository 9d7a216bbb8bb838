"""What makes a thread a sub-agent, and how its parent's model is told of it. These types are stored."""

from typing import Literal

from msgspec import Struct

from moorage.domain.settings import SandboxMode

SOURCE = "subAgentThreadSpawn"
"""The source of every child, which is also Codex's word for it in a list's filter."""

AgentStatus = Literal["pending_init", "running", "completed", "errored", "interrupted", "shutdown", "not_found"]


class ToolFilter(Struct, frozen=True):
    """A limit on a child's tools. A name is a key of BUILTIN_TOOLS, `mcp__SERVER` or `mcp__SERVER__TOOL`."""

    only: tuple[str, ...] | None = None
    never: tuple[str, ...] = ()
    """Unlike `only`, these may have `*` for any text."""


class Parentage(Struct, frozen=True, kw_only=True):
    """Whose child a thread is, and the limits that it was started with, which nothing lifts."""

    ancestors: tuple[str, ...]
    """From the top of its tree down to its parent."""
    nickname: str
    role: str | None = None
    filters: tuple[ToolFilter, ...] = ()
    """A tool has to pass all of them."""
    widest_sandbox: SandboxMode = "danger-full-access"
    """What its role allows."""

    @property
    def parent_id(self) -> str:
        return self.ancestors[-1]


class AgentState(Struct, frozen=True):
    """Where a child stood when its parent looked."""

    status: AgentStatus
    message: str | None = None
    """Its answer, or why it has none."""
    turn_id: str | None = None
    """The turn whose end this reports."""
    nickname: str | None = None

    @property
    def is_final(self) -> bool:
        return self.status not in ("pending_init", "running")

    @property
    def for_model(self) -> object:
        """The status as Codex writes it in a tool's output."""
        return {self.status: self.message} if self.status in ("completed", "errored") else self.status
