"""What a cluster's run gathers besides. Who wrote what is noted by triggers, and each node has a role of its own."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from chaos.evidence import Evidence

ENVIRONMENT_SECRET = "from-a-clients-shell"
EDITORS_SECRET = "from-an-editors-server"


class Lease(NamedTuple):
    node: str
    end: datetime


class Write(NamedTuple):
    node: str
    """The role that sent the statement."""
    lease: str | None
    """The thread's owner at that moment."""
    epoch: int
    at: datetime


class Claim(NamedTuple):
    thread: str
    node: str
    seq: int
    had_open_turn: bool
    had_queue: bool


@dataclass
class ClusterEvidence(Evidence):
    entrances: dict[str, str] = field(default_factory=dict)
    """The node through which each acknowledged input came."""
    seats: dict[str, str] = field(default_factory=dict)
    """The node of each viewer."""
    leases: dict[str, Lease] = field(default_factory=dict)
    writes: dict[tuple[str, int], Write] = field(default_factory=dict)
    """By thread and `seq`."""
    claims: list[Claim] = field(default_factory=list)
    dump: str = ""
    """What pg_dump gives."""
