"""The rules of sharing, as pure functions: the verdict on a server, and the destination of each request."""

from enum import Enum, StrEnum, auto
from typing import NamedTuple

from moorage.domain.settings import Share
from moorage.pool.known import Known
from moorage.wire import mcp


class SharingMode(StrEnum):
    """How the leases of one server share processes."""

    SHARED = "shared"
    COPY_ON_WRITE = "copy-on-write"
    PRIVATE = "private"
    UNDECIDED = "undecided"


class SharingVerdict(NamedTuple):
    """A mode, with the reason that `moorage ps` shows."""

    mode: SharingMode
    reason: str


class Facts(NamedTuple):
    """All that the verdict on a server depends on."""

    share: Share = "auto"
    sharing_on: bool = True
    pinned_version: str | None = None
    asks_at_start: bool = False
    version: str | None = None
    known: Known | None = None
    has_leases: bool = False
    is_for_agent: bool = False


class Destination(Enum):
    """The slot that a lease's next request goes to."""

    COMMON = auto()
    OWN = auto()
    TAKE_OVER_COMMON = auto()
    NEW_OWN = auto()


def judge(facts: Facts) -> SharingVerdict:
    """Decides how a server is shared. The first rule that fits wins."""
    if not facts.sharing_on:
        return SharingVerdict(SharingMode.PRIVATE, "mcp_connection_sharing is off")
    if facts.share != "auto":
        return SharingVerdict(_mode_of(facts.share), f'its entry says share = "{facts.share}"')
    if facts.pinned_version in mcp.HANDSHAKE_VERSIONS:
        return SharingVerdict(SharingMode.PRIVATE, f"{mcp.VERSION_VARIABLE} pins it to {facts.pinned_version}")
    if facts.asks_at_start:
        return SharingVerdict(SharingMode.PRIVATE, "it asks for input while starting")
    if facts.known:
        return SharingVerdict(_mode_of(facts.known.share), f"known server: {facts.known.reason}")
    if facts.version is None:
        return SharingVerdict(SharingMode.UNDECIDED, "it has not yet said which MCP version it speaks")
    if facts.version != mcp.STATELESS_VERSION:
        return SharingVerdict(
            SharingMode.COPY_ON_WRITE, f"it speaks MCP {facts.version}, so a thread that writes gets its own process"
        )
    if facts.is_for_agent and not facts.has_leases:  # the agent had its own copy, and the version promises nothing
        return SharingVerdict(
            SharingMode.COPY_ON_WRITE, "it may keep state, so an agent that writes gets its own process"
        )
    return SharingVerdict(SharingMode.SHARED, f"it speaks MCP {facts.version}, a stateless protocol")


def destination(mode: SharingMode, *, writes: bool, has_own: bool, common_is_untouched: bool) -> Destination:
    """Decides where a request goes.

    `writes` covers this request and the lease's earlier ones. `common_is_untouched` means by other leases.
    """
    if mode is not SharingMode.PRIVATE and not (mode is SharingMode.COPY_ON_WRITE and writes):
        return Destination.COMMON
    if has_own:
        return Destination.OWN
    return Destination.TAKE_OVER_COMMON if common_is_untouched else Destination.NEW_OWN


def _mode_of(share: Share) -> SharingMode:
    return {"always": SharingMode.SHARED, "never": SharingMode.PRIVATE}.get(share, SharingMode.COPY_ON_WRITE)
