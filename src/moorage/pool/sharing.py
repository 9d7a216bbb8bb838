"""Who shares a process: the verdict on a server, and the place that follows for each request."""

from enum import Enum, StrEnum, auto
from typing import NamedTuple

from moorage.domain.settings import Share
from moorage.pool.known import Known
from moorage.wire import mcp


class Mode(StrEnum):
    SHARED = "shared"
    COPY_ON_WRITE = "copy-on-write"
    PRIVATE = "private"
    UNDECIDED = "undecided"


class Verdict(NamedTuple):
    mode: Mode
    reason: str


class Facts(NamedTuple):
    share: Share = "auto"
    sharing_on: bool = True
    pinned_version: str | None = None
    asks_at_start: bool = False
    version: str | None = None
    known: Known | None = None
    has_leases: bool = False
    is_for_agent: bool = False


class Destination(Enum):
    COMMON = auto()
    OWN = auto()
    TAKE_OVER_COMMON = auto()
    NEW_OWN = auto()


def judge(facts: Facts) -> Verdict:
    if not facts.sharing_on:
        return Verdict(Mode.PRIVATE, "mcp_connection_sharing is off")
    if facts.share != "auto":
        return Verdict(_mode_of(facts.share), f'its entry says share = "{facts.share}"')
    if facts.pinned_version in mcp.HANDSHAKE_VERSIONS:
        return Verdict(Mode.PRIVATE, f"{mcp.VERSION_VARIABLE} pins it to {facts.pinned_version}")
    if facts.asks_at_start:
        return Verdict(Mode.PRIVATE, "it asks for input while starting")
    if facts.known:
        return Verdict(_mode_of(facts.known.share), f"known server: {facts.known.reason}")
    if facts.version is None:
        return Verdict(Mode.UNDECIDED, "it has not yet said which MCP version it speaks")
    if facts.version != mcp.STATELESS_VERSION:
        return Verdict(
            Mode.COPY_ON_WRITE, f"it speaks MCP {facts.version}, so a thread that writes gets its own process"
        )
    if facts.is_for_agent and not facts.has_leases:  # the agent had its own copy, and the version promises nothing
        return Verdict(Mode.COPY_ON_WRITE, "it may keep state, so an agent that writes gets its own process")
    return Verdict(Mode.SHARED, f"it speaks MCP {facts.version}, a stateless protocol")


def place(mode: Mode, *, writes: bool, has_own: bool, common_is_untouched: bool) -> Destination:
    """`writes` covers this request and the lease's earlier ones; `common_is_untouched` means by other leases."""
    if mode is not Mode.PRIVATE and not (mode is Mode.COPY_ON_WRITE and writes):
        return Destination.COMMON
    if has_own:
        return Destination.OWN
    return Destination.TAKE_OVER_COMMON if common_is_untouched else Destination.NEW_OWN


def _mode_of(share: Share) -> Mode:
    return {"always": Mode.SHARED, "never": Mode.PRIVATE}.get(share, Mode.COPY_ON_WRITE)
