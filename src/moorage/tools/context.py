"""Where a turn's tools work, and under which rules."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from moorage.domain.events import Answer, Signal
from moorage.domain.settings import ThreadSettings
from moorage.sandbox.base import Backend
from moorage.sandbox.policy import Confinement
from moorage.tools.gate import Gate
from moorage.tools.output.spill import Spill


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolContext:
    thread_id: str
    turn_id: str
    settings: ThreadSettings
    env: Mapping[str, str]
    """For commands: the client's, without its model keys."""
    umask: int
    output_budget: int
    spill: Spill
    consent: Gate
    confinement: Callable[[], Confinement | None]
    """Worked out for each call, as the last one may have made a repository. None under full access."""
    in_workspace: Callable[[Iterable[str]], bool]
    """Whether all these real paths are in the workspace, and none of them in a part that it protects."""
    backend: Callable[[Confinement], Awaitable[Backend]]
    call_meta: Callable[[], dict[str, Any]]
    """The `_meta` for a request to an MCP server."""
    publish: Callable[[Signal], None]
    warn_once: Callable[[str], None]
    elicit: Callable[[str, dict[str, Any]], Awaitable[Answer]]

    @property
    def has_full_access(self) -> bool:
        return self.settings.sandbox.mode == "danger-full-access"
